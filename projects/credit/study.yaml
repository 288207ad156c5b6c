# Credit decisions under unequal costs: which applicants should be refused?
# Lending to one who defaults costs five times as much as refusing one who would have paid.
#
# Data: credit_data in R's modeldata package (MIT licence), from the website of Lluís A. Belanche Muñoz by way of
# Gaston Sanchez's CreditScoring repository. It has 4,454 applicants.
name: credit
data:
  path: applicants.csv
  target: Status
  positive: bad
  subgroups: [Job]
costs: {fp: 1, fn: 5}
threshold: tune
calibrate: sigmoid
metrics: [roc_auc, recall]
protocol: {outer: 5, inner: shared}
candidates:
  logistic:
    model: sklearn.linear_model.LogisticRegression
    params: {max_iter: 1000}
    space:
      C: [0.01, 0.1, 1, 10]
    complexity: [C]
  boosting:
    model: sklearn.ensemble.HistGradientBoostingClassifier
    params: {max_leaf_nodes: 6, early_stopping: false}
    space:
      max_iter: [40, 80, 160]
    complexity: [max_iter]
