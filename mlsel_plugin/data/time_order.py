"""Find the column by which a table is in time order."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.files.dates import parse_dates
from mlsel_plugin.data.groups import name_words

# A column of numbers is a time if its whole name is one of these. "years_employed" is none.
TIME_NAMES = {"date", "datetime", "timestamp", "time", "year", "quarter", "month", "week", "day", "period"}
FEWEST_TIMES, FEWEST_STEPS = 5, 20
FIRST_CELLS = 20


def ignored_order(columns: Iterable[pd.Series], splits: Sequence[tuple[Rows, Rows]]) -> pd.Series | None:
    """Return a column of times that sorts the table, if a split trains on rows that it puts later."""
    for column in columns:
        if (ranks := _ranks_if_sorted(column)) is None:
            continue
        for split in splits:
            train, held = (ranks[rows[rows < len(ranks)]] for rows in split)
            if len(train) and len(held) and train.max() > held.min():
                return column
    return None


def _ranks_if_sorted(column: pd.Series) -> Rows | None:
    """Return the rank of each row's time, or None unless these are times that rise or fall.

    Dates may also start again now and then, as in a table that is sorted by shop and then by day.
    """
    if (times := _times(column)) is None or times.count() < 0.9 * len(times):
        return None
    ranks: Rows = pd.factorize(times.ffill().bfill(), sort=True)[0]
    if np.ptp(ranks) + 1 < FEWEST_TIMES:
        return None
    steps = np.diff(ranks)
    against = min((steps > 0).sum(), (steps < 0).sum())
    may_restart = column.dtype.kind not in "iuf" and np.count_nonzero(steps) >= FEWEST_STEPS
    return ranks if against <= (np.count_nonzero(steps) // FEWEST_TIMES if may_restart else 0) else None


def _times(column: pd.Series) -> pd.Series | None:
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return column
    if column.dtype.kind in "iuf":
        return column if "".join(name_words(column)) in TIME_NAMES else None
    first = column.dropna().head(FIRST_CELLS)
    if column.dtype.kind != "O" or first.empty or parse_dates(first.astype(str), None).hasnans:
        return None
    return parse_dates(column.astype(str), None)
