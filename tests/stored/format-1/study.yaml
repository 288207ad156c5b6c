name: stored
data: {path: table.csv, target: y}
protocol: {outer: 2, inner: 2}
metrics: [mae]
n_jobs: 1
report: false
log_model: false
candidates:
  polynomial: {model: polynomial, space: {degree: [1, 3]}}
  ridge: {model: ridge_polynomial, space: {alpha: [1]}}
