"""Make a metric of a name, or of a scikit-learn scorer."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from sklearn.metrics import get_scorer, get_scorer_names, make_scorer, zero_one_loss
from sklearn.metrics._scorer import _Scorer

from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric, Scale
from mlsel_plugin.stats.metrics.costs import COST, cost_metric
from mlsel_plugin.stats.metrics.responses import METHODS, Responses, Truth, ranking

SCORER_NAMES = {
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
}
_OWN_NAMES = {theirs: ours for ours, theirs in SCORER_NAMES.items()}
_KINDS = {method: kind for kind, method in METHODS.items()}
_PROPORTIONS = ("precision", "recall", "f1", "jaccard", "roc_auc", "average_precision", "top_k_accuracy")


def make_metric(given: Any, name: str | None = None, several_targets: bool = False) -> Metric:
    """Return the metric for a name or a scorer, under `name` if one is given."""
    metric = _named(given, several_targets) if isinstance(given, str) else _of_scorer(given, several_targets)
    return replace(metric, name=name or metric.name, source=given if isinstance(given, str) else None)


def identity_of(source: str) -> str:
    """Return a text that is equal for two names of one metric. Other costs make another metric."""
    return source if (name := make_metric(source).name) == COST else name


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
    if name in BUILT_IN:
        if not several_targets:
            return BUILT_IN[name]
        misses = make_scorer(zero_one_loss, greater_is_better=False)
        scorer = misses if name == "error_rate" else get_scorer(SCORER_NAMES.get(name, name))
        return replace(
            BUILT_IN[name],
            by_row=None,
            whole=None,
            as_ratios=None,
            scorer=scorer,
            needs=(),
            needs_classes=False,
        )
    if f"neg_{name}" in get_scorer_names():
        return _named(f"neg_{name}", several_targets)
    if name not in get_scorer_names():
        raise MlselError(f'There is no metric "{name}". {suggest(name, [*BUILT_IN, *get_scorer_names()])}')
    scorer = get_scorer(name)
    is_loss, module = name.startswith("neg_"), scorer._score_func.__module__
    scale: Scale = "loss" if is_loss else "proportion" if name.startswith(_PROPORTIONS) else "other"
    return replace(
        _of_scorer(scorer, several_targets),
        name=name.removeprefix("neg_"),
        scale=scale,
        task="regression" if module.endswith("_regression") else "classification",
        needs_rows=not (name.startswith("neg_mean") or name == "top_k_accuracy"),
        needs_classes=name.startswith(("roc_auc", "average_precision")) and not several_targets,
    )


def _of_scorer(scorer: Any, several_targets: bool) -> Metric:
    if not callable(scorer):
        raise MlselError(f'{scorer!r} is not a metric. Give a name such as "mae", or a scorer.')
    if getattr(scorer, "__module__", "").startswith("sklearn.metrics.") and inspect.isfunction(scorer):
        raise MlselError(
            f"{scorer.__name__} is not a scorer. Give sklearn.metrics.make_scorer({scorer.__name__})."
        )
    name = getattr(getattr(scorer, "_score_func", scorer), "__name__", "score").strip("<>")
    name = "score" if name == "lambda" else f"custom_{name}" if name in BUILT_IN else name
    greater_is_better = getattr(scorer, "_sign", 1) > 0
    if type(scorer) is not _Scorer or several_targets:
        return Metric(name, greater_is_better, "other", needs=(), scorer=scorer)
    methods = scorer._response_method
    needs = tuple(_KINDS.get(method, "") for method in ([methods] if isinstance(methods, str) else methods))
    if "" in needs:
        return Metric(name, greater_is_better, "other", needs=(), scorer=scorer)
    defaults = inspect.signature(scorer._score_func).parameters
    options, label = scorer._kwargs, getattr(defaults.get("pos_label"), "default", None)
    if label not in (None, 1, inspect.Parameter.empty):  # the function's own label, not the usual stand-in
        options = {"pos_label": label} | options
    scored = _Scored(scorer._score_func, options, needs, "pos_label" in defaults)
    return Metric(name, greater_is_better, "other", needs=needs, whole=scored)


@dataclass(frozen=True, eq=False)
class _Scored:
    """A scorer's function on responses that are already there."""

    function: Any
    options: dict[str, Any]
    needs: tuple[str, ...]
    takes_label: bool

    def __call__(self, truth: Truth, responses: Responses) -> float:
        options = self.options | ({} if truth.weights is None else {"sample_weight": truth.weights})
        if truth.classes is None or truth.positive is None:
            return float(self.function(truth.y, ranking(truth, responses, self.needs), **options))
        if self.takes_label:
            options = {"pos_label": truth.positive} | options
        # A function that is told no label expects the responses of the last class.
        wanted = truth.classes[-1] if options.get("pos_label") is None else options["pos_label"]
        values = ranking(replace(truth, positive=wanted), responses, self.needs)
        if wanted != truth.positive and next(filter(responses.has, self.needs)) == "score":
            values = -values
        return float(self.function(truth.y, values, **options))
