"""Choose a trial from validation scores alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Contender:
    """A complete trial. Its losses are its fold scores, turned so that less is better."""

    number: int
    losses: Sequence[float]
    complexity: Sequence[float]

    @property
    def loss(self) -> float:
        return float(np.mean(self.losses))


def choose(contenders: Sequence[Contender], rule: str, repeats: int) -> int | None:
    """The chosen trial's number. Ties go to the earliest."""
    best = min(contenders, key=lambda contender: contender.loss, default=None)
    if best is None or rule == "best":
        return None if best is None else best.number
    bound = best.loss + np.std(best.losses, ddof=1) / math.sqrt(len(best.losses) / repeats)
    return min((c for c in contenders if c.loss <= bound), key=lambda c: (*c.complexity, c.loss)).number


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
        value, choices = values[name], listed.get(name, [])
        if not all(choice is None or isinstance(choice, Real) for choice in choices):
            place = float(next(i for i, choice in enumerate(choices) if choice is value or choice == value))
        else:
            place = math.inf if value is None else float(np.sum(value))
        places.append(-place if entry.startswith("-") else place)
    return places
