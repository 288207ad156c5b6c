"""Choose the axes of a chart of trials, so that it draws every one of them.

MLflow's parallel coordinates drop a run that lacks an axis's param, a run with text on an axis of numbers or
the reverse, and a run with the 31st text of an axis. Where θ would meet that, trials get a second param,
`axis.<name>`, which is always one of a few texts.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.search.plan.spaces import Dimension, Range, Space
from mlsel_plugin.tracking.layout.runs import clean_key, clean_params

PREFIX = "axis."
MOST_AXES, MOST_TEXTS, MOST_NUMBERS, BINS = 8, 30, 15, 10
UNUSED, OTHER = "(unused)", "(other)"
# What JavaScript's Number() can read.
_NUMBER = re.compile(r"\s*([+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|Infinity)|0[xXoObB][0-9a-fA-F]+)?\s*")
Params = Mapping[str, str]


@dataclass(frozen=True)
class TextAxis:
    """One hyperparameter as a few texts. With many numbers, `edges` are the upper ends of their bins."""

    texts: list[str]
    edges: list[float]
    digits: int  # numbers are padded to this, since the chart sorts its texts by the alphabet

    @classmethod
    def of(cls, dimensions: Sequence[Dimension]) -> Self:
        """Return the axis of a hyperparameter that has these dimensions in a space's branches."""
        values = [value for dimension in dimensions for value in _values(dimension)]
        numbers = sorted({value for value in values if _is_number(value)})
        ranges = [each for each in dimensions if isinstance(each, Range)]
        edges: list[float] = []
        if ranges or len(numbers) > MOST_NUMBERS:
            is_log = numbers[0] > 0 and any(each.log for each in ranges)
            edges = (np.geomspace if is_log else np.linspace)(numbers[0], numbers[-1], BINS + 1)[1:].tolist()
        texts = list(dict.fromkeys(str(value) for value in values if not _is_number(value)))
        room = MOST_TEXTS - len(edges or numbers) - len((UNUSED, OTHER))
        return cls(texts[:room], edges, len(f"{numbers[-1]:.0f}") if numbers else 0)

    def text(self, value: Any) -> str:
        """Return the text that stands for a value."""
        if not _is_number(value):
            return _as_text(value) if str(value) in self.texts else OTHER
        if not self.edges:
            return f"={self._padded(value, None)}"
        return f"≤{self._padded(self.edges[bisect_left(self.edges[:-1], value)], 3)}"

    def _padded(self, number: float, precision: int | None) -> str:
        width = self.digits + 1 if number < 0 else self.digits
        return np.format_float_positional(number, precision, fractional=False, trim="-", pad_left=width)


class Axes:
    """The axes of one candidate's chart."""

    def __init__(self, space: Space) -> None:
        self.is_function = space.function is not None
        self.examples = [theta for branch in space.branches for theta in _examples(branch)]
        """A few θ that together have every listed value. A space that is a function has none."""
        rows = [clean_params(theta) for theta in self.examples]
        self.as_text = {
            name: TextAxis.of(space.dimensions(name))
            for name in names_in(self.examples)
            if not _is_drawn(clean_key(name), rows)
        }

    def extra_params(self, theta: Mapping[str, Any]) -> dict[str, str]:
        """Return the params that a trial needs for the chart, besides its θ."""
        if self.is_function:  # any choice may turn out to mix numbers with text
            texts = {name: _as_text(value) for name, value in theta.items() if not isinstance(value, float)}
        else:
            texts = {
                name: axis.text(theta[name]) if name in theta else UNUSED
                for name, axis in self.as_text.items()
            }
        return clean_params(texts, PREFIX)

    def choose(self, thetas: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[str]]:
        """Return the params on which all of these trials can be drawn, and the names that get no axis."""
        rows = [clean_params(theta) | self.extra_params(theta) for theta in thetas]
        axes: list[str] = []
        left_out = []
        for name in names_in(thetas):
            spellings = [PREFIX + name] if name in self.as_text else [name, PREFIX + name]
            drawn = [key for key in map(clean_key, spellings) if _is_drawn(key, rows)]
            if drawn and len(axes) < MOST_AXES:
                axes.append(drawn[0])
            else:
                left_out.append(name)
        return axes, left_out


def names_in(thetas: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the name of every hyperparameter in these θ."""
    return list(dict.fromkeys(name for theta in thetas for name in theta))


def _is_drawn(key: str, rows: Sequence[Params]) -> bool:
    """Return whether MLflow keeps all of these runs on an axis of this param."""
    if not all(key in row for row in rows):
        return False
    values = {row[key] for row in rows}
    numbers = {value for value in values if _NUMBER.fullmatch(value)}
    return numbers == values or (not numbers and len(values) <= MOST_TEXTS)


def _examples(branch: Mapping[str, Dimension]) -> list[dict[str, Any]]:
    values = {name: _values(dimension) for name, dimension in branch.items()}
    longest = max(map(len, values.values()), default=1)
    return [{name: own[k % len(own)] for name, own in values.items()} for k in range(longest)]


def _values(dimension: Dimension) -> list[Any]:
    """Return a dimension's values as θ's params have them. Its two ends stand for a range."""
    return [label(value) for value in dimension.values]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _as_text(value: Any) -> str:
    return f"={value}" if _NUMBER.fullmatch(str(value)) else str(value)
