"""Draw and count splits that respect classes, groups and time."""

import copy
import math
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.seeding import seeded_numpy
from mlsel_plugin.data.splitting.schemes import Pair, Scheme, Splitter, is_built_in
from mlsel_plugin.data.splitting.splits import FINAL, Folding, Split
from mlsel_plugin.errors import MlselError, one_line

EMPTY_SIDE = "A split has no rows on one side. Use fewer folds, or another splitter."
BOTH_SIDES = "The splitter puts a row on both sides of a split. Use one that keeps them apart."


@dataclass(frozen=True)
class Divider:
    """Divides rows by a scheme: a number of folds, "loo", a fraction, a splitter or a list of splits.

    A *unit* is what must stay on one side of a split: the rows of one time, of one group, or else one row
    and its copies. With both groups and time, rows are divided by time, and then cleared of shared groups.
    """

    data: Dataset
    seed: int
    gap: int = 0
    horizon: int | None = None  # the number of times that every split holds out

    def splits(
        self, scheme: Scheme, parent: Split | None = None, repeats: int = 1
    ) -> Generator[Split, None, None]:
        """Yield the checked splits of the parent's training rows, or of all rows."""
        pool = self._pool(parent)
        self._check_scheme(scheme, repeats)
        with self._calling_splitter(pool):
            if self._leaves_one_unit_out(scheme):
                yield from self._leave_one_out(pool, parent)
            else:
                for train, held in self._draw(scheme, pool, repeats):
                    yield self._checked(pool[train], pool[held], parent)

    def count(self, scheme: Scheme, parent: Split | None, repeats: int, limit: int) -> int:
        """Return the number of splits. A splitter that cannot tell is run, but only to just past `limit`."""
        pool = self._pool(parent)
        self._check_scheme(scheme, repeats)
        if isinstance(scheme, float):
            return 1
        if isinstance(scheme, list):
            return len(scheme)
        if isinstance(scheme, int | str):
            units = int(self._units(pool).max()) + 1
            return units if isinstance(scheme, str) else min(scheme, units) * repeats
        with self._calling_splitter(pool):
            with suppress(Exception):  # a splitter needs only `split`
                return int(copy.deepcopy(scheme).get_n_splits(*self._splitter_arguments(pool)))
            return sum(1 for _ in islice(self._draw(scheme, pool, repeats), limit + 1))

    def cut(self, pool: Rows, fraction: float) -> Pair:
        """Return one split, as positions in `pool`, that holds out the horizon or about this fraction."""
        data = self.data
        units = self._units(pool)
        sizes = np.bincount(units)
        if len(sizes) < 1 + self.gap + (self.horizon or 1):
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
        rows_held = sizes[order].cumsum()[: len(sizes) - 1 - self.gap]
        taken = self.horizon or 1 + int(np.abs(rows_held - fraction * len(pool)).argmin())
        train, held = order[taken + self.gap :], order[:taken]
        pair = np.flatnonzero(np.isin(units, train)), np.flatnonzero(np.isin(units, held))
        return next(self._with_new_groups([pair], pool, fraction))

    @property
    def _unit_name(self) -> str:
        if self.data.time is not None:
            return "times"
        if self.data.groups is not None:
            return "groups"
        return "rows" if self.data.copies is None else "distinct rows"

    def _units(self, pool: Rows) -> Rows:
        """Return the number of each row's unit, counted from 0."""
        labels = self.data.time if self.data.time is not None else self.data.clusters
        return np.arange(len(pool)) if labels is None else np.unique(labels[pool], return_inverse=True)[1]

    def _pool(self, parent: Split | None) -> Rows:
        return np.arange(len(self.data)) if parent is None else parent.train

    def _groups(self, pool: Rows) -> Rows | None:
        return None if self.data.groups is None else self.data.groups[pool]

    def _splitter_arguments(self, pool: Rows) -> tuple[object, object, Rows | None]:
        return self.data.features(pool), self.data.y[pool], self._groups(pool)

    @contextmanager
    def _calling_splitter(self, pool: Rows) -> Iterator[None]:
        """Seed a splitter, hide its warnings, and turn its errors into a refusal."""
        try:
            with warnings.catch_warnings(action="ignore"), seeded_numpy(self.seed):
                yield
        except MlselError:
            raise
        except (ValueError, TypeError, IndexError) as error:
            rows = "rows" if len(pool) == len(self.data) else "training rows of an outer split"
            raise MlselError(
                f"{len(pool):,} {rows} cannot be split in this way ({one_line(error)}). "
                "Use fewer folds, or another splitter."
            ) from None

    def _check_scheme(self, scheme: Scheme, repeats: int) -> None:
        data = self.data
        if repeats > 1 and (data.time is not None or not isinstance(scheme, int)):
            raise MlselError("Only shuffled folds can be repeated. Set repeats to 1.")
        if self.gap and not is_built_in(scheme):
            raise MlselError(
                "A splitter of your own sets its own gap. Remove protocol.gap, or give a number."
            )
        if self.horizon and not is_built_in(scheme):
            raise MlselError(
                "A splitter of your own sets its own horizon. Remove protocol.horizon, or give a number."
            )
        if isinstance(scheme, list) and data.dropped:
            raise MlselError("Listed splits name rows that drop_missing_target moves. Drop those rows first.")
        if isinstance(scheme, str) and data.time is not None:
            raise MlselError("Leave-one-out would train on the future. With time, give a number of folds.")

    def _leaves_one_unit_out(self, scheme: Scheme) -> bool:
        if isinstance(scheme, str):
            return True
        if self.data.time is not None or self.data.copies is not None:
            return False
        return type(scheme) is (LeaveOneOut if self.data.groups is None else LeaveOneGroupOut)

    def _leave_one_out(self, pool: Rows, parent: Split | None) -> Iterator[Split]:
        """Yield a split for each unit. Listing each split's training rows would take quadratic time."""
        units = self._units(pool)
        if not units.max():
            raise MlselError(EMPTY_SIDE)
        if self.data.clusters is None and len(np.unique(pool)) < len(pool):
            raise MlselError(BOTH_SIDES)  # the outer split trains on a row twice, as a bootstrap does
        by_unit = pool[np.argsort(units, kind="stable")].astype(np.int32)
        for held in np.split(by_unit, np.bincount(units).cumsum()[:-1]):
            yield Split(held, None, len(self.data), parent)

    def _draw(self, scheme: Scheme, pool: Rows, repeats: int) -> Iterator[Pair]:
        """Yield training and held-out rows as positions in `pool`, or as masks."""
        if isinstance(scheme, list):
            yield from ((np.asarray(train), np.asarray(held)) for train, held in scheme)
        elif isinstance(scheme, float):
            yield self.cut(pool, scheme)
        elif isinstance(scheme, int):
            yield from self._folds(scheme, pool, repeats)
        else:
            splitter: Splitter = copy.deepcopy(scheme)
            yield from splitter.split(*self._splitter_arguments(pool))

    def _folds(self, folds: int, pool: Rows, repeats: int) -> Iterator[Pair]:
        units = self._units(pool)
        available = units.max() + 1
        needed = folds if self.data.time is None else folds + 1  # the first time is never held out
        if needed > available:
            raise MlselError(
                f"{available:,} {self._unit_name} are too few for {folds} folds. Use fewer folds."
            )
        if self.data.time is not None:
            yield from self._with_new_groups(self._periods(folds, units), pool, 1 / folds)
            return
        random = np.random.RandomState(self.seed)
        for _ in range(repeats):
            if self.data.copies is None:
                yield from self._shuffled(folds, pool, random)
            else:
                distinct = pool[np.unique(units, return_index=True)[1]]
                for train, held in self._shuffled(folds, distinct, random):
                    yield np.flatnonzero(np.isin(units, train)), np.flatnonzero(np.isin(units, held))

    def _shuffled(self, folds: int, pool: Rows, random: np.random.RandomState) -> list[Pair]:
        """Return folds of whole groups, stratified if the classes allow it."""
        groups = self._groups(pool)
        plain, stratified = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
        if self.data.codes is not None:
            classes = self.data.codes[pool]
            if self.data.clusters is None or np.bincount(classes).max() >= folds:
                splitter = stratified(folds, shuffle=True, random_state=random)
                drawn = list(splitter.split(pool, classes, groups))
                if all(len(held) for _, held in drawn):
                    return drawn
        return list(plain(folds, shuffle=True, random_state=random).split(pool, None, groups))

    def _periods(self, folds: int, times: Rows) -> Iterator[Pair]:
        """Yield the past and the period that follows it, for each fold."""
        available = times.max() + 1
        if self.horizon and folds * self.horizon + self.gap >= available:
            raise MlselError(
                f"{available:,} times are too few for {folds} folds with a horizon of {self.horizon:,}. Use "
                "fewer folds, or a shorter horizon."
            )
        splitter = TimeSeriesSplit(folds, test_size=self.horizon, gap=self.gap)
        for past, future in splitter.split(np.arange(available)):
            in_period = (times >= future[0]) & (times <= future[-1])
            yield np.flatnonzero(times <= past[-1]), np.flatnonzero(in_period)

    def _with_new_groups(self, pairs: Iterable[Pair], pool: Rows, share: float) -> Iterator[Pair]:
        """Take rows out of splits by time, until each holds out only groups that it does not train on.

        Of the groups on both sides, `share` lose their past, and the others their held-out rows. The groups
        take turns at being held out.
        """
        groups = self._groups(pool)
        if groups is None or self.data.time is None:
            yield from pairs
            return
        queue = np.random.RandomState(self.seed).permutation(np.unique(groups))
        for past, future in pairs:
            shared = queue[np.isin(queue, groups[past]) & np.isin(queue, groups[future])]
            wanted = math.ceil(round(share * len(shared), 6))
            number = min(wanted, len(np.unique(groups[past])) - 1)  # one is left to train on
            tested, trained = shared[:number], shared[number:]
            held = future[~np.isin(groups[future], trained)]
            if not len(held):
                raise MlselError(
                    f'A split has only one group of "{self.data.names["groups"]}", so it cannot test a new '
                    "one. Use fewer folds, or declare time without groups."
                )
            yield past[~np.isin(groups[past], tested)], held
            queue = np.concatenate([queue[~np.isin(queue, tested)], tested])

    def _checked(self, train: Rows, held: Rows, parent: Split | None) -> Split:
        """Return the split. Refuse one that would let held-out rows, their group or their future in."""
        data = self.data
        if not (len(train) and len(held)):
            raise MlselError(EMPTY_SIDE)
        if np.isin(held, train, kind="table").any():
            raise MlselError(BOTH_SIDES)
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


def windowed(folding: Folding, time: Rows, window: int) -> Folding:
    """Return the same splits, each training on only its last `window` distinct times.

    The inner splits were drawn from the whole past of their outer split. So the fits that choose θ, the one
    that is tested and the one that is delivered all train on a window of the same length.
    """

    def cut(split: Split, parent: Split | None = None) -> Split:
        train = split.train
        first = np.unique(time[train])[-window:][0]
        return Split(split.held, train[time[train] >= first], split.size, parent)

    outer = [cut(split) for split in folding.outer]
    inner = {
        fold: [cut(split, outer[fold] if isinstance(fold, int) else None) for split in splits]
        for fold, splits in folding.inner.items()
    }
    final = cut(folding.at(FINAL, None)) if FINAL in inner else None
    return replace(folding, outer=outer, inner=inner, final=final)
