name: file-defaults
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, target: label, drop: [y, site, w]}
protocol: {kind: holdout}
log_model: false
