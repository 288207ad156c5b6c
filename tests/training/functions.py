"""Training functions for the tests, in a module that workers and study files can import."""

import numpy as np
import optuna
from sklearn.linear_model import Ridge

EPOCHS = 12


def ridge(X, y, params, sample_weight):
    return Ridge(**params).fit(X, y, sample_weight)


def descend(X, y, params, X_val, y_val, trial, sign=1, epochs=EPOCHS):
    """Least squares by gradient descent. It reports its loss times `sign`, and its model is an array."""
    weights = np.zeros(X.shape[1])
    for epoch in range(epochs):
        weights -= params["rate"] * X.T @ (X @ weights - y) / len(y)
        trial.report(sign * np.mean((X_val @ weights - y_val) ** 2), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return weights


def dot(weights, X):
    return X @ weights
