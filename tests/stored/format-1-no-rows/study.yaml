name: no-rows
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, target: label, drop: [y, site, w]}
protocol: {kind: kfold, folds: 3}
log_model: false
log_rows: false
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.001, 0.01, 0.1]}}
  tree: {model: sklearn.tree.DecisionTreeClassifier, space: {max_depth: [2, -1]}}
