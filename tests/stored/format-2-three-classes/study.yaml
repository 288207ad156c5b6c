name: three-classes
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: grade}
protocol: {outer: 2, inner: 2}
costs: {low: {mid: 1, high: 2}, mid: {low: 1, high: 1}, high: {low: 4, mid: 2}}
threshold: tune
calibrate: isotonic
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.1, 10]}}
