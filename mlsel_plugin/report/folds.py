"""What each outer fold chose, and which rows each split held out."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.splitting.splits import Split
from mlsel_plugin.data.text import count
from mlsel_plugin.record.conclusions import CandidateResult
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import CandidateNote
from mlsel_plugin.report import wording
from mlsel_plugin.report.drawing import spaced

MOST_FOLDS, MOST_CANDIDATES, MOST_STRIPS, STRIP_ROWS = 20, 8, 10, 160


def commonest(own: CandidateResult, note: CandidateNote) -> list[str]:
    """Say, of each parameter whose chosen value recurs, which value the folds chose most often."""
    times = Counter(wording.theta(dict([item])) for fold in own.folds for item in (fold.params or {}).items())
    best: dict[str, str] = {}
    lists = note.space[0].items() if isinstance(note.space, list) and len(note.space) == 1 else ()
    fixed = {name for name, values in lists if len(values) == 1}
    for choice, folds in times.most_common():
        if folds > 1 and choice.partition("=")[0] not in fixed:
            best.setdefault(
                choice.partition("=")[0], f"{choice} in {wording.percent(folds / len(own.folds))}"
            )
    return list(best.values())


def design(record: Record) -> list[str]:
    """Describe the splits for the page's header: the protocol, with its real sizes, and what it respects."""
    folding, protocol, data = record.folding, record.setup.protocol, record.setup.data
    parts = [wording.protocol_name(protocol | {"test": 0}).removesuffix(", no test rows")]
    if protocol["kind"] == "holdout":
        (split,) = folding.inner[folding.delivering]
        sizes = [f"{split.n_train:,} training", f"{len(split.held):,} validation"]
        sizes += [f"{len(each.held):,} test" for each in folding.outer]
        parts = [f"holdout of {wording.listed(sizes)} rows"]
    elif protocol.get("test"):
        parts[0] += f" and {count(len(folding.outer[0].held), 'test row')}"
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
    folding, size = record.folding, record.setup.data.rows
    order, rows = "as given", np.arange(size)
    if (declared := record.frame("rows")) is not None:
        role = "time" if "time" in declared else "group"
        order, rows = f"by {role}", np.argsort(declared[role].to_numpy(), kind="stable")
    inner = folding.inner[folding.folds[0]]
    loops = [("Validation splits" if inner[1:] else "Validation split", "validation", inner)]
    if record.setup.protocol["kind"] == "nested":
        loops = [("Outer splits", "test", folding.outer), ("Inner splits of outer split 0", *loops[0][1:])]
    elif folding.outer:
        loops.insert(0, ("Test split", "test", folding.outer))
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
