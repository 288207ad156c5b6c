# Classification. The Wisconsin breast cancer data (Wolberg, Street and Mangasarian), as scikit-learn ships it.
name: breast-cancer
data:
  path: sklearn:breast_cancer
metric: accuracy
metrics: [roc_auc]
protocol: {kind: nested, outer: 5, inner: 5}
trials: 16
candidates:
  logistic:
    model: sklearn.linear_model.LogisticRegression
    params: {max_iter: 1000}
    space:
      C: {low: 1e-3, high: 1e2, log: true}
    complexity: [C]
  svc:
    model: sklearn.svm.SVC
    space:
      C: {low: 1e-1, high: 1e3, log: true}
      gamma: {low: 1e-4, high: 1, log: true}
    complexity: [gamma, C]
  tree:
    model: sklearn.tree.DecisionTreeClassifier
    space:
      max_depth: [1, 2, 3, 5, 8]
    complexity: [max_depth]
