name: one-split
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, target: label, groups: site, weight: w, drop: [y]}
protocol: {kind: holdout, test: 0.4}
metric: f1
metrics: [brier]
log_model: false
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.001, 0.01, 0.1]}}
  tree: {model: sklearn.tree.DecisionTreeClassifier, space: {max_depth: [2, -1]}}
