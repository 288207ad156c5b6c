# The classic lesson. As a model grows, its training error keeps falling while its test error turns up:
# see the overfitting curves in the report. The MLproject runs this under each of the three protocols.
#
# Data: 60 made-up points, with x uniform on 0 to 1, and y = sin(2 pi x) plus normal noise of sd 0.3.
# No model can have a true MSE below 0.09.
name: curve
data:
  path: curve.csv
  target: y
metric: mse
protocol: {kind: nested, outer: 5, inner: 5}
oracle: true  # also scores every θ on the test rows, after the choice is made
trials: 24
candidates:
  polynomial:
    model: polynomial
    space:
      degree: {low: 0, high: 15}
  ridge_polynomial:
    model: ridge_polynomial
    params: {degree: 12}
    space:
      alpha: [1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1, 10, 100, 1e3, 1e4]
  rbf:
    model: rbf
    params: {width: 0.5, alpha: 0}
    space:
      n_centers: {low: 1, high: 16}
  rbf_free:
    model: rbf_free
