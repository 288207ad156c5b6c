name: file-thorough
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: visits}
preset: thorough
protocol: {outer: 2, inner: 2}
trials: 2
log_model: false
