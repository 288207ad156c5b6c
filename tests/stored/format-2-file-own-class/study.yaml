name: file-own-class
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, target: visits, features: [x]}
protocol: {outer: 2, inner: 2}
log_model: false
candidates:
  shrunk: {model: shrunk_line.ShrunkLine, space: {share: [0.2, 0.6, 0.9, 1.0]}}
