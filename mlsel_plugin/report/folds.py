"""What each outer fold chose, and which rows each split held out."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.record.answer import CandidateResult
from mlsel_plugin.record.record import Record
from mlsel_plugin.report.drawing import spaced
from mlsel_plugin.splitting.splits import Split
from mlsel_plugin.text import assignments, shorten

MOST_FOLDS, MOST_PARAMETERS, MOST_STRIPS, STRIP_ROWS = 6, 8, 10, 160


@dataclass(frozen=True)
class Choices:
    """One parameter's chosen value in the first outer folds, most often in all of them, and in the end."""

    name: str
    by_fold: list[str]
    commonest: str
    final: str


def choices(own: CandidateResult) -> list[Choices]:
    """Return a row of the table of folds for each of a candidate's parameters."""
    thetas = [fold.params or {} for fold in own.folds]
    rows = []
    for name in list(dict.fromkeys(name for theta in thetas for name in theta))[:MOST_PARAMETERS]:
        cells = [_cell(theta, name) for theta in thetas]
        ((value, times),) = Counter(cells).most_common(1)
        commonest = (
            f"{'absent' if value == '-' else value} in {times / len(cells):.0%}"
            if times > 1
            else "all differ"
        )
        rows.append(Choices(name, cells[:MOST_FOLDS], commonest, _cell(own.params or {}, name)))
    return rows


def _cell(theta: dict[str, Any], name: str) -> str:
    return shorten(assignments({"": theta[name]}).removeprefix("="), 24) if name in theta else "-"


@dataclass(frozen=True)
class Strip:
    """A split, as runs of rows with one role."""

    number: int
    runs: list[tuple[str, int]]
    n_train: int
    n_held: int


@dataclass(frozen=True)
class Loop:
    """The drawn splits of the outer or the inner loop."""

    title: str
    held: str
    size: int
    strips: list[Strip]


@dataclass(frozen=True)
class Splits:
    """The picture of the splits: the order of the rows, how many are shown, and each loop."""

    order: str
    shown: int
    loops: list[Loop]


def splits(record: Record) -> Splits:
    """Return the picture of some splits of each loop, on a sample of the rows."""
    folding, size = record.folding, record.setup.data.rows
    order, rows = "as given", np.arange(size)
    if (declared := record.frame("rows")) is not None:
        role = "time" if "time" in declared else "group"
        order, rows = f"by {role}", np.argsort(declared[role].to_numpy(), kind="stable")
    loops = [("Splits", "validation", folding.inner[folding.folds[0]])]
    if folding.outer:
        loops = [("Outer splits", "test", folding.outer), ("Inner splits of outer split 0", *loops[0][1:])]
    drawn = [{k: members[k] for k in spaced(len(members), MOST_STRIPS)} for _, _, members in loops]
    # Under leave-one-out, even steps alone could miss the one row that a split holds out.
    shown = np.isin(rows, [split.held[0] for members in drawn for split in members.values()])
    shown[spaced(size, STRIP_ROWS)] = True
    rows = rows[shown]
    return Splits(
        order,
        len(rows),
        [
            Loop(title, held, len(members), [_strip(k, split, rows, held) for k, split in some.items()])
            for (title, held, members), some in zip(loops, drawn, strict=True)
        ],
    )


def _strip(number: int, split: Split, rows: Rows, held: str) -> Strip:
    roles = np.select([np.isin(rows, split.held), np.isin(rows, split.train)], [held, "training"], "unused")
    runs = [(role, len(list(run))) for role, run in groupby(roles.tolist())]
    return Strip(number, runs, split.n_train, len(split.held))
