# Two periods: train on the houses sold in Ames, Iowa, in 2008, and evaluate on those sold in 2009.
#   mlsel run study.yaml
#   mlsel predict models:/prices/latest sales-2009.csv --range
#   mlsel evaluate models:/prices/latest sales-2009.csv --promote prices@champion
#
# Data: ames in R's openintro package, from Dean De Cock (2011), Ames, Iowa: Alternative to the Boston housing
# data as an end of semester regression project, Journal of Statistics Education 19(3). Nine of its columns
# are kept, under shorter names. Areas are in square feet, frontage in feet, and prices in US dollars.
name: house-prices
data:
  path: sales-2008.csv
  target: price
  id: parcel
  groups: false  # next year's sales are in the same neighborhoods
metric: mae
metrics: [r2]
ranges: 0.9  # how sure is each price?
effects: true  # what drives a price?
learning_curve: true  # would more sales help?
register: prices
candidates:
  ridge:
    model: sklearn.linear_model.Ridge
    space:
      alpha: [0.1, 1, 10, 100]
    complexity: [-alpha]
  forest:
    model: sklearn.ensemble.RandomForestRegressor
    params: {n_estimators: 50}
    space:
      min_samples_leaf: [1, 3, 10]
    complexity: [-min_samples_leaf]
