"""Check the table of importance, and that the subgroups and a baseline's column are those of the data."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mlsel_plugin.api.verify.problems import Problem
from mlsel_plugin.config.describing import describe_baseline
from mlsel_plugin.config.own_baseline import column_recipe
from mlsel_plugin.data.dataset import Dataset, Inputs
from mlsel_plugin.data.side_columns import with_subgroups
from mlsel_plugin.record.explanations import read_subgroups
from mlsel_plugin.record.storage import Record
from mlsel_plugin.tracking.layout.runs import STUDY_KEY


def check_importance(record: Record) -> Iterator[Problem]:
    """Yield a problem unless the table has each feature under the winner of each fold."""
    if record.setup.settings.get("importance"):
        winners, features = record.summary.assessment.winners, range(record.setup.data.features or 0)
        due = [[fold, name, feature] for fold, name in enumerate(winners) for feature in features]
        table = record.frame("importance")
        if table is None or table[["fold", "candidate", "feature"]].to_numpy().tolist() != due:
            yield Problem(STUDY_KEY, "The table of importance is missing, or is not that of the winners.")


def check_side_columns(
    record: Record, inputs: Inputs, data: Dataset, skip: Callable[[str], None]
) -> Iterator[Problem]:
    """Yield a problem for each such column that differs from the study's."""
    note, table = record.setup.baseline, record.table("subgroups")
    data = replace(data, positive=record.setup.data.positive)
    if note and note.column in inputs.side:
        recipe = column_recipe(note.column, inputs, data, record.folding)
        if describe_baseline(recipe, data).fingerprint != note.fingerprint:
            yield Problem(STUDY_KEY, f"The data is not the study's: its baseline, {note.name}, differs.")
    elif note and note.column:
        skip(f'The baseline was not checked against the data, which has no column "{note.column}".')
    for name in record.setup.data.subgroups:
        if table is None or name not in inputs.side:
            skip(f'The subgroups by "{name}" were not checked against the data: one side lacks the column.')
            continue
        checked = with_subgroups(data, inputs, [name])
        due = checked.partitions[checked.subgroups[0]]
        logged = np.full(len(data), None)
        for group, rows in read_subgroups(table, name):
            logged[rows] = str(group)
        if (logged != np.array(list(map(str, due.labels)))[due.codes]).any():
            yield Problem(STUDY_KEY, f'The data is not the study\'s: the subgroups by "{name}" differ.')
