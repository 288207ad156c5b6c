"""Choose the columns, the metrics and the positive class: as the user says, or else as the studies did.

In every list of models here, the first one leads: its study decides where the studies differ.
"""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from mlsel_plugin.api.evaluation.model import Classes, Label, Model, positions
from mlsel_plugin.data.dataset import Column, evident_positive
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.features.gate import Bound, Required, check_bound, each_bound
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.costs import COST
from mlsel_plugin.stats.metrics.responses import Truth
from mlsel_plugin.stats.metrics.scorers import make_metric, takes_weights

KEYS = {"y": "target", "groups": "groups", "time": "time", "sample_weight": "weight"}  # under `data`
USUAL_METRICS = {"regression": "rmse", "classification": "accuracy"}


@dataclass(frozen=True)
class Request:
    """What the user chose. A role that is None comes from the studies, and one that is False is not used."""

    roles: Mapping[str, Column] = field(default_factory=dict)
    metric: object = None
    positive: Label | None = None
    drop_missing_target: bool = False
    classes: Sequence[Label] | None = None  # in the order of a model that does not tell them
    require: Required | None = None
    assume_new: bool = False


def task_of(models: Sequence[Model], request: Request) -> str | None:
    """Return the task, if a model or the request tells it."""
    for model in models:
        if model.task:
            return model.task
    if request.positive is not None or request.classes:
        return "classification"
    with at("metric"):
        named = [make_metric(each) for each in (request.metric, *(request.require or ())) if each is not None]
    return next((metric.task for metric in named if metric.task), None)


def check_same_task(models: Sequence[Model]) -> None:
    """Refuse a classifier beside a regressor."""
    lead = models[0]
    for model in models:
        if model.task != lead.task or (model.classes is None) != (lead.classes is None):
            raise MlselError(
                f"{lead.name} and {model.name} predict different kinds of target. Evaluate them one by one."
            )


def column_of(role: str, models: Sequence[Model]) -> str | None:
    """Return the column that has this role in the studies, if any of them has the role."""
    names = list(dict.fromkeys(model.roles[role] for model in models if role in model.roles))
    named = [name for name in names if name != role] or names  # an array goes by the name of its role
    if len({name.casefold() for name in named}) > 1:
        raise MlselError(
            f'The studies differ in their {KEYS[role]}: "{named[0]}" and "{named[1]}". Name the column '
            f"that is right for all of the models ({how_to_give(role)}), or evaluate them one by one."
        )
    return named[0] if named else None


def how_to_give(role: str) -> str:
    """Return the flag and the keyword that give a role."""
    return f"--{KEYS[role]}, or {role}= in Python"


def drops_missing_target(models: Sequence[Model], request: Request) -> bool:
    """Return whether rows without a target are left out: on request, or if the study left some out."""
    study = models[0].study
    return request.drop_missing_target or bool(study and study.drops_missing_target)


def positive_of(lead: Model, classes: Classes, given: Label | None) -> Label | None:
    """Return the positive class, if the leading model has two classes."""
    assert lead.classes is not None
    own = lead.classes.tolist()
    if len(own) != 2:
        refuse_positive(lead, given)
        return None
    told = [given, lead.study.positive if lead.study else None, evident_positive(lead.classes), own[-1]]
    wanted = next(each for each in told if each is not None)
    if positions([wanted], own)[0] < 0:
        raise MlselError(f'positive: {lead.name} has no class "{wanted}". {suggest(wanted, own)}')
    positive: Label = classes.spell([wanted]).item()
    return positive


def refuse_positive(lead: Model, given: Label | None) -> None:
    """Refuse a positive class for a model that has not two classes."""
    if given is not None:
        raise MlselError(f"positive: It names one of two classes, and {lead.name} has not two. Remove it.")


def metrics_of(models: Sequence[Model], truth: Truth, request: Request) -> tuple[list[Metric], list[Bound]]:
    """Return the metrics, the main one first, and the required bounds.

    They are those that the user named, and those of the studies that have a name to make them by.
    """
    lead, several_targets = models[0], truth.y.ndim > 1
    notes = [note for model in models if model.study for note in model.study.metrics]
    known: dict[str, Metric] = {}
    for note in notes:
        if note.source:
            known.setdefault(note.name, make_metric(note.source, note.name, several_targets))

    def checked(given: object) -> Metric:
        is_known = isinstance(given, str) and given in known
        metric = known[str(given)] if is_known else make_metric(given, None, several_targets)
        _check_metric(metric, lead, truth, request)
        return metric

    with at("metric"):
        main = checked(_main_metric(lead) if request.metric is None else request.metric)
    metrics, bounds = {main.name: main}, []
    for name, metric in known.items():
        with suppress(MlselError):  # nobody asked for it here, and it has no meaning for these targets
            metric.check_targets(truth)
            metrics.setdefault(name, metric)
    for name, bound in each_bound(request.require):
        with at("require"):
            metric = main if name == main.name else checked(name)
        check_bound(metric, bound)
        metrics.setdefault(metric.name, metric)
        bounds.append(Bound(metric=metric.name, value=bound, greater_is_better=metric.greater_is_better))
    return list(metrics.values()), bounds


def differences(models: Sequence[Model], request: Request) -> Iterator[Finding]:
    """Yield a warning for each choice that the user left open, and on which the studies differ."""
    studies = [model.study for model in models if model.study]
    costs = {note.source for study in studies for note in study.metrics if note.name == COST}
    positives = Classes([study.positive] for study in studies if study.positive is not None).known
    choices: dict[str, tuple[object, Sized]] = {
        "metric": (request.metric, {study.metrics[0].name for study in studies}),
        "costs": (None, costs),
        "positive class": (request.positive, positives),
    }
    for what, (given, found) in choices.items():
        if given is None and len(found) > 1:
            yield Finding(
                "studies_differ",
                f"The studies differ in their {what}. That of {models[0].name} is used for all models.",
            )


def _main_metric(lead: Model) -> str:
    if lead.study is None:
        return USUAL_METRICS[str(lead.task)]
    note = lead.study.metrics[0]
    if note.source is None:
        raise MlselError(
            f'The study chose by its own scorer "{note.name}", which is not stored. Name a metric '
            "(--metric), or give that scorer as metric= in Python."
        )
    return note.name


def _check_metric(metric: Metric, lead: Model, truth: Truth, request: Request) -> None:
    if metric.task not in (None, lead.task):
        usual = USUAL_METRICS[str(lead.task)]
        raise MlselError(f'"{metric.name}" is not for {lead.task}. Use one such as "{usual}".')
    metric.check_targets(truth)
    if truth.weights is not None and not takes_weights(metric):
        raise MlselError(f'"{metric.name}" takes no sample_weight. Use another metric, or no weights.')
    is_told = request.positive is not None or lead.study or evident_positive(lead.classes) is not None
    if metric.needs_positive and truth.positive is not None and not is_told:
        first, second = np.asarray(lead.classes).tolist()
        raise MlselError(
            f'{metric.name} depends on which class is the positive one. Say "{first}" or "{second}" '
            "(--positive, or positive= in Python)."
        )
