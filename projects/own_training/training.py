"""Two training functions. mlsel cuts X_val and y_val from each fit's own training rows."""

import lightgbm
import numpy as np
import optuna
from optuna_integration import LightGBMPruningCallback
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

EPOCHS = 25


def booster(X, y, params, X_val, y_val, trial):
    callbacks = [lightgbm.early_stopping(20, verbose=False), LightGBMPruningCallback(trial, "binary_logloss")]
    rows, stopping_rows = lightgbm.Dataset(X, y), lightgbm.Dataset(X_val, y_val)
    return lightgbm.train(params, rows, 500, valid_sets=[stopping_rows], callbacks=callbacks)


def network(X, y, params, X_val, y_val, trial):
    model, classes = MLPClassifier(**params), np.unique(y)
    for epoch in range(EPOCHS):
        model.partial_fit(X, y, classes=classes)
        trial.report(log_loss(y_val, model.predict_proba(X_val), labels=classes), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return model
