name: model
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, target: label, drop: [y, site, w]}
protocol: {outer: 3, inner: 2}
metrics: [roc_auc, accuracy]
oracle: true
permutations: 2
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.001, 0.01, 0.1]}}
  tree: {model: sklearn.tree.DecisionTreeClassifier, space: {max_depth: [2, -1]}}
