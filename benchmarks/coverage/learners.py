"""The learners of the simulation. The linear ones are a few lines of NumPy, since it takes a million fits."""

import lightgbm
import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


def _with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def _penalty(size, columns):
    return np.diag(np.append(0, np.full(columns, float(size))))


class Ridge:
    def __init__(self, alpha):
        self.alpha = alpha

    def fit(self, X, y, sample_weight=None):
        design = _with_intercept(X)
        weighted = design.T * (1 if sample_weight is None else sample_weight)
        self.coef = np.linalg.solve(weighted @ design + _penalty(self.alpha, X.shape[1]), weighted @ y)
        return self

    def predict(self, X):
        return _with_intercept(X) @ self.coef


class Logistic:
    """Newton's method on the objective of scikit-learn's LogisticRegression, with alpha = 1/C."""

    def __init__(self, alpha):
        self.alpha = alpha

    def fit(self, X, y):
        design, penalty = _with_intercept(X), _penalty(self.alpha, X.shape[1])
        self.coef = np.zeros(design.shape[1])
        for _ in range(30):
            p = expit(design @ self.coef)
            curvature = (design.T * (p * (1 - p) + 1e-9)) @ design + penalty
            step = np.linalg.solve(curvature, design.T @ (y - p) - penalty @ self.coef)
            self.coef += step
            if abs(step).max() < 1e-3:
                break
        return self

    def predict_proba(self, X):
        p = expit(_with_intercept(X) @ self.coef)
        return np.column_stack([1 - p, p])


class LogLinear:
    """Newton's method on the penalised Poisson deviance."""

    def __init__(self, alpha):
        self.alpha = alpha

    def fit(self, X, y, sample_weight=None):
        design, penalty = _with_intercept(X), _penalty(self.alpha, X.shape[1])
        weighted = design.T * (1 if sample_weight is None else sample_weight)
        self.coef = np.append(np.log(y.mean()), np.zeros(X.shape[1]))
        for _ in range(30):
            mean = np.exp(design @ self.coef)
            slope = weighted @ (y - mean) - penalty @ self.coef
            step = np.linalg.solve((weighted * mean) @ design + penalty, slope)
            self.coef += step
            if abs(step).max() < 1e-3:
                break
        return self

    def predict(self, X):
        return np.exp(_with_intercept(X) @ self.coef)


class Boosting:
    def __init__(self, leaves):
        self.params = {"num_leaves": leaves, "learning_rate": 0.4, "min_data_in_leaf": 5, "max_bin": 31}

    def fit(self, X, y):
        quiet = {"verbose": -1, "num_threads": 1, "force_col_wise": True}
        self.booster = lightgbm.train(
            self.params | quiet, lightgbm.Dataset(X, y), 15, keep_training_booster=True
        )
        return self

    def predict(self, X):
        return self.booster.predict(X, num_threads=1)


REGRESSORS = {
    "ridge": Ridge,
    "log-linear": LogLinear,
    "tree": lambda leaf: DecisionTreeRegressor(min_samples_leaf=leaf, random_state=0),
    "neighbours": lambda k: KNeighborsRegressor(k, algorithm="brute"),
    "boosting": Boosting,
}
CLASSIFIERS = {
    "logistic": Logistic,
    "tree": lambda leaf: DecisionTreeClassifier(min_samples_leaf=leaf, random_state=0),
    "neighbours": lambda k: KNeighborsClassifier(k, algorithm="brute"),
}


class _OnColumns(BaseEstimator):
    """A learner that sees the columns from `start` to `stop`. `size` is its one hyperparameter."""

    def __init__(self, kind="", start=0, stop=None, size=1):
        self.kind, self.start, self.stop, self.size = kind, start, stop, size

    def _fit(self, make, X, y, sample_weight):
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.model_ = make(self.size).fit(X[:, self.start : self.stop], y, **weights)
        return self


class Regressor(RegressorMixin, _OnColumns):
    def fit(self, X, y, sample_weight=None):
        return self._fit(REGRESSORS[self.kind], X, y, sample_weight)

    def predict(self, X):
        return self.model_.predict(X[:, self.start : self.stop])


class Classifier(ClassifierMixin, _OnColumns):
    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self._fit(CLASSIFIERS[self.kind], X, y, sample_weight)

    def predict_proba(self, X):
        return self.model_.predict_proba(X[:, self.start : self.stop])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
