"""The candidates' estimates and their paired differences, as rows with intervals on one scale."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from mlsel_plugin.record.answer import Conclusions, Estimate
from mlsel_plugin.report.names import abridge
from mlsel_plugin.report.wording import verdict
from mlsel_plugin.stats.comparisons import Comparison

MOST_CANDIDATES, MOST_PAIRS, CLOSEST_RIVALS = 40, 4, 2


@dataclass(frozen=True)
class Ruler:
    """Turns a value into a percentage of a table cell's width."""

    low: float
    high: float

    @classmethod
    def over(cls, values: Iterable[float | None]) -> Self:
        known = [value for value in values if value is not None] or [0.0]
        return cls(min(known), max(known))

    def __call__(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return f"{3 + 94 * share:.1f}%"


@dataclass(frozen=True)
class Standings:
    """The candidates in order, the pairs to show, and the scales to draw them on."""

    names: list[str]  # the selected candidate, then the others from the best down
    pairs: list[Comparison]
    verdicts: list[str]
    estimate_ruler: Ruler
    difference_ruler: Ruler

    @classmethod
    def of(cls, found: Conclusions) -> Self:
        names = ranked(found)[:MOST_CANDIDATES]
        pairs = _pairs(found, names)
        rivals = [
            pair.model_copy(update={"a": abridge(pair.a), "b": abridge(pair.b)})
            for pair in pairs[:CLOSEST_RIVALS]
            if pair.a == names[0]
        ]
        estimates: list[Estimate | None] = [found.candidates[name].estimate for name in names]
        estimates += [found.estimate, found.baseline.estimate if found.baseline else None]
        return cls(
            names,
            pairs,
            [verdict(pair) for pair in rivals],
            Ruler.over(end for e in estimates if e for end in (e.low, e.value, e.high)),
            Ruler.over(end for pair in pairs for end in (pair.low, 0, pair.high)),
        )


def ranked(found: Conclusions) -> list[str]:
    """Return the selected candidate's name, and then the others from the best down."""

    def rank(name: str) -> tuple[bool, bool, float]:
        estimate = found.candidates[name].estimate
        value = estimate.value if estimate else None
        loss = (value or 0) * (-1 if found.greater_is_better else 1)
        return name != found.selected.candidate, value is None, loss

    return sorted(found.candidates, key=rank)


def ranked_pairs(found: Conclusions) -> list[Comparison]:
    """Return every pair in the order of `ranked`. In each pair, the higher ranked comes first."""
    place = {name: rank for rank, name in enumerate(ranked(found))}
    pairs = [pair if place[pair.a] < place[pair.b] else pair.turned() for pair in found.comparisons]
    return sorted(pairs, key=lambda pair: (place[pair.a], place[pair.b]))


def _pairs(found: Conclusions, names: list[str]) -> list[Comparison]:
    """Every pair where there are few, and else the selected candidate's."""
    pairs = [pair for pair in ranked_pairs(found) if pair.b in names]
    return pairs if len(pairs) <= MOST_PAIRS else [pair for pair in pairs if pair.a == names[0]]
