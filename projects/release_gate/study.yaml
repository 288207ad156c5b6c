# The challenger. It is registered only if its whole interval is below the bound, and it beats the baseline.
#
# Data: ames in R's openintro package, from Dean De Cock (2011), Ames, Iowa: Alternative to the Boston housing
# data as an end of semester regression project, Journal of Statistics Education 19(3). Nine of its columns
# are kept, under shorter names. Areas are in square feet, frontage in feet, and prices in US dollars.
name: homes
data:
  path: sales-2008.csv
  target: price
  id: parcel
  groups: false  # next year's sales are in the same neighborhoods
  subgroups: [building]
metric: mae
require: {mae: 30000}
register: homes
candidates:
  forest:
    model: sklearn.ensemble.RandomForestRegressor
    params: {n_estimators: 30}
    space:
      min_samples_leaf: [1, 5]
