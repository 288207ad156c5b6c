"""Count, over the chunks of a file, the rows that hold what a model's training never saw."""

from collections import Counter
from collections.abc import Hashable, Iterator
from difflib import get_close_matches
from types import NoneType

import pandas as pd

from mlsel_plugin.data.text import count, shorten
from mlsel_plugin.models.columns import Column
from mlsel_plugin.models.inputs import InputDescription

MOST_COMPARED = 20  # of a chunk's new categories, with those of training


class Novelties:
    """New categories, gaps in a column that had none, and columns that are wholly empty."""

    def __init__(self, inputs: InputDescription) -> None:
        self.inputs = inputs
        self.rows = 0
        self.gaps: Counter[Hashable] = Counter()
        self.unseen: Counter[Hashable] = Counter()
        self.examples: dict[Hashable, tuple[str, str | None]] = {}  # a new category, and its likely match

    def add(self, features: pd.DataFrame) -> None:
        """Count the next rows, which have training's columns and types."""
        self.rows += len(features)
        self.gaps.update(features.isna().sum().to_dict())
        unseen = self.inputs.unseen(features) if self.inputs.columns else {}
        for column in self.inputs.columns:
            if column.name in unseen:
                values = features[column.name]
                self._add_unseen(column, values[values.isin(unseen[column.name])])

    def sentences(self) -> Iterator[str]:
        """Yield one sentence for each finding."""
        for name, rows in self.unseen.items():
            example, match = self.examples[name]
            hint = f' Did you mean "{match}"?' if match else ""
            yield f'In {self._share(rows)}, "{name}" holds what training never saw, as "{example}".{hint}'
        columns = {column.name: column for column in self.inputs.columns}
        for name, gaps in self.gaps.items():
            column = columns.get(name)  # of a matrix, or of another tool's model, nothing is known
            had_gaps = column is not None and column.had_gaps
            had_values = column is not None and column.value_type is not NoneType
            if gaps == self.rows > 1 and (had_values or not had_gaps):
                yield f'In all {self.rows:,} rows, "{name}" is empty.'
            elif gaps and had_values and not had_gaps:
                yield f'In {self._share(gaps)}, "{name}" is empty, as it never was in training.'

    def _add_unseen(self, column: Column, values: pd.Series) -> None:
        self.unseen[column.name] += len(values)
        commonest = values.astype(object).map(str).value_counts().index[:MOST_COMPARED]
        self.examples.setdefault(column.name, (shorten(commonest[0], 60), None))
        if self.examples[column.name][1] is not None:
            return
        known = {label.casefold(): label for label in _labels(column) if label not in commonest}
        for value in commonest:
            for match in get_close_matches(value.casefold(), known, 1, cutoff=0.75):
                self.examples[column.name] = shorten(value, 60), shorten(known[match], 60)
                return

    def _share(self, rows: int) -> str:
        return f"{rows:,} of {count(self.rows, 'row')}"


def _labels(column: Column) -> list[str]:
    """Return the words that a column held in training. One number is no misspelling of another."""
    labels = getattr(getattr(column, "inner", column), "labels", ())
    return [label for label in labels if isinstance(label, str) and any(map(str.isalpha, label))]
