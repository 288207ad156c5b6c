"""What each outer fold chose, and which rows each split held out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.splitting.splits import Split
from mlsel_plugin.data.text import count, listed, percent
from mlsel_plugin.record.conclusions import CandidateResult
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import CandidateNote
from mlsel_plugin.report import wording
from mlsel_plugin.report.drawing import spaced

MOST_FOLDS = 20
MOST_CANDIDATES = 8
MOST_STRIPS = 10
STRIP_ROWS = 160


def commonest(own: CandidateResult, note: CandidateNote) -> list[str]:
    """Say, of each parameter whose chosen value recurs, which value the folds chose most often."""
    fixed = set()
    if isinstance(note.space, list) and len(note.space) == 1:
        fixed = {name for name, values in note.space[0].items() if len(values) == 1}
    times: Counter[str] = Counter()
    for fold in own.folds:
        params = fold.params or {}
        times.update(wording.theta({name: value}) for name, value in params.items())
    best: dict[str, str] = {}
    for choice, folds in times.most_common():
        name, _, _ = choice.partition("=")
        if folds > 1 and name not in fixed:
            best.setdefault(name, f"{choice} in {percent(folds / len(own.folds))}")
    return list(best.values())


def design(record: Record) -> list[str]:
    """Describe the splits for the page's header: the protocol, with its real sizes, and what it respects."""
    folding = record.folding
    protocol = record.setup.protocol
    data = record.setup.data
    if protocol["kind"] == "holdout":
        (split,) = folding.inner[folding.delivering]
        sizes = [f"{split.n_train:,} training", f"{len(split.held):,} validation"]
        sizes += [f"{len(each.held):,} test" for each in folding.outer]
        parts = [f"holdout of {listed(sizes)} rows"]
    else:
        name = wording.protocol_name(protocol | {"test": 0}).removesuffix(", no test rows")
        if protocol.get("test"):
            name += f" and {count(len(folding.outer[0].held), 'test row')}"
        parts = [name]
    if data.groups:
        parts.append(f"{count(data.groups, 'whole group')}{wording.by_column(data, 'groups')}")
    if "time" in data.roles:
        parts.append(f"in time order{wording.by_column(data, 'time')}")
    return parts + wording.time_limits(protocol)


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
    order, rows = _rows_in_order(record)
    loops = _loops(record)
    is_shown = np.zeros(len(rows), dtype=bool)
    is_shown[spaced(len(rows), STRIP_ROWS)] = True
    # Under leave-one-out, even steps alone could miss the one row that a split holds out.
    for _, _, members in loops:
        first_held = [members[k].held[0] for k in spaced(len(members), MOST_STRIPS)]
        is_shown |= np.isin(rows, first_held)
    rows = rows[is_shown]
    drawn = []
    for title, held, members in loops:
        strips = [_strip(k, members[k], rows, held) for k in spaced(len(members), MOST_STRIPS)]
        drawn.append(Loop(title, held, len(members), strips))
    return Splits(order, len(rows), drawn)


def _rows_in_order(record: Record) -> tuple[str, Rows]:
    """Return the words for the picture's order of rows, and all rows in that order."""
    declared = record.frame("rows")
    if declared is None or record.setup.data.copies:
        return "as given", np.arange(record.setup.data.rows)
    role = "time" if "time" in declared else "group"
    return f"by {role}", np.argsort(declared[role].to_numpy(), kind="stable")


def _loops(record: Record) -> list[tuple[str, str, Sequence[Split]]]:
    """Return each loop's title, the role of the rows that it holds out, and its splits."""
    outer = record.folding.outer
    inner = record.folding.inner[record.folding.folds[0]]
    if record.setup.protocol["kind"] == "nested":
        return [("Outer splits", "test", outer), ("Inner splits of outer split 0", "validation", inner)]
    title = "Validation splits" if len(inner) > 1 else "Validation split"
    if outer:
        return [("Test split", "test", outer), (title, "validation", inner)]
    return [(title, "validation", inner)]


def _strip(number: int, split: Split, rows: Rows, held: str) -> Strip:
    roles = np.select([np.isin(rows, split.held), np.isin(rows, split.train)], [held, "training"], "unused")
    runs = [(role, len(list(run))) for role, run in groupby(roles.tolist())]
    return Strip(number, runs, split.n_train, len(split.held))
