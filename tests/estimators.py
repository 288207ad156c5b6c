"""Estimators that watch, fail, sleep or die on request."""

import os
import signal
import time
import uuid
from pathlib import Path
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge


class Spy(RegressorMixin, BaseEstimator):
    """Column 0 holds each row's number."""

    fits: ClassVar[list] = []

    def __init__(self, shift=0.0):
        self.shift = shift

    def fit(self, X, y, sample_weight=None, note=None):
        self.seen_ = {
            "rows": np.asarray(X)[:, 0].astype(int),
            "weights": sample_weight,
            "note": note,
            "asked": set(),
        }
        self.fits.append(self.seen_)
        self.mean_ = np.average(y, weights=sample_weight)
        return self

    def predict(self, X):
        self.seen_["asked"] |= set(np.asarray(X)[:, 0].astype(int))
        return np.full(len(X), self.mean_ + self.shift)


class Moody(RegressorMixin, BaseEstimator):
    """Ridge, with a `mood`. Each finished fit leaves a file in `diary`, if there is one."""

    def __init__(self, alpha=1.0, mood="fine", rows=None, seconds=0.0, diary=None):
        self.alpha, self.mood, self.rows, self.seconds, self.diary = alpha, mood, rows, seconds, diary

    def fit(self, X, y):
        self.mood_ = self.mood if self.rows in (None, len(X)) else "fine"
        if self.mood_ == "raise" or (self.mood_ == "raise with row 0" and 0 in np.asarray(X)[:, 0]):
            raise RuntimeError(f"It will not fit {y[0]}.")
        if self.mood_ == "die once" and not Path(self.diary, "died").exists():
            Path(self.diary, "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.mood_ == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(300 if self.mood_ == "hang" else self.seconds)
        self.model_ = Ridge(self.alpha).fit(X, y)
        if self.diary:
            Path(self.diary, f"fit-{os.getpid()}-{uuid.uuid4().hex}").touch()
        return self

    def predict(self, X):
        return self.model_.predict(X) * (np.nan if self.mood_ == "nan" else 1)


class Gambler(RegressorMixin, BaseEstimator):
    """Draws from NumPy's global generator."""

    def fit(self, X, y):
        self.guess_ = np.mean(y) + np.random.normal()
        return self

    def predict(self, X):
        return np.full(len(X), self.guess_)
