"""Find the columns that may tie rows together: groups, times and row numbers.

A suspicion is only a reason to measure, which shuffling.py does. So it may be raised on slight signs.
"""

import json
import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from mlsel_plugin.data.dataset import ROW_ORDER, Dataset, Rows
from mlsel_plugin.data.files.dates import parse_dates, possible_formats
from mlsel_plugin.models.preprocessing import kind_of

Kind = Literal["groups", "time", "row_number"]

GROUP_WORDS = {
    "id", "account", "batch", "client", "customer", "device", "hospital", "household", "participant",
    "patient", "person", "school", "session", "site", "speaker", "store", "student", "subject", "user",
    "airline", "animal", "clinic", "firm", "laboratory", "operator", "rater", "worker",
}  # fmt: skip
# Alone, these name the units of an experiment. They are too common to count as a sign of groups.
UNIT_WORDS = {"block", "center", "centre", "lab", "lot", "plate", "plot", "run"}
FACTOR_WORDS = {"category", "class", "color", "colour", "dose", "grade", "region", "treatment", "type"}
NAME_ENDINGS = {"no", "nr", "num", "number", "code", "name", "key"}  # patient_no is named as patient is
ID_WORDS = {"id", "uuid", "guid", "key", "index", "idx", "row", "rownames", "unnamed", "serial"}
TIME_WORDS = {
    "date", "datetime", "timestamp", "time", "year", "yr", "season", "quarter", "month", "week", "day",
    "period", "trend", "t",
}  # fmt: skip
CYCLE_WORDS = {"age", "hour", "hr", "minute", "mnth", "weekday", "days", "weeks", "months", "years"}
ORIGIN_WORDS = {"birth", "birthdate", "birthday", "born", "dob", "built", "blt", "remod", "renovated"}
# Years, and dates written as 202401, as 20240131, or in seconds or milliseconds since 1970.
CALENDAR_RANGES = [(1800, 2100), (180001, 210012), (18000101, 21001231), (1e8, 4e9), (1e11, 4e12)]
FEWEST_GROUPS, SEVERAL_GROUPS, MANY_GROUPS = 5, 10, 20
FEWEST_TIMES = 5
SLOW, ONE_WAY = 0.25, 0.9  # the shares of steps in which a slow column changes, and a sorted one goes one way
LEAST_LIKENESS = 0.5  # the correlation of neighbouring targets in a series
MOST_GROUP_SUSPECTS, MOST_COLUMNS, SURVEYED_ROWS, RUN = 3, 100, 12_000, 30


@dataclass(frozen=True, eq=False)
class Suspect:
    """A column that may tie rows together."""

    kind: Kind
    position: int  # among the survey's columns, or -1 for the order of the rows
    name: str
    argument: str  # how to give the column to `mlsel.run`
    ranks: Rows  # of its values in the survey's rows, from 0; gaps are -1
    is_amount: bool = False  # its values may be groups, but may also mean something for new rows


