name: months
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: label}
protocol: {outer: 3, inner: 3}
log_model: false
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.1, 10]}}
