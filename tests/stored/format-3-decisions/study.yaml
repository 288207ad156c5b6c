name: decisions
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: label, subgroups: [town]}
protocol: {outer: 3, inner: 2}
costs: {fp: 1, fn: 3}
metrics: [roc_auc, f1]
threshold: tune
calibrate: sigmoid
importance: true
baseline: {model: sklearn.linear_model.LogisticRegression, features: [town]}
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.1, 10]}}
  tree: {model: sklearn.tree.DecisionTreeClassifier, space: {max_depth: [1, 3]}, drop: [day]}
