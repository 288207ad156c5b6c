"""Read each model's held-out rows from a record's tables, and make its metrics again."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.record.predictions import SINGLE
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import BASELINE, MetricNote
from mlsel_plugin.search.plan.sample import instability_folds
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.equivalents import scorer_of
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import METHODS, Array, Floats, Responses, Truth
from mlsel_plugin.stats.metrics.scorers import make_metric

# A candidate, or None for the baseline; a fold; an inner split.
PredictionKey = tuple[str | None, str, int | None]
KEY_COLUMNS = ("candidate", "fold", "split")


def held_out_models(record: RawRecord, searches: Searches) -> dict[str, HeldOut]:
    """Return each model's held-out rows, by model key. Without its predictions, a model has no `splits`."""
    assessment = record.summary.assessment
    declared = record.table("rows")
    groups = declared["group"].to_numpy() if declared and "group" in declared.column_names else None
    runs = declared["run"].to_numpy() if declared and "run" in declared.column_names else None
    tested = read_splits(record, "predictions") | read_splits(record, "baseline")
    inner: dict[tuple[str | None, str], list[HeldSplit]] = defaultdict(list)
    telling = set(map(str, instability_folds(record.folding, "time" in record.setup.data.roles)))
    for (name, fold, _), split in read_splits(record, "inner_predictions").items() if telling else ():
        if fold in telling:
            inner[name, fold].append(split)
    draws: dict[str | None, dict[str, Floats]] = defaultdict(dict)
    for row in record.rows_of("draws"):
        draws[row["candidate"]][row["metric"]] = np.array(row["scores"], dtype=float)

    names: dict[str, Sequence[str | None]] = {BASELINE: [None] * len(assessment.winners)}
    names |= searches.candidates_of
    models = {}
    for model, scores in searches.scores.items():
        places = [
            (name, str(fold), split)
            for name, (fold, split) in zip(names[model], record.folding.assessed, strict=True)
        ]
        models[model] = HeldOut(
            [tested[place] for place in places] if all(place in tested for place in places) else [],
            groups if runs is None else runs,
            scores,
            [HeldOut(inner[place[:2]], groups) for place in places if place[:2] in inner],
            draws[names[model][0]],
            has_copies=bool(record.setup.data.copies),
            has_runs=runs is not None,
        )
    return models


def read_splits(record: RawRecord, name: str) -> dict[PredictionKey, HeldSplit]:
    """Cut a table of predictions into the runs of rows that one model and one split gave."""
    table = record.table(name)
    if table is None or not len(table):
        return {}
    note = record.setup.data
    classes = None if note.classes is None else np.array(note.classes)
    keys = [key for key in KEY_COLUMNS if key in table.column_names]
    starts = np.flatnonzero(np.any([_changes(table[key]) for key in keys], axis=0))
    places = [tuple(map(first.get, KEY_COLUMNS)) for first in table.select(keys).take(starts).to_pylist()]
    frame = table.drop_columns(keys).to_pandas()
    rows = np.searchsorted(record.positions, frame["row"]).clip(max=note.rows - 1)
    y = _gather(frame, "y", classes)
    weights = _gather(frame, "weight", classes)
    assert y is not None
    gathered = {kind: _gather(frame, kind, classes) for kind in (*METHODS, "low", "high")}
    responses = {kind: values for kind, values in gathered.items() if values is not None}
    is_single = frame[SINGLE].to_numpy()
    index = None if record.index is None else record.index[rows]
    truth = Truth(y, weights, classes, note.positive, index)
    splits = {}
    for place, (start, end) in zip(places, pairwise([*starts, len(frame)]), strict=True):
        # A model that gives no such response has gaps there.
        known = {kind: own[start:end] for kind, own in responses.items() if not np.any(pd.isna(own[start]))}
        if "proba" in known and is_single[start]:
            known["proba"] = known["proba"].astype(np.float32)
        splits[place] = HeldSplit(rows[start:end], truth.at(slice(start, end)), Responses(known))
    return splits


def _changes(column: pa.ChunkedArray) -> Array:
    """Tell for each value whether it is the first of a run."""
    codes = column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    return np.append(True, codes[1:] != codes[:-1])


def _gather(frame: pd.DataFrame, kind: str, classes: Array | None) -> Array | None:
    """Return the column of this name, or the columns that it was spread over."""
    names = range(frame.shape[1]) if classes is None else classes.tolist()
    spread = [f"{kind}_{name}" for name in names if f"{kind}_{name}" in frame]
    if kind not in frame and not spread:
        return None
    values: Array = frame[kind if kind in frame else spread].to_numpy()
    return values.astype(str) if values.dtype.kind == "O" else values


def read_subgroups(table: pa.Table, column: str) -> list[tuple[Label, Rows]]:
    """Return the label and the rows of each of a column's subgroups."""
    own = table.filter(pa.array([name == column for name in table["column"].to_pylist()]))
    return list(zip(map(json.loads, own["group"].to_pylist()), own["rows"].to_numpy(), strict=True))


def logged_metric(record: RawRecord, note: MetricNote) -> Metric:
    """Make a metric again as the study had it. That of the user's own scorer can score nothing."""
    if note.scorer_form:
        return note.applied_to(make_metric(scorer_of(note.scorer_form), note.name))
    if note.source is None:
        return note.applied_to(Metric(note.name, note.greater_is_better, note.scale, needs=()))
    predictions = record.table("predictions")
    has_several_targets = predictions is not None and "y" not in predictions.column_names
    return note.applied_to(make_metric(note.source, note.name, has_several_targets))


def reported_metric(record: RawRecord, metric: str | None) -> MetricNote:
    """Return a metric that the study reports, by its name or its scorer's. None is the one that chooses."""
    notes = record.setup.metrics
    if metric is None:
        return notes[0]
    by_name = {note.name: note for note in notes}
    note = by_name.get(metric) or next((note for note in notes if note.source == metric), None)
    if note is None:
        raise MlselError(
            f'The study "{record.summary.name}" does not report the metric "{metric}". '
            f"{suggest(metric, by_name)}"
        )
    return note
