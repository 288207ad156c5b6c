name: file-quick
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: label}
log_model: false
