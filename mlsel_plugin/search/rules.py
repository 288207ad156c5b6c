"""Choose a trial from validation scores alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mlsel_plugin.data.fingerprints import fingerprint


@dataclass(frozen=True)
class Contender:
    """A complete trial. Its losses are its fold scores, turned so that less is better."""

    number: int
    losses: Sequence[float]
    complexity: Sequence[float]
    shortfall: float = 0  # from the threshold's constraint

    @property
    def loss(self) -> float:
        return float(np.mean(self.losses))


def choose(contenders: Sequence[Contender], rule: str, repeats: int) -> int | None:
    """Return the chosen trial's number. Ties go to the earliest. A constraint comes before the scores."""
    least = min((each.shortfall for each in contenders), default=0)
    contenders = [each for each in contenders if each.shortfall == least]
    best = min(contenders, key=lambda contender: contender.loss, default=None)
    if best is None:
        return None
    if rule == "best" or len(best.losses) < 2:  # the earliest folds in time have one inner split
        return best.number
    bound = best.loss + np.std(best.losses, ddof=1) / math.sqrt(len(best.losses) / repeats)
    near_best = [each for each in contenders if each.loss <= bound]
    return min(near_best, key=lambda each: (*each.complexity, each.loss)).number


def complexity_of(
    values: Mapping[str, Any], order: Sequence[str], listed: Mapping[str, list[Any]]
) -> list[float]:
    """θ's place in the complexity order. None is no limit, and other non-numbers rank as they are listed."""
    places = []
    for entry in order:
        name = entry.removeprefix("-")
        if name not in values:
            places.append(-math.inf)
            continue
        place = _place(values[name], listed.get(name, []))
        places.append(-place if entry.startswith("-") else place)
    return places


def is_size(value: Any) -> bool:
    """Return whether a value is a number, a list of numbers, or None for no limit."""
    if isinstance(value, tuple | list):
        return all(isinstance(each, Real) for each in value)
    return value is None or isinstance(value, Real)


def are_numbers(choices: Sequence[Any]) -> bool:
    """Return whether all are numbers or None. Those are ordered by value, and others as they are listed."""
    return all(choice is None or isinstance(choice, Real) for choice in choices)


def _place(value: Any, choices: list[Any]) -> float:
    if not are_numbers(choices):
        return float(list(map(fingerprint, choices)).index(fingerprint(value)))
    if type(value) in (int, float):
        return float(value)
    return float(np.sum(value)) if value is not None and is_size(value) else math.inf