class Survey:
    """A bounded number of a table's columns, with a sample of their rows."""

    def __init__(self, data: Dataset, unused: pd.DataFrame | None) -> None:
        self.data = data
        self.rows = runs(len(data), SURVEYED_ROWS)
        features, others = _promising(data.frame, MOST_COLUMNS), _other_columns(data, unused)
        self.columns = [*features, *others.values()]
        self.arguments = [*(_argument(column.name, data) for column in features), *others]
        self.sample = [column.iloc[self.rows] for column in self.columns]
        self.ranks = [ranks_of(column) for column in self.sample]
        self.row_numbers = [k for k, column in enumerate(features) if _is_row_number(column)]
        self.features = range(len(features))
        y = data.y if data.codes is None else data.codes
        self.target = y[self.rows].reshape(len(self.rows), -1)[:, 0].astype(float)

    def suspects(self) -> list[Suspect]:
        """Return the likeliest few groups, the likeliest time, and a feature that numbers the rows."""
        found: list[Suspect] = []
        if self.data.groups is None:
            times = {k: _times(column) for k, column in enumerate(self.sample)}
            found += self._groups([k for k, values in times.items() if values is None])
            found += self._likeliest_time({k: values for k, values in times.items() if values is not None})
        numbers = [k for k in self.row_numbers if all(k != each.position for each in found)]
        return found + [self._suspect("row_number", k, self.ranks[k]) for k in numbers[:1]]

    def row_order(self, suspects: list[Suspect]) -> Suspect | None:
        """Return the order of the rows as a time, if neighbours have like targets and no sorting says why."""
        for each in suspects:
            is_layout = each.kind == "groups" and not each.is_amount and _stand_together(each.ranks)
            if each.kind == "time" or is_layout:
                return None
        steps = [np.diff(ranks) for ranks in self.ranks]
        # A table may be laid out by its slow columns, so only the steps between their changes count.
        is_within = np.ones(len(self.rows) - 1, dtype=bool)
        for own in steps:
            if np.count_nonzero(own) < SLOW * len(own):
                is_within &= own == 0
        target = stats.rankdata(self.target if self.data.codes is None else pd.factorize(self.target)[0])
        if _goes_one_way(np.diff(target)[is_within]) or _likeness(target, is_within) < LEAST_LIKENESS:
            return None
        for column, own in zip(self.sample, steps, strict=True):
            may_count_time = is_label(column) or TIME_WORDS.intersection(_words(column.name)) or is_id(column)
            if _goes_one_way(own[is_within]) and not may_count_time:
                return None
        return Suspect("time", -1, ROW_ORDER, quoted(ROW_ORDER), np.arange(len(self.rows)))

    def _suspect(self, kind: Kind, position: int, ranks: Rows) -> Suspect:
        return Suspect(kind, position, str(self.columns[position].name), self.arguments[position], ranks)

    def _groups(self, positions: list[int]) -> list[Suspect]:
        share = len(self.rows) / len(self.data)
        first_ranks = np.array([ranks[:2000] for ranks in self.ranks])
        found = []
        for k in positions:
            column, ranks = self.sample[k], self.ranks[k]
            if not _may_be_groups(column, ranks, self.target, share):
                continue
            signs = _signs_of_groups(column, ranks, _settled_columns(first_ranks, k), self.target)
            is_named = _is_named_like_a_group(column)
            is_amount = _is_whole(column) and not is_named and signs < 3
            needed = 2 if is_amount and ranks.max() + 1 < MANY_GROUPS else 1
            if signs >= needed or _counts_up(column):
                likelihood = is_named, signs, explained_share(ranks, self.target)
                found.append((likelihood, replace(self._suspect("groups", k, ranks), is_amount=is_amount)))
        found.sort(key=lambda pair: pair[0], reverse=True)
        return [suspect for _, suspect in found[:MOST_GROUP_SUSPECTS]]

    def _likeliest_time(self, times: dict[int, pd.Series]) -> list[Suspect]:
        """Prefer a time by which the table is sorted, and then the finest."""
        suspects = [self._suspect("time", k, ranks_of(values)) for k, values in times.items()]
        return sorted(suspects, key=lambda time: (_is_sorted(time.ranks), time.ranks.max()), reverse=True)[:1]


