"""Draw splits that respect classes, groups and time."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.seeding import seeded_numpy
from mlsel_plugin.splitting.splits import Split

Pair = tuple[Rows, Rows]


@dataclass(frozen=True)
class Divider:
    """Divides rows by a scheme: a number of folds, "loo", a fraction, a splitter or a list of splits."""

    data: Dataset
    seed: int
    gap: int = 0

    def divide(self, scheme: Any, parent: Split | None = None, repeats: int = 1) -> list[Split]:
        pool = np.arange(len(self.data)) if parent is None else parent.train
        with warnings.catch_warnings(action="ignore"), seeded_numpy(self.seed):
            try:
                splits = [
                    self._checked(pool[train], pool[held], parent)
                    for train, held in self._draw(scheme, pool, repeats)
                ]
            except MlselError:
                raise
            except (ValueError, TypeError, IndexError) as error:
                raise MlselError(
                    f"{len(pool):,} rows cannot be split in this way ({one_line(error)}). "
                    "Use fewer folds, or another splitter."
                ) from None
        if not splits:
            raise MlselError("The splitter gave no split. A generator can be used only once.")
        return splits

    def cut(self, pool: Rows, fraction: float) -> Pair:
        """One split, as positions in `pool`, that holds out about this fraction."""
        data = self.data
        units = self._units(pool)
        sizes = np.bincount(units)
        if len(sizes) < 2 + self.gap:
            raise MlselError(f"There are too few {self._unit_name} to hold some out. Give more data.")
        if data.time is not None:
            order = np.arange(len(sizes))[::-1]
        else:
            order = np.random.RandomState(self.seed).permutation(len(sizes))
            if data.codes is not None:
                # Spreading each class evenly along the order makes every prefix stratified.
                classes = pd.Series(data.codes[pool][np.unique(units, return_index=True)[1]][order])
                by_class = classes.groupby(classes)
                place = (by_class.cumcount() + 0.5) / by_class.transform("size")
                order = order[np.argsort(place.to_numpy(), kind="stable")]
        reach = sizes[order].cumsum()[: len(sizes) - 1 - self.gap]
        taken = 1 + int(np.abs(reach - fraction * len(pool)).argmin())
        train, held = order[taken + self.gap :], order[:taken]
        return np.flatnonzero(np.isin(units, train)), np.flatnonzero(np.isin(units, held))

    @property
    def _unit_name(self) -> str:
        return "times" if self.data.time is not None else "rows" if self.data.groups is None else "groups"

    def _units(self, pool: Rows) -> Rows:
        """For each row, the number of what must stay whole: its time, its group or itself."""
        whole = self.data.time if self.data.time is not None else self.data.groups
        return np.arange(len(pool)) if whole is None else np.unique(whole[pool], return_inverse=True)[1]

    def _draw(self, scheme: Any, pool: Rows, repeats: int) -> Iterator[Pair]:
        data = self.data
        groups = None if data.groups is None else data.groups[pool]
        if repeats > 1 and (data.time is not None or not isinstance(scheme, int)):
            raise MlselError("Only shuffled folds can be repeated. Set repeats to 1.")
        if self.gap and not isinstance(scheme, int | float | str):
            raise MlselError(
                "A splitter of your own sets its own gap. Remove protocol.gap, or give a number."
            )
        if isinstance(scheme, list):
            if data.dropped:
                raise MlselError(
                    "Listed splits name rows that drop_missing_target moves. Drop those rows first."
                )
            yield from ((np.asarray(train), np.asarray(held)) for train, held in scheme)
        elif not isinstance(scheme, int | float | str):
            yield from copy.deepcopy(scheme).split(data.features(pool), data.y[pool], groups)
        elif groups is not None and data.time is not None:
            raise MlselError("With both groups and time, give a splitter of your own that respects the two.")
        elif isinstance(scheme, float):
            yield self.cut(pool, scheme)
        elif isinstance(scheme, str):
            if data.time is not None:
                raise MlselError(
                    "Leave-one-out would train on the future. With time, give a number of folds."
                )
            units = self._units(pool)
            yield from ((units != unit, units == unit) for unit in range(units.max() + 1))
        else:
            yield from self._folds(scheme, pool, groups, repeats)

    def _folds(self, folds: int, pool: Rows, groups: Rows | None, repeats: int) -> Iterator[Pair]:
        units = self._units(pool)
        if folds + (self.data.time is not None) > (available := units.max() + 1):
            raise MlselError(
                f"{available:,} {self._unit_name} are too few for {folds} folds. Use fewer folds."
            )
        if self.data.time is not None:
            for past, future in TimeSeriesSplit(folds, gap=self.gap).split(np.arange(available)):
                yield units <= past[-1], (units >= future[0]) & (units <= future[-1])
            return
        classes = None if self.data.codes is None else self.data.codes[pool]
        plain, stratified = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        random = np.random.RandomState(self.seed)
        for _ in range(repeats):
            drawn = []
            if classes is not None and (groups is None or np.bincount(classes).max() >= folds):
                drawn = list(
                    stratified(folds, shuffle=True, random_state=random).split(pool, classes, groups)
                )
            if not drawn or not all(len(held) for _, held in drawn):
                drawn = list(plain(folds, shuffle=True, random_state=random).split(pool, None, groups))
            yield from drawn

    def _checked(self, train: Rows, held: Rows, parent: Split | None) -> Split:
        data = self.data
        if not (len(train) and len(held)):
            raise MlselError("A split has no rows on one side. Use fewer folds, or another splitter.")
        if np.isin(held, train, kind="table").any():
            raise MlselError(
                "The splitter puts a row on both sides of a split. Use one that keeps them apart."
            )
        if data.groups is not None and np.isin(data.groups[held], data.groups[train], kind="table").any():
            raise MlselError(
                f'The splitter cuts a group of "{data.names["groups"]}" in two. Give a number of folds, or a '
                "splitter such as GroupKFold."
            )
        if data.time is not None and data.time[train].max() >= data.time[held].min():
            raise MlselError(
                f'The splitter trains on the future: by "{data.names["time"]}", a training row is not '
                "earlier than a held-out row. Give a number of folds."
            )
        return Split.of(train, held, len(data), parent)
