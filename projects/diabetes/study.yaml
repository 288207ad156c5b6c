# Regression. The diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships it.
name: diabetes
data:
  path: sklearn:diabetes
metric: rmse
metrics: [mae, r2]
protocol: {kind: nested, outer: 5, inner: 5}
trials: 16
candidates:
  ridge_polynomial:
    model: ridge_polynomial
    space:
      degree: [1, 2]
      alpha: {low: 1e-2, high: 1e4, log: true}
  neighbours:
    model: sklearn.neighbors.KNeighborsRegressor
    space:
      n_neighbors: {low: 1, high: 60, log: true}
    complexity: [-n_neighbors]
  svr:
    model: sklearn.svm.SVR
    space:
      C: {low: 1, high: 1e4, log: true}
      gamma: {low: 1e-4, high: 1, log: true}
    complexity: [gamma, C]
