"""`result.by`: the subgroups of any column that a record knows, in any metric that it reports."""

from mlsel_plugin.conclusions.measuring import logged_metric, reported_name
from mlsel_plugin.conclusions.subgroups import measure_column, subgroups_of
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.record.conclusions import Subgroup
from mlsel_plugin.record.held_out import held_out_models
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import PROCEDURE


def breakdown(record: Record, column: str, metric: str | None) -> list[Subgroup]:
    """Return the held-out score in each subgroup: as concluded, or else measured from the rows."""
    setup, column = record.setup, _column(record, str(column))
    notes = {note.name: note for note in setup.metrics}
    name = setup.metrics[0].name if metric is None else reported_name(record, metric)
    if name not in notes:
        raise MlselError(f'The study does not report the metric "{name}". {suggest(name, notes)}')
    stored = record.conclusions.subgroups.get(column) if name == setup.metrics[0].name else None
    if stored is not None and setup.settings["log_rows"]:
        return stored
    has_rows, scorer = record.table("subgroups") is not None, logged_metric(record, notes[name])
    if has_rows and scorer.needs and (sums := record.summary.sums):
        held = held_out_models(record, Searches(record))[PROCEDURE]
        own = measure_column(record, column, scorer, held, sums.metrics[name])
        return subgroups_of({column: own}, notes[name])[column]
    if stored:
        return stored
    if has_rows and notes[name].source:
        raise MlselError("A score of several targets has no subgroups. Use the table of predictions.")
    if has_rows:
        raise MlselError(
            f'"{name}" is a scorer of your own, which the study does not keep. Name a built-in metric that '
            "it reports, or declare the column under subgroups."
        )
    if setup.settings["log_rows"]:
        raise MlselError(f'The study was stored without the values of "{column}". Run it again.')
    raise MlselError(
        f'The study ran with log_rows off, so it did not log these scores of "{column}". Ask the result '
        "that mlsel.run returns."
    )


def _column(record: Record, name: str) -> str:
    """The words "groups" and "time" also stand for the columns with those roles."""
    data = record.setup.data
    roles = {role: data.roles[role] for role in ("groups", "time") if role in data.roles}
    if name in (known := [*data.subgroups, *roles.values()]):
        return name
    if name in roles:
        return roles[name]
    hint = f" {suggest(name, known)}" if known else ""
    raise MlselError(f'The study has no subgroups by "{name}". Declare the column under subgroups.{hint}')
