# Slow enough to be interrupted. Each finished fit leaves a file in the working folder.
data: {path: table.csv, target: y}
protocol: {outer: 2, inner: 2}
n_jobs: 2
report: false
batch: 2
trials: 6
candidates:
  moody:
    model: tests.estimators.Moody
    params: {seconds: 0.1, diary: .}
    preprocess: none
    space:
      alpha: {low: 0.01, high: 100, log: true}
