name: scorer-in-time
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: visits, time: day}
protocol: {kind: holdout, test: 0.3}
metric: neg_mean_poisson_deviance
metrics: [mae, neg_median_absolute_error]
log_model: false
candidates:
  poisson: {model: sklearn.linear_model.PoissonRegressor, space: {alpha: [0.01, 1]}}
  tree: {model: sklearn.tree.DecisionTreeRegressor, space: {min_samples_leaf: [5, 10]}}
