"""Make a metric of a name, or of a scikit-learn scorer."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sklearn.metrics import (
    get_scorer,
    get_scorer_names,
    make_scorer,
    mean_pinball_loss,
    mean_tweedie_deviance,
    zero_one_loss,
)
from sklearn.metrics._scorer import _Scorer

from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.stats.metrics.built_in import GENERAL, NAMES, Metric, built_in
from mlsel_plugin.stats.metrics.costs import COST, cost_metric
from mlsel_plugin.stats.metrics.equivalents import with_equivalent
from mlsel_plugin.stats.metrics.responses import METHODS, Responses, Truth, ranking

SCORER_NAMES = {
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
}
# A study reports these under the name that it is given.
_LONGER_NAMES = {"mape": "neg_mean_absolute_percentage_error"}
_OWN_NAMES = {theirs: ours for ours, theirs in SCORER_NAMES.items()}
_KINDS = {method: kind for kind, method in METHODS.items()}
_SHARE: dict[str, Any] = {"scale": "proportion", "bounds": (0, 1)}
_MEAN_ERROR: dict[str, Any] = {"needs_rows": False}
# What is known of scikit-learn's functions, beyond what a scorer tells.
_TRAITS: dict[str, dict[str, Any]] = {
    "accuracy_score": _SHARE,
    "average_precision_score": _SHARE | {"needs_classes": True},
    "balanced_accuracy_score": _SHARE,
    "f1_score": _SHARE,
    "fbeta_score": _SHARE,
    "jaccard_score": _SHARE,
    "precision_score": _SHARE,
    "recall_score": _SHARE,
    "roc_auc_score": _SHARE | {"needs_classes": True},
    "top_k_accuracy_score": _SHARE | {"needs_rows": False},
    "brier_score_loss": {"bounds": (0, 2), "binary_bounds": (0, 1), "needs_positive": False},
    "cohen_kappa_score": {"bounds": (-1, 1)},
    "matthews_corrcoef": {"bounds": (-1, 1)},
    "d2_absolute_error_score": {"bounds": (None, 1), "best_constant": "median"},
    "d2_brier_score": {"bounds": (None, 1), "needs_positive": False},
    "explained_variance_score": {"bounds": (None, 1), "best_constant": "mean"},
    "r2_score": {"bounds": (None, 1), "best_constant": "mean"},
    "mean_absolute_error": _MEAN_ERROR | {"best_constant": "median"},
    "mean_absolute_percentage_error": _MEAN_ERROR,
    "mean_gamma_deviance": _MEAN_ERROR | {"best_constant": "mean", "objective": ("tweedie", 2)},
    "mean_poisson_deviance": _MEAN_ERROR | {"best_constant": "mean", "objective": ("tweedie", 1)},
    "mean_squared_error": _MEAN_ERROR | {"best_constant": "mean"},
    "mean_squared_log_error": _MEAN_ERROR,
    "mean_tweedie_deviance": _MEAN_ERROR | {"best_constant": "mean"},
}
# For the functions whose argument says which loss suits them: that loss, the argument, and its default.
_OBJECTIVES = {
    "mean_tweedie_deviance": ("tweedie", "power", 0),
    "d2_tweedie_score": ("tweedie", "power", 0),
    "mean_pinball_loss": ("quantile", "alpha", 0.5),
    "d2_pinball_score": ("quantile", "alpha", 0.5),
}
_LASTING_TRAITS = ("task", "bounds", "binary_bounds", "best_constant", "objective", "needs_positive")


def make_metric(given: Any, name: str | None = None, several_targets: bool = False) -> Metric:
    """Return the metric for a name or a scorer, under `name` if one is given."""
    metric = _named(given, several_targets) if isinstance(given, str) else _of_scorer(given, several_targets)
    return replace(metric, name=name or metric.name, source=given if isinstance(given, str) else None)


def identity_of(source: str) -> str:
    """Return a text that is equal for two names of one metric. Other costs make another metric."""
    return make_metric(source).identity


def label_metric(metrics: Sequence[Metric]) -> Metric | None:
    """Return the metric that decisions serve: the one that chooses if it is of labels, or else the cost."""
    if metrics[0].needs == ("prediction",):
        return metrics[0]
    return next((metric for metric in metrics if metric.name == COST and metric.by_row), None)


def takes_weights(metric: Metric) -> bool:
    """Return whether the metric can weigh its rows."""
    function = metric.whole.function if isinstance(metric.whole, _Scored) else metric.scorer
    if function is None:
        return True
    parameters = inspect.signature(getattr(function, "_score_func", function)).parameters.values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)


def _named(name: str, several_targets: bool) -> Metric:
    if name.startswith(f"{COST} {{"):
        return cost_metric(name)
    if name == COST:
        raise MlselError(
            '"cost" needs to know what each mistake costs. Give the study costs, such as {fp: 1, fn: 5}.'
        )
    name = _OWN_NAMES.get(name, name)
    metric = built_in(name)
    if metric:
        return _of_several_targets(metric) if several_targets else metric
    if f"neg_{name}" in get_scorer_names():
        return _named(f"neg_{name}", several_targets)
    if name not in get_scorer_names():
        raise MlselError(f'There is no metric "{name}". {suggest(name, [*NAMES, *get_scorer_names()])}')
    scorer = get_scorer(name)
    traits: dict[str, Any] = {"scale": "loss" if scorer._sign < 0 else "other", "needs_rows": True}
    traits |= _traits_of(scorer)
    if several_targets:
        traits["needs_classes"] = False
    metric = _of_scorer(scorer, several_targets)
    if not metric.scorer_form:
        metric = replace(metric, **traits)
    own_name = name.removeprefix("neg_")
    return replace(metric, name=own_name, identity=own_name, scorer_form=None)


def sklearn_scorer(metric: Metric) -> Any:
    """Return scikit-learn's scorer for a built-in metric, or None if it has none."""
    name = (SCORER_NAMES | _LONGER_NAMES).get(metric.name, metric.name)
    if name in get_scorer_names():
        return get_scorer(name)
    if name == "error_rate":
        return make_scorer(zero_one_loss, greater_is_better=False)
    if metric.objective is None:
        return None
    loss, argument = metric.objective
    if loss == "quantile":
        return make_scorer(mean_pinball_loss, greater_is_better=False, alpha=argument)
    return make_scorer(mean_tweedie_deviance, greater_is_better=False, power=argument)


