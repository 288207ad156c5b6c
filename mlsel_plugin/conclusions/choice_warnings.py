"""Warn when the delivered θ lies at the edge of its space, or when the outer folds chose otherwise."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.record.answer import Conclusions
from mlsel_plugin.record.record import RawRecord
from mlsel_plugin.record.summary import CandidateNote
from mlsel_plugin.text import assignments

EDGE = 0.02


def choice_warnings(record: RawRecord, found: Conclusions) -> Iterator[Finding]:
    """Yield `edge_of_range` and `unstable_choice` where they are earned."""
    note = record.setup.candidates[found.selected.candidate]
    yield from _edges(note, found, record.summary.assessment.at_bound)
    if (folds := len(record.folding.outer)) >= 3:
        yield from _instability(note, found, folds)


def _number(value: Any) -> float | None:
    """Return a logged value as a number, if it is one. None means no limit."""
    if value is None or value in ("inf", "-inf"):
        return float(value or "inf")
    return float(value) if type(value) in (int, float) else None


def _position(note: CandidateNote, name: str, value: Any) -> float | None:
    """Return where a number lies between the ends of its dimension, from 0 to 1."""
    dimensions = [branch[name] for branch in note.space if name in branch] if type(note.space) is list else []
    ranges = [dimension for dimension in dimensions if isinstance(dimension, dict)]
    listed = [each for d in dimensions for each in ([d["low"], d["high"]] if isinstance(d, dict) else d)]
    values = [number for each in listed if (number := _number(each)) is not None]
    if not values or len(values) < len(listed) or (value := _number(value)) is None:
        return None
    if not ranges:
        ordered = sorted(set(values))
        return ordered.index(value) / (len(ordered) - 1) if len(ordered) > 2 and value in ordered else None
    if len(dimensions) == 1 and (marks := ranges[0].get("percentiles")):  # a distribution
        return float(np.interp(value, list(marks.values()), list(map(int, marks)))) / 100
    scale = math.log if ranges[0]["log"] and min(values) > 0 else float
    low, high = scale(min(values)), scale(max(values))
    return (scale(value) - low) / (high - low) if high > low else None


def _edges(note: CandidateNote, found: Conclusions, at_bound: list[str]) -> Iterator[Finding]:
    at_edge = {}
    for name, value in found.selected.params.items():
        place = _position(note, name, value)
        if place is not None and min(place, 1 - place) <= EDGE and name not in at_bound:
            at_edge[name] = value
    if at_edge:
        yield Finding(
            "edge_of_range",
            f'"{found.selected.candidate}" was chosen at the edge of its space: {assignments(at_edge)}. A '
            "better θ may lie beyond it. Widen the range.",
        )


def _instability(note: CandidateNote, found: Conclusions, folds: int) -> Iterator[Finding]:
    name, advice = found.selected.candidate, "The estimate still holds, but read little into this one choice."
    if (own := found.candidates[name]).wins <= folds / 2:
        yield Finding("unstable_choice", f'"{name}" won {own.wins} of {folds} outer folds. {advice}')
        return

    def varies_widely(parameter: str) -> bool:
        values = [(fold.params or {}).get(parameter) for fold in own.folds]
        places = [place for value in values if (place := _position(note, parameter, value)) is not None]
        has_majority = Counter(map(str, values)).most_common(1)[0][1] > folds / 2
        return not has_majority and (not places or np.ptp(places) > 1 / 3)

    parameters = [entry.removeprefix("-") for entry in note.complexity[:1]] or list(found.selected.params)
    if parameters and all(map(varies_widely, parameters)):
        yield Finding(
            "unstable_choice", f'The outer folds disagree on {", ".join(parameters)} of "{name}". {advice}'
        )
