name: explained
n_jobs: 1
report: false
detail: trial
data: {path: table.csv, features: [x, town, day], target: y}
protocol: {outer: 2, inner: 2}
blend: true
ranges: 0.8
effects: true
learning_curve: true
candidates:
  ridge: {model: sklearn.linear_model.Ridge, space: {alpha: [0.1, 10]}, preprocess: splines}
  tree: {model: sklearn.tree.DecisionTreeRegressor, space: {max_depth: [2, 3]}, preprocess: trend}
