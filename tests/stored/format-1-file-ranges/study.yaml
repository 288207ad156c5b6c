name: file-ranges
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, target: y, features: [x]}
protocol: {outer: 2, inner: 2}
trials: 4
log_model: false
candidates:
  ridge: {model: sklearn.linear_model.Ridge, space: {alpha: {low: 0.01, high: 100, log: true}}}
  free: {model: rbf_free, params: {n_centers: 3}}
