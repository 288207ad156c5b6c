"""The candidates' estimates and their paired differences, as rows with intervals on one scale."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from statistics import median_low
from typing import Self

from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.report.wording import verdicts
from mlsel_plugin.stats.comparisons import Comparison

MOST_CANDIDATES = 40
MOST_PAIRS = 66
FEW_PAIRS = 6
CLOSEST_RIVALS = 2
FARTHEST = 8  # times as far from the anchor as a typical row reaches


@dataclass(frozen=True)
class Ruler:
    """Turns a value into a percentage of a table cell's width."""

    low: float
    high: float
    is_cut: bool = False  # whether some values lie outside

    @classmethod
    def over(cls, values: Iterable[float | None]) -> Self:
        """Return the ruler that holds all the values."""
        known = _finite(values) or [0.0]
        return cls(min(known), max(known))

    @classmethod
    def around(cls, anchor: float, rows: Iterable[Iterable[float | None]]) -> Self:
        """Return the ruler for rows of values, without the few that are so far out as to flatten the rest."""
        known = [_finite(row) for row in rows]
        reaches = [max((abs(value - anchor) for value in row), default=0) for row in known]
        limit = FARTHEST * median_low([reach for reach in reaches if reach] or [0])
        near = [row for row, reach in zip(known, reaches, strict=True) if reach <= limit]
        frame, whole = cls.over(chain([anchor], *near)), cls.over(chain([anchor], *known))
        room = (frame.high - frame.low) / 8  # for the arrows
        low, high = max(whole.low, frame.low - room), min(whole.high, frame.high + room)
        return cls(low, high, is_cut=(low, high) != (whole.low, whole.high))

    @classmethod
    def around_zero(cls, pairs: Iterable[Comparison]) -> Self:
        """Return the ruler for paired differences."""
        return cls.around(0, ((pair.low, pair.difference, pair.high) for pair in pairs))

    def __call__(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return f"{4 + 92 * min(max(share, 0), 1):.1f}%"

    @property
    def ticks(self) -> dict[float, str]:
        """Two to four round values with their labels. Long labels leave room for only two."""
        span = self.high - self.low
        if not span:
            return {}
        unit = 10 ** math.floor(math.log10(span / 4))
        step = next(unit * size for size in (1, 2, 5, 10) if span / (unit * size) < 4)
        values = [k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        labels = {value: f"{value:,.8g}" for value in values}
        if max(map(len, labels.values())) > 6:
            return {value: labels[value] for value in (values[0], values[-1])}
        return labels


def _finite(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


@dataclass(frozen=True)
class Standings:
    """The candidates in order, the pairs to show, and the scales to draw them on."""

    order: list[str]
    names: list[str]  # the first of them, which the page has room for
    beaten_by: dict[str, str]  # for each candidate that is ruled out, the highest ranked that beats it
    pairs: list[Comparison]  # the blend's; or all where there are few, and else the selected candidate's
    other_pairs: list[Comparison]
    verdicts: list[str]
    estimate_ruler: Ruler
    difference_ruler: Ruler

    @classmethod
    def of(cls, found: Conclusions) -> Self:
        """Return the standings of a study's candidates."""
        order = ranked(found)
        pairs = ranked_pairs(found)
        beaten_by = {}
        for pair in reversed(pairs):
            if pair.winner is not None and not found.blend:  # a blend can use a weaker candidate
                loser = pair.b if pair.winner == pair.a else pair.a
                beaten_by[loser] = pair.winner
        pairs = pairs[:MOST_PAIRS]
        own = [pair for pair in pairs if pair.a == order[0]]
        leading = pairs if len(pairs) <= FEW_PAIRS else own
        others = pairs[len(leading) :]
        if found.blend and found.blend.comparison:
            leading, others = [found.blend.comparison], pairs
        estimates = [found.candidates[name].estimate for name in order[:MOST_CANDIDATES]]
        estimates += [found.estimate, found.baseline.estimate if found.baseline else None]
        estimates += [found.blend.single] if found.blend else []
        return cls(
            order,
            order[:MOST_CANDIDATES],
            beaten_by,
            leading,
            others,
            verdicts(found)[:CLOSEST_RIVALS],
            Ruler.around(found.estimate.value or 0, ((e.low, e.value, e.high) for e in estimates if e)),
            Ruler.around_zero(leading + others),
        )


def ranked(found: Conclusions) -> list[str]:
    """Return the delivered candidates by their weight, and then the others from the best down."""

    def rank(name: str) -> tuple[float, bool, float]:
        estimate = found.candidates[name].estimate
        value = estimate.value if estimate else None
        score = value or 0
        loss = -score if found.greater_is_better else score
        return -found.selected.weights.get(name, 0), value is None, loss

    return sorted(found.candidates, key=rank)


def ranked_pairs(found: Conclusions) -> list[Comparison]:
    """Return every pair in the order of `ranked`. In each pair, the higher ranked comes first."""
    place = {name: rank for rank, name in enumerate(ranked(found))}
    pairs = [pair if place[pair.a] < place[pair.b] else pair.turned() for pair in found.comparisons]
    return sorted(pairs, key=lambda pair: (place[pair.a], place[pair.b]))
