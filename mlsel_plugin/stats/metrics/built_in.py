"""The built-in metrics. Each keeps its natural sign: a loss is positive, and less of it is better."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import f1_score, roc_auc_score

from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError
from mlsel_plugin.stats.metrics import losses, ratios
from mlsel_plugin.stats.metrics.ratios import Ratios
from mlsel_plugin.stats.metrics.responses import Array, Floats, Responses, Truth, ranking
from mlsel_plugin.stats.metrics.retrieval import AveragePrecision, ShareOfLabels, TopPrecision

Scale = Literal["loss", "proportion", "r2", "other"]
Bounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class Domain:
    """The values for which a regression metric has a meaning."""

    refused: str  # the targets that it cannot take, in words
    is_refused: Callable[[Array, int], Array]  # compares the targets with 0
    remedy: str
    has_positive_predictions: bool = True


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
    among: Callable[[Truth, Responses], Floats] | None = None  # the rows that it is a share of, if not all
    scorer: Callable[..., float] | None = None  # takes the model itself, and the raw rows
    needs_rows: bool = False  # it means nothing on a single row
    needs_classes: bool = False  # it is undefined unless every class is there
    worst: float = 1  # about what a bad mistake adds to a loss of classes
    source: str | None = None  # the name that makes it again, with no code of the user's
    scorer_form: str | None = None  # the text that makes a scorer again, if it equals a built-in metric
    identity: str = ""  # equal for two metrics that are the same, arguments and all
    bounds: Bounds = (None, None)  # the least and the greatest value that it can have
    binary_bounds: Bounds | None = None  # where those are closer with two classes
    # Of a numeric target. If None, it is searched for.
    best_constant: Literal["mean", "median"] | Callable[[Truth], float] | None = None
    of_counts: Callable[[Array, Array, Array, Array], Array] | None = None  # `whole`, from tn, fp, fn and tp
    needs_positive: bool = False  # it changes with the class that is called positive
    objective: tuple[str, float] | None = None  # its own loss: ("tweedie", power) or ("quantile", q)
    domain: Domain | None = None
    is_binary: bool = False  # it is for two classes only

    def __call__(self, truth: Truth, responses: Responses) -> float:
        self.check_predictions(responses)
        if self.whole is not None:
            return float(self.whole(truth, responses))
        assert self.by_row is not None
        mean = truth.mean(self.by_row(truth, responses))
        return float(np.sqrt(mean)) if self.root else mean

    @property
    def has_row_values(self) -> bool:
        """Whether the share of each row in the score is known."""
        return self.by_row is not None or self.as_ratios is not None

    def check_targets(self, truth: Truth) -> None:
        """Refuse targets for which the metric has no meaning."""
        if self.is_binary and truth.positive is None:
            raise MlselError(f'"{self.name}" is for a target with two classes. Use one such as "accuracy".')
        if self.domain is None:
            return
        refused = np.count_nonzero(self.domain.is_refused(truth.y, 0))
        if refused:
            raise MlselError(
                f'"{self.name}" has no meaning for a target {self.domain.refused}, as in '
                f"{count(int(refused), 'row')}. {self.domain.remedy}"
            )

    def check_predictions(self, responses: Responses) -> None:
        """Refuse predictions for which the metric has no value."""
        if self.domain and self.domain.has_positive_predictions and (responses["prediction"] <= 0).any():
            raise MlselError(
                f'"{self.name}" needs predictions above 0, and the model predicts 0 or less. Use a model '
                'with a log link, such as TweedieRegressor, or a metric such as "rmse".'
            )

    def bounds_for(self, classes: Array | None) -> Bounds:
        """Return the least and the greatest value for a target with these classes."""
        is_binary = classes is not None and len(classes) == 2
        return self.binary_bounds if is_binary and self.binary_bounds else self.bounds

    def with_whole_rows(self) -> "Metric":
        """Return the same metric, as one that is known only for all rows together."""
        if not self.has_row_values:
            return self
        return replace(self, whole=self, by_row=None, as_ratios=None, among=None, of_counts=None)

    def is_defined(self, truth: Truth) -> bool:
        """Return whether the metric has a meaning on these rows."""
        if self.needs_rows and len(truth.y) < 2:
            return False
        if self.needs_classes and truth.classes is not None:
            return bool(np.bincount(truth.column_of(truth.y), minlength=len(truth.classes)).all())
        return True

    def counts_no_row(self, truth: Truth, responses: Responses) -> bool:
        """Return whether it is 0/0 on these rows, as is the recall of rows that have no positive one."""
        if truth.positive is None or not (self.needs_positive and self.of_counts and self.as_ratios):
            return False
        _, among = self.as_ratios(truth, responses)
        return not (truth.row_weights @ among).any()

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


def _share_among(name: str, share: ShareOfLabels | AveragePrecision | TopPrecision, **traits: Any) -> Metric:
    if isinstance(share, ShareOfLabels):
        traits["of_counts"] = share.of_counts
    else:
        traits["needs"] = "score", "proba"
    traits |= {"whole": share, "as_ratios": share.as_ratios, "among": share.among}
    return _share(name, needs_rows=True, needs_positive=True, **traits)


def _tweedie(name: str, power: float) -> Metric:
    domain = Domain("below 0", np.less, 'Use a metric such as "rmse".')
    if power >= 2:
        domain = Domain(
            "of 0 or less", np.less_equal, 'Zeros suit "tweedie@1.5", and any number suits "rmse".'
        )
    by_row = partial(losses.deviances, power)
    return _error(name, by_row=by_row, best_constant="mean", objective=("tweedie", power), domain=domain)


def _pinball(name: str, quantile: float) -> Metric:
    return _error(
        name,
        by_row=partial(losses.pinball_losses, quantile),
        best_constant=partial(losses.quantile_of, quantile),
        objective=("quantile", quantile),
    )


def _top_precision(name: str, share: float) -> Metric:
    return _share_among(name, TopPrecision(share), is_binary=True)


GENERAL = [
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
_SPECIAL = [
    _share_among("precision", ShareOfLabels("tp", "fp")),
    _share_among("recall", ShareOfLabels("tp", "fn")),
    _share_among("specificity", ShareOfLabels("tn", "fp")),
    _share_among("average_precision", AveragePrecision(), needs_classes=True),
    _error(
        "mape", by_row=losses.percentage_errors, best_constant=losses.relative_median,
        domain=Domain("of 0", np.equal, 'Use a metric such as "mae".', has_positive_predictions=False),
    ),
    _tweedie("poisson", 1),
    _tweedie("gamma", 2),
]  # fmt: skip
BUILT_IN = {metric.name: replace(metric, identity=metric.name) for metric in [*GENERAL, *_SPECIAL]}


@dataclass(frozen=True)
class _Family:
    """The metrics that are named with an argument after "@"."""

    make: Callable[[str, float], Metric]
    accepts: Callable[[float], bool]
    argument: str
    example: str


_FAMILIES = {
    "pinball": _Family(_pinball, lambda q: 0 < q < 1, "a quantile between 0 and 1", "pinball@0.9"),
    "tweedie": _Family(_tweedie, lambda p: 1 <= p < math.inf, "a power of 1 or more", "tweedie@1.5"),
    "precision": _Family(
        _top_precision, lambda share: 0 < share < 1, "a share of the rows between 0 and 1", "precision@0.05"
    ),
}
NAMES = [*BUILT_IN, *(family.example for family in _FAMILIES.values())]


def built_in(name: str) -> Metric | None:
    """Return the built-in metric of this name, if there is one. "pinball@.90" is named "pinball@0.9"."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    kind, _, text = name.partition("@")
    if kind not in _FAMILIES:
        return None
    family = _FAMILIES[kind]
    try:
        argument = float(f"{float(text):.12g}")
    except ValueError:
        argument = math.nan
    if not family.accepts(argument):
        raise MlselError(f'"{name}" needs {family.argument} after an "@", as in "{family.example}".')
    name = f"{kind}@{np.format_float_positional(argument, trim='-')}"
    return replace(family.make(name, argument), identity=name)
