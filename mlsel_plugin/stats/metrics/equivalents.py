"""A scorer of scikit-learn's that equals a built-in metric gets that metric's intervals and baseline."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sklearn.metrics

from mlsel_plugin.errors import MlselError
from mlsel_plugin.stats.metrics.built_in import Metric, built_in
from mlsel_plugin.stats.metrics.responses import Responses, Truth

_OF_LABELS = {"pos_label": None, "average": "binary", "zero_division": 0}
# For each function: the built-in metric, and the arguments that it may have, with their defaults.
FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "precision_score": ("precision", _OF_LABELS),
    "recall_score": ("recall", _OF_LABELS),
    "average_precision_score": ("average_precision", {"pos_label": None, "average": "macro"}),
    "mean_absolute_percentage_error": ("mape", {}),
    "mean_poisson_deviance": ("poisson", {}),
    "mean_gamma_deviance": ("gamma", {}),
    "mean_pinball_loss": ("pinball@{alpha}", {"alpha": 0.5}),
    "mean_tweedie_deviance": ("tweedie@{power}", {"power": 0}),
}


def with_equivalent(metric: Metric, scorer: Any) -> Metric:
    """Return a scorer's metric with the traits of the built-in one that it equals, if there is one."""
    arguments = {key: v.item() if isinstance(v, np.generic) else v for key, v in scorer._kwargs.items()}
    same = _equivalent(scorer._score_func, arguments)
    if same is None or same.greater_is_better != metric.greater_is_better:
        return metric
    if not metric.needs or not set(metric.needs) <= set(same.needs):
        return metric
    form = json.dumps([scorer._score_func.__name__, scorer._sign > 0, scorer._response_method, arguments])
    if same.by_row:
        return replace(same, name=metric.name, identity=metric.identity, scorer_form=form)
    assert same.as_ratios and same.among
    is_macro = arguments.get("average") == "macro" and metric.needs == ("prediction",)
    view = metric.needs, arguments.get("pos_label"), is_macro
    return replace(
        metric,
        scale=same.scale,
        needs_rows=True,
        needs_classes=same.needs_classes,
        as_ratios=_AsScorerSees(same.as_ratios, *view),
        among=_AsScorerSees(same.among, *view),
        scorer_form=form,
    )


def scorer_of(form: str) -> Any:
    """Make a scorer again from a metric's `scorer_form`."""
    name, greater_is_better, methods, arguments = json.loads(form)
    if name not in FUNCTIONS:
        raise MlselError(f'This mlsel does not know the scorer "{name}". Upgrade mlsel.')
    return sklearn.metrics.make_scorer(
        getattr(sklearn.metrics, name),
        greater_is_better=greater_is_better,
        response_method=methods,
        **arguments,
    )


def _equivalent(function: Any, arguments: dict[str, Any]) -> Metric | None:
    own = getattr(function, "__name__", "")
    if own not in FUNCTIONS or function is not getattr(sklearn.metrics, own):
        return None
    name, defaults = FUNCTIONS[own]
    are_plain = all(isinstance(value, str | int | float | None) for value in arguments.values())
    if not are_plain or not arguments.keys() <= defaults.keys():
        return None
    if arguments.get("average", "binary") not in ("binary", "macro"):
        return None
    if arguments.get("zero_division", 0) not in (0, "warn"):
        return None
    try:
        return built_in(name.format_map(defaults | arguments))
    except MlselError:  # such as a Tweedie power below 1
        return None


@dataclass(frozen=True)
class _AsScorerSees:
    """A function of the rows, given only the scorer's response, and for the scorer's own positive class."""

    function: Callable[[Truth, Responses], Any]
    needs: tuple[str, ...]
    label: object
    is_macro: bool

    def __call__(self, truth: Truth, responses: Responses) -> Any:
        kind = next(filter(responses.has, self.needs))
        values = responses[kind]
        if self.is_macro:
            truth = replace(truth, positive=None)
        elif truth.positive is not None and self.label not in (None, truth.positive):
            truth = replace(truth, positive=self.label)
            values = -values if kind == "score" else values
        return self.function(truth, Responses({kind: values}))
