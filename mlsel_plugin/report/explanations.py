"""Subgroups and importance as rows of text, for the terminal."""

from mlsel_plugin.data.text import number
from mlsel_plugin.record.conclusions import Conclusions, Importance, Subgroup

MOST_LINES = 20
Block = tuple[list[list[str]], str]  # a table with its header, and a note to go under it


def blocks(found: Conclusions, score: str) -> list[Block]:
    """Return a table for each column of subgroups and one of importance. `score` names the metric."""
    made = [_subgroups(found, column, score) for column in found.subgroups]
    return made if found.importance is None else [*made, _importance(found.importance, score)]


def _subgroups(found: Conclusions, column: str, score: str) -> Block:
    own, note = found.subgroups[column], ""
    if not own:
        return [[column]], "No subgroup is logged, since log_rows is off."
    if len(own) > MOST_LINES:
        sign = 1 if found.greater_is_better else -1
        note = f"These are the worst {MOST_LINES} of {len(own):,}. --json and result.by give all."
        own = sorted(own, key=lambda e: (not e.clearly_worse, e.value is None, sign * (e.value or 0)))
    rows = [
        [
            "(missing)" if each.group is None else str(each.group),
            f"{each.rows:,}",
            *_scored(each),
            "clearly worse" if each.clearly_worse else "",
        ]
        for each in own[:MOST_LINES]
    ]
    return [[column, "Rows", score, "95% interval", ""], *rows], note


def _importance(features: list[Importance], score: str) -> Block:
    rows = [[str(each.feature), *_scored(each)] for each in features[:MOST_LINES]]
    note = "Correlated columns stand in for each other, so each of them can look less important than it is."
    if len(features) > MOST_LINES:
        note += (
            f"\nThese are the first {MOST_LINES} of {len(features):,}. --json and result.importance give all."
        )
    return [["Shuffled column", f"{score} worse by", "95% interval"], *rows], note


def _scored(each: Subgroup | Importance) -> list[str]:
    return [number(each.value), "-" if each.low is None else f"{number(each.low)} to {number(each.high)}"]