def runs(size: int, most: int) -> Rows:
    """Return all positions up to `size` or, if they are too many, evenly spread runs of them."""
    if size <= most:
        return np.arange(size)
    starts = np.linspace(0, size - RUN, most // RUN).astype(int)
    positions: Rows = np.add.outer(starts, np.arange(RUN)).ravel()
    return positions


def _promising(frame: pd.DataFrame, most: int) -> list[pd.Series]:
    """Return the columns to survey. Of too many, take those with a telling name, then labels and dates."""
    names, kinds = frame.columns, [dtype.kind for dtype in frame.dtypes]
    spread = np.random.RandomState(0).permutation(len(names))
    order = sorted(spread, key=lambda k: (not _is_telling(names[k]), kinds[k] in "biuf", kinds[k] == "f"))
    columns = (frame.iloc[:, k] for k in sorted(order[:most]))
    return [column for column in columns if is_hashable(column)]


def _other_columns(data: Dataset, unused: pd.DataFrame | None) -> dict[str, pd.Series]:
    """Return the columns that are no features, by how to give each to `mlsel.run`."""
    columns = {}
    if unused is not None and not unused.empty:
        for column in _promising(unused, MOST_COLUMNS // 5):
            kept = column.reset_index(drop=True).drop(index=list(data.dropped)) if data.dropped else column
            columns[_argument(column.name, data)] = kept
    index = data.frame.index
    if index.nlevels > 1:
        for level, name in enumerate(index.names):
            values = index.get_level_values(level)
            columns[f"X.index.get_level_values({level})"] = pd.Series(values, name=name or "index")
    elif not isinstance(index, pd.RangeIndex):
        columns["X.index"] = pd.Series(index, name=index.name or "index")
    if data.ids is not None:
        ids = pd.Series(data.ids, name=data.names["id"])
        columns[_argument(ids.name, data)] = ids
    return {argument: column for argument, column in columns.items() if is_hashable(column)}


def _argument(name: Hashable, data: Dataset) -> str:
    if isinstance(name, str):
        return quoted(name)
    return f"X[{name!r}]" if hasattr(data.X, "columns") else f"X[:, {name}]"


def quoted(name: str) -> str:
    """Return a column's name in quotes and on one line, as Python and YAML both read it."""
    return json.dumps(name, ensure_ascii=not name.isprintable())


def is_label(column: pd.Series) -> bool:
    """Say whether a column holds labels or text, as opposed to numbers or dates."""
    return kind_of(column) in ("category", "text")


def is_hashable(column: pd.Series) -> bool:
    """Say, by a sample, whether a column's values can be compared, as lists and dicts cannot."""
    if column.dtype.kind != "O":
        return True
    sample = column.iloc[runs(len(column), 1500)].to_numpy()
    return all(issubclass(kind, Hashable) for kind in set(map(type, sample)))


def ranks_of(column: pd.Series) -> Rows:
    """Number a column's values from 0: numbers and dates in their order, and labels as they come."""
    ranks: Rows = pd.factorize(column, sort=column.dtype.kind != "O")[0]
    return ranks


def explained_share(codes: Rows, target: NDArray[np.float64]) -> float:
    """Return the share of the target's variance that the mean of each value explains, beyond chance."""
    sizes = np.bincount(codes + 1)
    means = np.bincount(codes + 1, target) / sizes.clip(min=1)
    freedom = len(codes) - np.count_nonzero(sizes)
    if not freedom or not target.var():
        return 0.0
    return float(1 - ((target - means[codes + 1]) ** 2).sum() / freedom / target.var(ddof=1))


def is_id(column: pd.Series) -> bool:
    """Say whether a column looks like an id or a row number: every row has a value of its own."""
    first = column.head(1000)
    if len(first) < 20 or not is_hashable(first) or not first.is_unique:
        return False
    if _is_whole(first):
        counts_rows = float(column.max()) - float(column.min()) < 1.1 * len(column)
        if not (counts_rows or ID_WORDS.intersection(_words(column.name))):
            return False
    elif kind_of(first) != "category":
        return False
    return column.is_unique and not column.hasnans


def _is_row_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and is_id(column)


def _is_telling(name: Hashable) -> bool:
    return any(word in known for word in _words(name) for known in (GROUP_WORDS, TIME_WORDS, ID_WORDS))


def _words(name: Hashable) -> list[str]:
    """Return the words of a name such as customer_id or customerID, in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]


def _is_whole(column: pd.Series) -> bool:
    """Say whether a column holds only whole numbers and gaps."""
    if column.dtype.kind != "f":
        return bool(column.dtype.kind in "iu")
    values = column.to_numpy(dtype=float, na_value=np.nan)
    return bool(((values == values.round()) | np.isnan(values)).all())


def _times(column: pd.Series) -> pd.Series | None:
    """Return the column as numbers or dates, if it seems to say when each row came about."""
    if ORIGIN_WORDS.intersection(_words(column.name)):
        return None
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        times = column
    elif column.dtype.kind in "iuf":
        times = column if _counts_time(column) else None
    else:
        times = _dates_in_text(column)
    if times is None or times.count() < 0.9 * len(times) or times.nunique() < FEWEST_TIMES:
        return None
    return times


def _counts_time(column: pd.Series) -> bool:
    """Say whether numbers are times. A name alone is not enough: a "time" is as often a duration."""
    words, values = _words(column.name), column.dropna()
    if values.empty:
        return False
    low, high = float(values.min()), float(values.max())
    if not TIME_WORDS.intersection(words):
        has_months = low >= 19000101 and high <= 21001231 and (values // 100 % 100).between(1, 12).all()
        return bool(has_months and (values % 100).between(1, 31).all())
    if any(first <= low and high <= last for first, last in CALENDAR_RANGES):
        return True
    if not (TIME_WORDS | NAME_ENDINGS | ID_WORDS).issuperset(words):
        return False
    is_day_of_month = (low, high) == (1, 31)
    return _is_sorted(ranks_of(values)) or (_counts_up(values) and not is_day_of_month)


def _counts_up(column: pd.Series) -> bool:
    """Say whether a column holds many whole numbers that follow one another, as days and codes do."""
    if not _is_whole(column):
        return False
    span = float(column.max()) - float(column.min())
    return bool(column.nunique() >= max(MANY_GROUPS, 0.9 * span))


def _dates_in_text(column: pd.Series) -> pd.Series | None:
    """Read text as dates. Of formats that fit as well, take one that puts the rows in order."""
    text = column.astype(str).where(column.notna())
    first = text.dropna().head(20)
    if first.empty:
        return None
    formats = [each for each in [None, *possible_formats(first.iloc[0])] if parse_dates(first, each).count()]
    readings = [parse_dates(text, each) for each in formats]
    return max(readings, key=lambda dates: (dates.count(), dates.is_monotonic_increasing), default=None)


def _is_sorted(ranks: Rows) -> bool:
    steps = np.diff(ranks[ranks >= 0])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _goes_one_way(steps: NDArray[Any]) -> bool:
    """Say whether nearly all changes are rises, or nearly all are falls."""
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(rises, falls) > ONE_WAY * (rises + falls))


def _likeness(values: NDArray[np.float64], is_within: NDArray[np.bool_]) -> float:
    """Return the correlation of neighbouring values in runs of rows, whose steps `is_within` marks."""
    numbers = np.append(0, np.cumsum(~is_within))
    variance = (1 - explained_share(numbers, values)) * values.var(ddof=1)
    if not is_within.any() or np.isclose(variance, 0):
        return 0.0
    return float(1 - np.square(np.diff(values)[is_within]).mean() / (2 * variance))


def _may_be_groups(column: pd.Series, codes: Rows, target: NDArray[np.float64], share: float) -> bool:
    """Say whether a column holds enough labels or codes, with several rows each."""
    if not (is_label(column) or _is_whole(column)):
        return False
    values, rows = codes.max() + 1, np.count_nonzero(codes >= 0)
    if rows - values < rows * share / 3:  # a sample of the rows has fewer repeats than the table
        return False
    if values < FEWEST_GROUPS:
        return False
    if _is_named_like_a_group(column):
        return True
    if (TIME_WORDS | CYCLE_WORDS).intersection(_words(column.name)):
        return False
    return bool(values >= SEVERAL_GROUPS) or _is_designed(column, codes, target)


def _is_designed(column: pd.Series, codes: Rows, target: NDArray[np.float64]) -> bool:
    """Say whether a few values are numbered and laid out as the units of an experiment, unlike a factor's."""
    words = set(_words(column.name)) - NAME_ENDINGS
    if words & FACTOR_WORDS:
        return False
    values = column.dropna().drop_duplicates()
    if words and words <= UNIT_WORDS:
        is_numbered = True
    elif _is_whole(column):
        has_no_gap = float(values.max()) - float(values.min()) == len(values) - 1
        is_numbered = has_no_gap and _have_own_levels(codes, target)
    else:
        is_numbered = bool(values.astype(str).str.fullmatch(r"[^\W\d]*[ _-]?\d+").all())
    return is_numbered and (_stand_together(codes) or _have_one_size(codes))


def _signs_of_groups(column: pd.Series, codes: Rows, settled: int, target: NDArray[np.float64]) -> int:
    """Count the signs that a column's values name groups. Numbers show none by being many."""
    is_number = _is_whole(column)
    signs = [
        _is_named_like_a_group(column),
        _stand_together(codes),
        _have_one_size(codes),
        settled >= 1,
        _have_own_levels(codes, target) if is_number else codes.max() + 1 >= MANY_GROUPS,
    ]
    return signs.count(True)


def _is_named_like_a_group(column: pd.Series) -> bool:
    """Judge by the last word: `customer_id` names customers, but `customer_visits` counts visits."""
    words = [word for word in _words(column.name) if word not in NAME_ENDINGS]
    return words == ["group"] or (bool(words) and words[-1] in GROUP_WORDS and "per" not in words)


def _stand_together(codes: Rows) -> bool:
    """Say whether the rows of each value follow one another."""
    known = codes[codes >= 0]
    return bool(np.count_nonzero(np.diff(known)) <= 1.1 * known.max())


def _have_one_size(codes: Rows) -> bool:
    """Say whether most values have the same number of rows, as when each subject is measured as often."""
    sizes = np.bincount(codes[codes >= 0])
    return bool(np.bincount(sizes)[2:].max() >= 0.75 * len(sizes))


def _have_own_levels(codes: Rows, target: NDArray[np.float64]) -> bool:
    """Say whether the target jumps from one value to the next, by more than chance explains.

    Along a count or an age the target changes smoothly, so each value's mean lies between its neighbours'.
    """
    ranks, codes = stats.rankdata(target[codes >= 0]), codes[codes >= 0]
    sizes = np.bincount(codes)
    means = np.bincount(codes, ranks) / sizes
    freedom = len(codes) - len(sizes)
    noise = ((ranks - means[codes]) ** 2).sum() / freedom
    jumps = np.diff(means, 2) ** 2
    scaled = jumps / np.convolve(1 / sizes, [1, 4, 1], "valid")  # each is as large as the noise, by chance
    # Neighbouring jumps share their means, so only about half of them count as independent.
    is_significant = scaled.mean() > noise * stats.f.isf(0.001, len(jumps) / 2, freedom)
    return bool(is_significant and jumps.mean() > 0.1 * ranks.var())


def _settled_columns(codes: Rows, position: int) -> int:
    """Count the other columns that agree wherever this one does, though they mostly differ between rows."""
    order = np.argsort(codes[position], kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])[np.diff(codes[position][order]) == 0]
    if len(pairs) < 30:
        return 0
    first, second = pairs[:: 1 + len(pairs) // 200].T
    strangers = np.roll(first, len(first) // 2)
    always = (codes[:, first] == codes[:, second]).all(axis=1)
    by_chance = (codes[:, first] == codes[:, strangers]).mean(axis=1)
    return int((always & (by_chance < 0.6)).sum()) - 1
