"""Tell whether the delivered θ lies at the edge of its space, and whether the outer folds chose otherwise."""

import math
from collections import Counter
from typing import Any

import numpy as np

from mlsel_plugin.record.conclusions import CandidateResult
from mlsel_plugin.record.summary import CandidateNote

EDGE = 0.02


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


def at_edge(note: CandidateNote, params: dict[str, Any]) -> dict[str, Any]:
    """Return those of the parameters that lie at an end of their range."""
    places = {name: _position(note, name, value) for name, value in params.items()}
    return {name: params[name] for name, at in places.items() if at is not None and min(at, 1 - at) <= EDGE}


def disputed(note: CandidateNote, own: CandidateResult) -> list[str]:
    """Return the parameters that matter most, if the outer folds disagree widely on all of them."""

    def varies_widely(parameter: str) -> bool:
        values = [(fold.params or {}).get(parameter) for fold in own.folds]
        places = [_position(note, parameter, value) for value in values]
        known = [place for place in places if place is not None]
        has_majority = Counter(map(str, values)).most_common(1)[0][1] > len(own.folds) / 2
        return not has_majority and (not known or np.ptp(known) > 1 / 3)

    parameters = [entry.removeprefix("-") for entry in note.complexity[:1]] or list(own.params or {})
    return parameters if all(map(varies_widely, parameters)) else []
