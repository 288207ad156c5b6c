# Training code of your own: native LightGBM against a small network, both pruned as they train.
# The functions are in training.py. It needs: pip install lightgbm optuna-integration
# The Wisconsin breast cancer data (Wolberg, Street and Mangasarian), as scikit-learn ships it.
name: own-training
data:
  path: sklearn:breast_cancer
metrics: [roc_auc]
protocol: {outer: 3, inner: 3}
trials: 20
pruner: median
candidates:
  booster:
    model: training.booster
    params: {objective: binary, verbose: -1, deterministic: true, force_col_wise: true}
    space:
      learning_rate: {low: 0.02, high: 0.3, log: true}
      num_leaves: {low: 2, high: 64, log: true}
      min_data_in_leaf: {low: 5, high: 100, log: true}
      feature_fraction: {low: 0.2, high: 1.0}
  network:
    model: training.network
    space:
      hidden_layer_sizes: [16, 64]
      learning_rate_init: {low: 0.0001, high: 0.03, log: true}
      alpha: {low: 0.001, high: 10, log: true}
