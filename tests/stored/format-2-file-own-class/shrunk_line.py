import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


class ShrunkLine(RegressorMixin, BaseEstimator):
    def __init__(self, share=1.0):
        self.share = share

    def fit(self, X, y):
        self.slope_, self.intercept_ = np.polyfit(np.asarray(X)[:, 0], y, 1)
        return self

    def predict(self, X):
        return self.intercept_ + self.share * self.slope_ * np.asarray(X)[:, 0]
