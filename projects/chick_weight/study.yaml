# Grouped rows: predict a new chick's later weights from its first three weighings.
# Those three all but name the chick, so ordinary folds reward a model for recognising it. To see how much:
#   mlsel run study.yaml --set data.groups=false
#
# Data: ChickWeight in R's datasets package, from Crowder and Hand (1990), Analysis of Repeated Measures.
# Here the weights of days 0, 2 and 4 are columns, and each later weighing is a row.
name: chick-weight
data:
  path: chicks.csv
  target: weight
  features: [day, diet, weight_day_0, weight_day_2, weight_day_4]
  categorical: [diet]
  groups: chick
metric: rmse
candidates:
  ridge_polynomial:
    model: ridge_polynomial
    space:
      degree: [1, 2]
      alpha: [0.1, 10, 1000]
  trees:
    model: sklearn.ensemble.ExtraTreesRegressor
    params: {n_estimators: 30}
    space:
      min_samples_leaf: [1, 3, 10, 30]
    complexity: [-min_samples_leaf]
