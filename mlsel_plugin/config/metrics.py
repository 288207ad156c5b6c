"""The metrics of a plan: the one that chooses, and those that are only reported."""

from collections.abc import Mapping
from typing import Any

from mlsel_plugin.config.settings import Settings
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.splitting.splits import Folding
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.costs import COST, Costs, cost_source
from mlsel_plugin.stats.metrics.scorers import make_metric


def asked_metric(settings: Settings) -> Metric | None:
    """Return the metric that chooses, if the user named one that needs no costs."""
    if settings.metric is None or (isinstance(settings.metric, str) and settings.metric == COST):
        return None
    with at("metric"):
        return make_metric(settings.metric)


def task_of_metric(settings: Settings) -> str | None:
    """Return "regression" if the metric that the user named is for that."""
    metric = asked_metric(settings)
    return "regression" if metric and metric.task == "regression" else None


def default_metric(
    settings: Settings, data: Dataset, folding: Folding, examples: dict[str, list[Any]]
) -> str:
    """Return the name of the metric that chooses, in a study that has no costs and names none."""
    if data.task == "regression":
        return "mse" if any(len(split.held) < 2 for _, _, split in folding) else "rmse"
    if _constraint(settings):  # the threshold is then set by rank, so the best ranking serves it best
        return "average_precision"
    has_proba = all(hasattr(model, "predict_proba") for models in examples.values() for model in models)
    calibrates = settings.recorded()["calibrate"]
    return "log_loss" if (has_proba or calibrates) and data.y.ndim == 1 else "accuracy"


def _constraint(settings: Settings) -> Constraint | None:
    return Constraint.of(settings.recorded()["threshold"])


def _with_names(given: Any) -> list[tuple[str | None, Any]]:
    """Return each entry of the setting `metrics`, after its name if it has one."""
    if isinstance(given, Mapping):
        return [(str(name), each) for name, each in given.items()]
    if isinstance(given, list | tuple):
        return [(None, each) for each in given]
    return [(None, given)]


def metrics_of(settings: Settings, default: str, several_targets: bool, costs: Costs | None) -> list[Metric]:
    """Return the metric that chooses, and then the others that are reported."""

    def made(given: Any, name: str | None) -> Metric:
        if costs and isinstance(given, str) and given == COST:
            given = cost_source(costs)
        return make_metric(given, name, several_targets)

    with at("metric"):
        first = made(default if settings.metric is None else settings.metric, None)
    named = _with_names(settings.metrics or [])
    if costs:
        named.append((None, COST))
    constraint = _constraint(settings)
    of_constraint = [constraint.metric, constraint.traded.name] if constraint else []
    named += [(None, name) for name in of_constraint]
    metrics = {first.name: first}
    sources = {first.name: settings.metric}
    with at("metrics"):
        for name, each in named:
            metric = made(each, name)
            is_same = each is sources.get(metric.name) or (isinstance(each, str) and name in (None, each))
            if metric.name in metrics and not is_same:
                raise MlselError(
                    f'Two metrics are named "{metric.name}". Name them apart: {{"name": scorer}}.'
                )
            metrics.setdefault(metric.name, metric)
            sources.setdefault(metric.name, each)
    if costs and metrics[COST].source != cost_source(costs):
        raise MlselError('metrics: With costs, "cost" is their metric. Give your scorer another name.')
    for name in of_constraint:
        if metrics[name].identity != name:
            raise MlselError(f'metrics: The threshold needs the built-in "{name}". Give yours another name.')
    return list(metrics.values())
