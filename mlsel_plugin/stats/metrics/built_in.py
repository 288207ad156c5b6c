"""The built-in metrics. Each keeps its natural sign: a loss is positive, and less of it is better."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import f1_score, roc_auc_score

from mlsel_plugin.stats.metrics import ratios
from mlsel_plugin.stats.metrics.ratios import Ratios
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth, ranking

Scale = Literal["loss", "proportion", "r2", "other"]


@dataclass(frozen=True)
class Metric:
    """A way to score predictions. It has one of `by_row`, `whole` and `scorer`."""

    name: str
    greater_is_better: bool
    scale: Scale  # decides the interval
    task: str | None = None
    needs: tuple[str, ...] = ("prediction",)  # any one of these responses
    by_row: Callable[[Truth, Responses], Array] | None = None  # the metric is the mean of these
    root: bool = False  # or the root of that mean
    whole: Callable[[Truth, Responses], float] | None = None
    as_ratios: Callable[[Truth, Responses], Ratios] | None = (
        None  # `whole`, in the form that gives influences
    )
    scorer: Callable[..., float] | None = None  # takes the model itself, and the raw rows
    needs_rows: bool = False  # it means nothing on a single row
    needs_classes: bool = False  # it is undefined unless every class is there
    worst: float = 1  # about what a bad mistake adds to a loss of classes
    source: str | None = None  # the name that makes it again, with no code of the user's

    def __call__(self, truth: Truth, responses: Responses) -> float:
        if self.whole is not None:
            return float(self.whole(truth, responses))
        assert self.by_row is not None
        mean = truth.mean(self.by_row(truth, responses))
        return float(np.sqrt(mean)) if self.root else mean

    @property
    def has_row_values(self) -> bool:
        """Whether the share of each row in the score is known."""
        return self.by_row is not None or self.as_ratios is not None

    def is_defined(self, truth: Truth) -> bool:
        """Return whether the metric has a meaning on these rows."""
        if self.needs_rows and len(truth.y) < 2:
            return False
        if self.needs_classes and truth.classes is not None:
            return bool(np.bincount(truth.column_of(truth.y), minlength=len(truth.classes)).all())
        return True

    def or_nan(self, truth: Truth, responses: Responses) -> float:
        """Return the score, or NaN where there is none. For scores that choose nothing."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self(truth, responses) if self.is_defined(truth) else math.nan
        except Exception:
            return math.nan

    def of_model(self, model: BaseEstimator, X: object, truth: Truth) -> float:
        """Return the score that `scorer` gives the model."""
        assert self.scorer is not None
        weights = {} if truth.weights is None else {"sample_weight": truth.weights}
        return float(self.scorer(model, X, truth.y, **weights)) * (1 if self.greater_is_better else -1)

    def loss(self, value: float) -> float:
        """Return the value with the sign that makes less better."""
        return -value if self.greater_is_better else value


def _errors(truth: Truth, responses: Responses) -> Array:
    errors: Array = np.subtract(truth.y, responses["prediction"], dtype=float)
    return errors


def _squared_errors(truth: Truth, responses: Responses) -> Array:
    return _errors(truth, responses) ** 2


def _absolute_errors(truth: Truth, responses: Responses) -> Array:
    return abs(_errors(truth, responses))


def _hits(truth: Truth, responses: Responses) -> Array:
    return np.asarray(truth.y == responses["prediction"])


def _misses(truth: Truth, responses: Responses) -> Array:
    return ~_hits(truth, responses)


def _log_losses(truth: Truth, responses: Responses) -> Array:
    proba = responses["proba"]
    least = np.finfo(proba.dtype if proba.dtype.kind == "f" else float).eps
    losses: Array = -np.log(
        proba[np.arange(len(proba)), truth.column_of(truth.y)].clip(least, 1 - least).astype(float)
    )
    return losses


def _brier_losses(truth: Truth, responses: Responses) -> Array:
    squares = ((responses["proba"].astype(float) - (truth.y[:, None] == truth.classes)) ** 2).sum(axis=1)
    return np.asarray(squares if truth.positive is None else squares / 2)


def _r2(truth: Truth, responses: Responses) -> float:
    error, spread = (
        truth.mean(_squared_errors(truth, responses)),
        truth.mean((truth.y - truth.mean(truth.y)) ** 2),
    )
    return 1 - error / spread if spread else float(not error)


def _balanced_accuracy(truth: Truth, responses: Responses) -> float:
    codes, weights = truth.column_of(truth.y), truth.row_weights
    totals = np.bincount(codes, weights)
    return float(
        np.mean(np.bincount(codes, weights * _hits(truth, responses))[totals > 0] / totals[totals > 0])
    )


def _roc_auc(truth: Truth, responses: Responses) -> Any:
    if truth.positive is not None:
        return roc_auc_score(
            truth.y == truth.positive, ranking(truth, responses), sample_weight=truth.weights
        )
    is_class = truth.y[:, None] == truth.classes
    return roc_auc_score(is_class, ranking(truth, responses, ("proba", "score")), sample_weight=truth.weights)


def _f1(truth: Truth, responses: Responses) -> Any:
    kind = {"average": "macro"} if truth.positive is None else {"pos_label": truth.positive}
    return f1_score(truth.y, responses["prediction"], sample_weight=truth.weights, zero_division=0, **kind)


_R, _C = "regression", "classification"
BUILT_IN = {
    metric.name: metric
    for metric in (
        Metric("mse", False, "loss", _R, by_row=_squared_errors),
        Metric("rmse", False, "loss", _R, by_row=_squared_errors, root=True, needs_rows=True),
        Metric("mae", False, "loss", _R, by_row=_absolute_errors),
        Metric("r2", True, "r2", _R, whole=_r2, as_ratios=ratios.r2, needs_rows=True),
        Metric("accuracy", True, "proportion", _C, by_row=_hits),
        Metric("error_rate", False, "proportion", _C, by_row=_misses),
        Metric(
            "balanced_accuracy", True, "proportion", _C,
            whole=_balanced_accuracy, as_ratios=ratios.balanced_accuracy, needs_rows=True,
        ),
        Metric("log_loss", False, "loss", _C, ("proba",), by_row=_log_losses),
        Metric("brier", False, "loss", _C, ("proba",), by_row=_brier_losses),
        Metric(
            "roc_auc", True, "proportion", _C, ("score", "proba"),
            whole=_roc_auc, as_ratios=ratios.roc_auc, needs_rows=True, needs_classes=True,
        ),
        Metric("f1", True, "proportion", _C, whole=_f1, as_ratios=ratios.f1, needs_rows=True),
    )
}  # fmt: skip
