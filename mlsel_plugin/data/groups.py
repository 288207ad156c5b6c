"""Find the columns whose values seem to name groups of rows, such as patients or customers."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from mlsel_plugin.models.preprocessing import kind_of

GROUP_WORDS = {
    "id", "account", "batch", "client", "customer", "device", "hospital", "household", "participant",
    "patient", "person", "school", "session", "site", "speaker", "store", "student", "subject", "user",
}  # fmt: skip
NAME_ENDINGS = {"no", "nr", "num", "number", "code", "name", "key"}  # patient_no is named as patient is
FEWEST_GROUPS = 5
MANY_GROUPS = 20


def likely_groups(columns: list[pd.Series], target: NDArray[np.float64] | None = None) -> Iterator[pd.Series]:
    """Yield the columns whose values show signs of naming groups.

    Two signs are needed. One is enough if the name also speaks of a group, but a name alone never is.
    """
    shortest = min(2000, *map(len, columns)) if columns else 0
    top = np.array([pd.factorize(column.head(shortest))[0] for column in columns])
    for position, column in enumerate(columns):
        is_label = kind_of(column) == "category"
        if not (is_label or is_whole(column)):
            continue
        values, is_named = column.nunique(), _is_named_like_a_group(column)
        if not (FEWEST_GROUPS if is_named else MANY_GROUPS) <= values <= column.count() / 1.5:
            continue
        if not is_label and 1800 <= column.min() <= column.max() <= 2100 and not is_named:
            continue  # years
        codes = pd.factorize(column, sort=not is_label)[0]
        settled = _settled_columns(top, position)
        signs = [
            is_label and values >= max(MANY_GROUPS, len(column) / 25),
            _stand_together(codes),
            _have_one_size(codes),
            settled >= 1,
            settled >= 3,
            target is not None and _have_own_levels(codes, target),
        ]
        if sum(signs) + is_named >= 2:
            yield column


def name_words(column: pd.Series) -> list[str]:
    """Return the words of a name such as customer_id or customerID, in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(column.name))]


def is_whole(column: pd.Series) -> bool:
    """Say whether a column holds only whole numbers and gaps."""
    if column.dtype.kind != "f":
        return bool(column.dtype.kind in "iu")
    values = column.to_numpy(dtype=float, na_value=np.nan)
    return bool(((values == values.round()) | np.isnan(values)).all())


def _is_named_like_a_group(column: pd.Series) -> bool:
    """Judge by the last word: `customer_id` names customers, but `customer_visits` counts visits."""
    words = [word for word in name_words(column) if word not in NAME_ENDINGS]
    return words == ["group"] or (bool(words) and words[-1] in GROUP_WORDS and "per" not in words)


def _stand_together(codes: NDArray[np.intp]) -> bool:
    """Say whether the rows of each value follow one another."""
    known = codes[codes >= 0]
    return bool(np.count_nonzero(np.diff(known)) <= 1.1 * known.max())


def _have_one_size(codes: NDArray[np.intp]) -> bool:
    """Say whether most values have the same number of rows, as when each subject is measured as often."""
    sizes = np.bincount(codes[codes >= 0])
    return bool(np.bincount(sizes)[2:].max() >= 0.75 * len(sizes))


def _have_own_levels(codes: NDArray[np.intp], target: NDArray[np.float64]) -> bool:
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


def _settled_columns(codes: NDArray[np.intp], position: int) -> int:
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
