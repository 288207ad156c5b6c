"""The built-in metrics. Each keeps its natural sign: a loss is positive, and less of it is better."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import f1_score, roc_auc_score

from mlsel_plugin.stats.metrics import ratios
from mlsel_plugin.stats.metrics.ratios import Ratios
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth, ranking

Scale = Literal["loss", "proportion", "r2", "other"]
Bounds = tuple[float | None, float | None]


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
    as_ratios: Callable[[Truth, Responses], Ratios] | None = None  # `whole`, in a form that gives influences
    scorer: Callable[..., float] | None = None  # takes the model itself, and the raw rows
    needs_rows: bool = False  # it means nothing on a single row
    needs_classes: bool = False  # it is undefined unless every class is there
    worst: float = 1  # about what a bad mistake adds to a loss of classes
    source: str | None = None  # the name that makes it again, with no code of the user's
    identity: str = ""  # equal for two metrics that are the same, arguments and all
    bounds: Bounds = (None, None)  # the least and the greatest value that it can have
    binary_bounds: Bounds | None = None  # where those are closer with two classes
    best_constant: Literal["mean", "median"] | None = None  # of a numeric target; if None, it is searched for
    of_counts: Callable[[Array, Array, Array, Array], Array] | None = None  # `whole`, from tn, fp, fn and tp
    needs_positive: bool = False  # it changes with the class that is called positive
    objective: tuple[str, float] | None = None  # its own loss: ("tweedie", power) or ("quantile", q)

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

    def bounds_for(self, classes: Array | None) -> Bounds:
        """Return the least and the greatest value for a target with these classes."""
        is_binary = classes is not None and len(classes) == 2
        return self.binary_bounds if is_binary and self.binary_bounds else self.bounds

    def with_whole_rows(self) -> "Metric":
        """Return the same metric, as one that is known only for all rows together."""
        if not self.has_row_values:
            return self
        return replace(self, whole=self, by_row=None, as_ratios=None)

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
        score = float(self.scorer(model, X, truth.as_given, **weights))
        return score if self.greater_is_better else -score

    def loss(self, value: float) -> float:
        """Return the value with the sign that makes less better."""
        return -value if self.greater_is_better else value

    def error(self, value: float) -> float | None:
        """Return how far a score is from a perfect one, if the scale tells that."""
        if self.scale == "other":
            return None
        return 1 - value if self.greater_is_better else value

    def skill(self, value: float | None, baseline: float | None) -> float | None:
        """Return the share of the baseline's error that a model with this score removes."""
        if value is None or baseline is None:
            return None
        error, baseline_error = self.error(value), self.error(baseline)
        if error is None or baseline_error is None or baseline_error <= 0:
            return None
        return 1 - error / baseline_error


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
    of_true_class = proba[np.arange(len(proba)), truth.column_of(truth.y)]
    losses: Array = -np.log(of_true_class.clip(least, 1 - least).astype(float))
    return losses


def _brier_losses(truth: Truth, responses: Responses) -> Array:
    squares = ((responses["proba"].astype(float) - (truth.y[:, None] == truth.classes)) ** 2).sum(axis=1)
    return np.asarray(squares if truth.positive is None else squares / 2)


def _r2(truth: Truth, responses: Responses) -> float:
    error = truth.mean(_squared_errors(truth, responses))
    spread = truth.mean((truth.y - truth.mean(truth.y)) ** 2)
    if not spread:
        return 0.0 if error else 1.0
    return 1 - error / spread


def _balanced_accuracy(truth: Truth, responses: Responses) -> float:
    codes = truth.column_of(truth.y)
    weights = truth.row_weights
    totals = np.bincount(codes, weights)
    hits = np.bincount(codes, weights * _hits(truth, responses))
    is_present = totals > 0
    return float(np.mean(hits[is_present] / totals[is_present]))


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


def _f1_of_counts(tn: Array, fp: Array, fn: Array, tp: Array) -> Array:
    return np.asarray(2 * tp / np.where(tp > 0, 2 * tp + fp + fn, 1))


def _balanced_accuracy_of_counts(tn: Array, fp: Array, fn: Array, tp: Array) -> Array:
    recalls = [hits / (hits + misses) for hits, misses in ((tn, fp), (tp, fn)) if (hits + misses).any()]
    return np.asarray(np.mean(recalls, axis=0))


def _error(name: str, **traits: Any) -> Metric:
    return Metric(name, False, "loss", "regression", bounds=(0, None), **traits)


def _share(name: str, greater_is_better: bool = True, **traits: Any) -> Metric:
    return Metric(name, greater_is_better, "proportion", "classification", bounds=(0, 1), **traits)


def _probability_loss(name: str, **traits: Any) -> Metric:
    return Metric(name, False, "loss", "classification", needs=("proba",), **traits)


_METRICS = [
    _error("mse", by_row=_squared_errors, best_constant="mean"),
    _error("rmse", by_row=_squared_errors, root=True, needs_rows=True, best_constant="mean"),
    _error("mae", by_row=_absolute_errors, best_constant="median"),
    Metric(
        "r2", True, "r2", "regression",
        whole=_r2, as_ratios=ratios.r2, needs_rows=True, bounds=(None, 1), best_constant="mean",
    ),
    _share("accuracy", by_row=_hits),
    _share("error_rate", greater_is_better=False, by_row=_misses),
    _share(
        "balanced_accuracy", whole=_balanced_accuracy, as_ratios=ratios.balanced_accuracy,
        of_counts=_balanced_accuracy_of_counts, needs_rows=True,
    ),
    _probability_loss("log_loss", by_row=_log_losses, bounds=(0, None)),
    _probability_loss("brier", by_row=_brier_losses, bounds=(0, 2), binary_bounds=(0, 1)),
    _share(
        "roc_auc", needs=("score", "proba"), whole=_roc_auc, as_ratios=ratios.roc_auc,
        needs_rows=True, needs_classes=True,
    ),
    _share(
        "f1", whole=_f1, as_ratios=ratios.f1, of_counts=_f1_of_counts, needs_rows=True, needs_positive=True
    ),
]  # fmt: skip
BUILT_IN = {metric.name: replace(metric, identity=metric.name) for metric in _METRICS}
