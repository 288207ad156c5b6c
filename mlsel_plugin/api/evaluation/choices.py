"""Choose the columns, the metrics and the positive class: as the user says, or else as the studies did.

In every list of models here, the first one leads: its study decides where the studies differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mlsel_plugin.api.evaluation.model import Classes, Label, Model, positions
from mlsel_plugin.data.dataset import Column
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Truth
from mlsel_plugin.stats.metrics.scorers import make_metric, takes_weights

KEYS = {"y": "target", "groups": "groups", "time": "time", "sample_weight": "weight"}  # under `data`


@dataclass(frozen=True)
class Request:
    """What the user chose. A role that is None comes from the studies, and one that is False is not used."""

    roles: Mapping[str, Column] = field(default_factory=dict)
    metric: object = None
    positive: Label | None = None
    drop_missing_target: bool = False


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
    summary = models[0].summary
    return request.drop_missing_target or bool(summary and summary.setup.data.dropped)


def positive_of(lead: Model, classes: Classes, given: Label | None) -> Label | None:
    """Return the positive class, if the leading model has two classes."""
    assert lead.classes is not None
    own = lead.classes.tolist()
    wanted = lead.summary.setup.data.positive if lead.summary else own[-1]
    if len(own) != 2 or wanted is None:
        if given is not None:
            raise MlselError(
                f"positive: It names one of two classes, and {lead.name} has not two. Remove it."
            )
        return None
    wanted = wanted if given is None else given
    if positions([wanted], own)[0] < 0:
        raise MlselError(f'positive: {lead.name} has no class "{wanted}". {suggest(wanted, own)}')
    positive: Label = classes.spell([wanted]).item()
    return positive


def metrics_of(models: Sequence[Model], truth: Truth, given: object) -> list[Metric]:
    """Return the main metric, and then the other metrics of the studies that have a name to make them by."""
    lead, several_targets = models[0], truth.y.ndim > 1
    notes = [note for model in models if model.summary for note in model.summary.setup.metrics]
    known: dict[str, Metric] = {}
    for note in notes:
        if note.source:
            known.setdefault(note.name, make_metric(note.source, note.name, several_targets))
    if given is None and notes and notes[0].source is None:
        raise MlselError(
            f'The study chose by its own scorer "{notes[0].name}", which is not stored. Name a metric '
            "(--metric), or give that scorer as metric= in Python."
        )
    usual = "rmse" if lead.task == "regression" else "accuracy"
    if given is None:
        given = notes[0].name if notes else usual
    with at("metric"):
        is_known = isinstance(given, str) and given in known
        main = known[str(given)] if is_known else make_metric(given, None, several_targets)
        if main.task not in (None, lead.task):
            raise MlselError(f'"{main.name}" is not for {lead.task}. Use one such as "{usual}".')
        if truth.weights is not None and not takes_weights(main):
            raise MlselError(f'"{main.name}" takes no sample_weight. Use another metric, or no weights.')
    return [main, *(metric for name, metric in known.items() if name != main.name)]


def differences(models: Sequence[Model], request: Request) -> Iterator[Finding]:
    """Yield a warning for each choice that the user left open, and on which the studies differ."""
    setups = {model.name: model.summary.setup for model in models if model.summary}
    choices = {
        "metric": (request.metric, {setup.metrics[0].name for setup in setups.values()}),
        "costs": (None, {str(costs) for setup in setups.values() if (costs := setup.settings.get("costs"))}),
        "positive class": (request.positive, _positives(models)),
    }
    for what, (given, found) in choices.items():
        if given is None and len(found) > 1:
            yield Finding(
                "studies_differ",
                f"The studies differ in their {what}. That of {next(iter(setups))} is used for all models.",
            )


def _positives(models: Sequence[Model]) -> list[Label]:
    labels = [model.summary.setup.data.positive for model in models if model.summary]
    return Classes([label] for label in labels if label is not None).known
