"""The units of rows that an interval takes to be independent: groups, or runs of time."""

import math

import numpy as np

from mlsel_plugin.data.dataset import Rows

FEWEST_TIMES = 25  # fewer give too few runs of time for an interval, which then rests on the rows


def units_of(rows: Rows, groups: Rows | None, time: Rows | None) -> Rows | None:
    """Number each row's unit. Neighbours in time are alike, so n times are cut into about √n runs."""
    labels = time if groups is None else groups
    if labels is None:
        return None
    units: Rows = np.unique(labels[rows], return_inverse=True)[1]
    size = int(units.max()) + 1
    if groups is not None:
        return units
    return units * math.ceil(math.sqrt(size)) // size if size > 1 else None


def runs_of_time(rows: Rows, time: Rows | None) -> Rows | None:
    """Number the run of time that each of these rows is in, or return None if they have too few times."""
    if time is None or len(np.unique(time[rows])) < FEWEST_TIMES:
        return None
    return units_of(rows, None, time)
