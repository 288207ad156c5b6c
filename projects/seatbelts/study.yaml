# Rows in time order: predict a month's car drivers killed or seriously injured in Great Britain, 1970 to 1984.
# Every split, inner and outer, trains on the past alone.
#
# Data: Seatbelts in R's datasets package, from Harvey and Durbin (1986), The effects of seat belt legislation
# on British road casualties. The columns last_month and last_year are earlier values of the target.
name: seatbelts
data:
  path: casualties.csv
  target: drivers
  time: date
  categorical: [month]
metric: mae
protocol: {kind: nested, outer: 4, inner: 3}
candidates:
  ridge:
    model: sklearn.linear_model.Ridge
    space:
      alpha: [0.01, 0.1, 1, 10, 100]
    complexity: [-alpha]
  forest:
    model: sklearn.ensemble.RandomForestRegressor
    params: {n_estimators: 50}
    space:
      min_samples_leaf: [1, 3, 10]
    complexity: [-min_samples_leaf]
