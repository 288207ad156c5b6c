"""Hold the splits that were drawn, as row positions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.fingerprints import digest

FINAL = "final"
Fold = int | str  # an outer split's number, or FINAL
InnerSplitId = tuple[Fold, int]  # a fold, and the number of one of its inner splits


@dataclass(frozen=True, eq=False)
class Split:
    """Training rows and held-out rows. The training rows are stored only if they are not all the others."""

    held: Rows
    listed_train: Rows | None
    size: int  # of the whole table
    parent: "Split | None" = None  # the outer split whose training rows this one divides

    @classmethod
    def of(cls, train: Rows, held: Rows, size: int, parent: "Split | None" = None) -> Self:
        """Return the split of these rows, in its smallest form."""
        compact = cls(held.astype(np.int32), None, size, parent)
        if np.array_equal(compact.train, train):
            return compact
        return cls(compact.held, train.astype(np.int32), size, parent)

    @property
    def pool(self) -> Rows:
        """The rows that this split divides: its parent's training rows, or all rows."""
        return np.arange(self.size, dtype=np.int32) if self.parent is None else self.parent.train

    @property
    def train(self) -> Rows:
        """The training rows. Listing them takes time in proportion to the whole table."""
        if self.listed_train is not None:
            return self.listed_train
        kept = np.ones(self.size, dtype=bool)
        kept[self.held] = False
        pool = self.pool
        rest: Rows = pool[kept[pool]]
        return rest

    @property
    def n_train(self) -> int:
        """The number of training rows."""
        if self.listed_train is not None:
            return len(self.listed_train)
        return (self.size if self.parent is None else self.parent.n_train) - len(self.held)


@dataclass(frozen=True, eq=False)
class Folding:
    """Every split of a study: the outer splits, and the inner splits of each search."""

    outer: list[Split]
    inner: dict[Fold, list[Split]]
    inner_repeats: int = 1
    final: Split | None = None  # the rows of the last fit, under a window; a record does not keep them

    @property
    def folds(self) -> list[Fold]:
        """The folds that have a search: each outer split's number, then FINAL if there is a final search."""
        return list(self.inner)

    @property
    def delivering(self) -> Fold:
        """The fold whose model is delivered."""
        return self.folds[-1]

    @property
    def assessed(self) -> list[tuple[Fold, int | None]]:
        """The places of the splits that give the estimate, as arguments for `at`."""
        if self.outer:
            return [(fold, None) for fold in range(len(self.outer))]
        return [(FINAL, split) for split in range(len(self.inner[FINAL]))]

    @property
    def assessed_splits(self) -> list[Split]:
        """The splits that give the estimate: the outer ones or, with no test rows, the final search's."""
        return self.outer or self.inner[FINAL]

    def at(self, fold: Fold, split: int | None) -> Split:
        """Return an inner split of a fold or, for None, the fold's own split. FINAL holds out no rows."""
        if split is not None:
            return self.inner[fold][split]
        if isinstance(fold, int):
            return self.outer[fold]
        return self.final or Split(np.empty(0, dtype=np.int32), None, self.inner[fold][0].size)

    def within(self, fold: int, rows: Rows) -> Self:
        """Return the splits with one outer fold, and its inner splits, training on only these rows."""

        def smaller(split: Split) -> Split:
            return Split(split.held, split.train[np.isin(split.train, rows)], split.size)

        outer = list(self.outer)
        outer[fold] = smaller(outer[fold])
        return replace(self, outer=outer, inner=self.inner | {fold: list(map(smaller, self.inner[fold]))})

    def __iter__(self) -> Iterator[tuple[Fold, int | None, Split]]:
        for fold, inner in self.inner.items():
            if isinstance(fold, int):
                yield fold, None, self.outer[fold]
            for number, split in enumerate(inner):
                yield fold, number, split

    def digests(self) -> dict[str, str]:
        """Return digests that tell whether two studies have the same splits."""
        return {
            "splits": _digest([split for _, _, split in self]),
            "assessed_splits": _digest(self.assessed_splits),
        }


def _digest(splits: list[Split]) -> str:
    none = np.empty(0, dtype=np.int32)
    return digest(
        rows for s in splits for rows in (s.held, none if s.listed_train is None else s.listed_train)
    )


def held_group(data: Dataset, split: Split) -> str | None:
    """Return the label of the group that the split holds out, if it holds out just one."""
    if data.groups is None or data.group_labels is None or not len(split.held):
        return None
    groups = data.groups[split.held]
    return str(data.group_labels[groups[0]]) if (groups == groups[0]).all() else None