def _of_several_targets(metric: Metric) -> Metric:
    """Return the metric as scikit-learn's scorer, which takes the mean over the targets."""
    scorer = sklearn_scorer(metric)
    if scorer is None or (metric.objective and metric.objective[0] == "tweedie"):
        raise MlselError(f'"{metric.name}" is for one target. Run a study for each, or use another metric.')
    of_rows: dict[str, Any] = dict.fromkeys(("by_row", "whole", "as_ratios", "among", "of_counts"))
    return replace(metric, **of_rows, scorer=scorer, needs=(), needs_classes=False)


def _traits_of(scorer: Any) -> dict[str, Any]:
    """Return what is known of a scorer that was made of one of scikit-learn's own functions."""
    function = getattr(scorer, "_score_func", None)
    module = getattr(function, "__module__", None) or ""
    if function is None or not module.startswith("sklearn.metrics."):
        return {}
    traits: dict[str, Any] = {"task": "regression" if module.endswith("_regression") else "classification"}
    if function.__name__.endswith(("_error", "_loss", "_deviance")):
        traits["bounds"] = (0, None)
    if function.__name__ in _OBJECTIVES:
        loss, argument, default = _OBJECTIVES[function.__name__]
        traits["objective"] = loss, scorer._kwargs.get(argument, default)
    return traits | _TRAITS.get(function.__name__, {})


def _of_scorer(scorer: Any, several_targets: bool) -> Metric:
    if not callable(scorer):
        raise MlselError(f'{scorer!r} is not a metric. Give a name such as "mae", or a scorer.')
    if getattr(scorer, "__module__", "").startswith("sklearn.metrics.") and inspect.isfunction(scorer):
        raise MlselError(
            f"{scorer.__name__} is not a scorer. Give sklearn.metrics.make_scorer({scorer.__name__})."
        )
    function = getattr(scorer, "_score_func", scorer)
    name = getattr(function, "__name__", "score").strip("<>")
    arguments = [getattr(scorer, "_kwargs", None), getattr(function, "keywords", None)]
    identity = f"{name} {fingerprint(arguments)}"
    if name == "lambda":
        name = "score"
    elif name in (each.name for each in GENERAL):
        name = f"custom_{name}"
    metric = Metric(
        name, getattr(scorer, "_sign", 1) > 0, "other", needs=(), scorer=scorer, identity=identity
    )
    is_plain = type(scorer) is _Scorer and not several_targets
    if is_plain:
        metric = _of_responses(metric, scorer)
    # These hold whatever the scorer's sign and arguments.
    traits = {key: value for key, value in _traits_of(scorer).items() if key in _LASTING_TRAITS}
    metric = replace(metric, **traits)
    return with_equivalent(metric, scorer) if is_plain else metric


def _of_responses(metric: Metric, scorer: Any) -> Metric:
    """Return the metric in a form that needs only the model's responses, if its scorer allows that."""
    methods = scorer._response_method
    if isinstance(methods, str):
        methods = [methods]
    if not all(method in _KINDS for method in methods):
        return metric
    needs = tuple(_KINDS[method] for method in methods)
    parameters = inspect.signature(scorer._score_func).parameters
    options = scorer._kwargs
    takes_label = "pos_label" in parameters
    own_label = parameters["pos_label"].default if takes_label else None
    if own_label not in (None, 1, inspect.Parameter.empty):  # the function's own, not the usual stand-in
        options = {"pos_label": own_label} | options
    is_one_sided = options.get("average", "binary") == "binary"
    return replace(
        metric,
        scorer=None,
        needs=needs,
        whole=_Scored(scorer._score_func, options, needs, takes_label),
        needs_positive=takes_label and "pos_label" not in options and is_one_sided,
    )


@dataclass(frozen=True, eq=False)
class _Scored:
    """A scorer's function on responses that are already there."""

    function: Any
    options: dict[str, Any]
    needs: tuple[str, ...]
    takes_label: bool

    def __call__(self, truth: Truth, responses: Responses) -> float:
        options = dict(self.options)
        if truth.weights is not None:
            options["sample_weight"] = truth.weights
        if truth.classes is None or truth.positive is None:
            return float(self.function(truth.as_given, ranking(truth, responses, self.needs), **options))
        if self.takes_label:
            options = {"pos_label": truth.positive} | options
        # A function that is told no label expects the responses of the last class.
        wanted = truth.classes[-1] if options.get("pos_label") is None else options["pos_label"]
        values = ranking(replace(truth, positive=wanted), responses, self.needs)
        if wanted != truth.positive and next(filter(responses.has, self.needs)) == "score":
            values = -values
        return float(self.function(truth.as_given, values, **options))
