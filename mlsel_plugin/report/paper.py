"""Tables for a paper: plain values for a DataFrame or CSV, and rounded ones for Markdown and LaTeX."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from mlsel_plugin.data.text import count, number
from mlsel_plugin.errors import MlselError, printable, suggest
from mlsel_plugin.record.conclusions import Conclusions, Estimate
from mlsel_plugin.record.spreadsheet import write_csv
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.report import wording
from mlsel_plugin.report.markup import TextTable
from mlsel_plugin.report.standings import ranked, ranked_pairs

FORMATS = ("csv", "markdown", "latex")
ENDS = {"": "value", "_low": "low", "_high": "high"}


@dataclass(frozen=True)
class Table:
    """One table, as plain values and as text."""

    frame: pd.DataFrame
    text: TextTable


def table(summary: Summary, format: str | None = None, of: str = "candidates") -> pd.DataFrame | str:
    """Return one of the study's `TABLES` as a DataFrame or, in one of the `FORMATS`, as text."""
    if format is not None and format not in FORMATS:
        raise MlselError(f'A table has no format "{format}". {suggest(str(format), FORMATS)}')
    if of not in list(TABLES):
        raise MlselError(f'There is no table of "{of}". {suggest(str(of), list(TABLES))}')
    made = TABLES[of](summary)
    if format is None:
        return made.frame
    if format == "csv":
        write_csv(made.frame, buffer := io.StringIO())
        return printable(buffer.getvalue().replace("\r\n", "\n"))
    return made.text.markdown() if format == "markdown" else made.text.latex()


def _candidates(summary: Summary) -> Table:
    """A row for each candidate, for the whole procedure where that has a choice, and for the baseline."""
    found = summary.conclusions
    models = [(name, _status(found, name), found.candidates[name].estimates) for name in ranked(found)]
    if len(models) > 1:
        models.append(("Whole procedure", "procedure", found.estimates))
    if found.baseline:
        models.append(("Baseline", "baseline", {found.metric: found.baseline.estimate}))
    values, lines = [], [["Model", *(wording.score_name(found, metric) for metric in found.estimates)]]
    for name, status, estimates in models:
        is_candidate = status not in ("procedure", "baseline")
        scores = {metric: estimates.get(metric) for metric in found.estimates}
        values.append({
            "candidate": name,
            **{
                f"{found.prefix}_{metric}{suffix}": getattr(score, end, None)
                for metric, score in scores.items()
                for suffix, end in ENDS.items()
            },
            "status": status,
            "optimistic": any(score.optimistic for score in estimates.values()),
            "params": wording.theta(found.candidates[name].params) if is_candidate else "",
        })  # fmt: skip
        shown = (
            f"{name} ({status})" if status in ("selected", "failed") and len(found.candidates) > 1 else name
        )
        if is_candidate and name in ("Whole procedure", "Baseline"):
            shown += " (a candidate)"
        lines.append([shown, *map(_estimate, scores.values())])
    frame = pd.DataFrame(values)
    frame = frame.astype(dict.fromkeys(frame.columns[1:-3], float))
    return Table(frame, TextTable(lines, "l" + "r" * len(found.estimates), _candidates_caption(summary)))


def _status(found: Conclusions, name: str) -> str:
    if name == found.selected.candidate:
        return "selected"
    if found.candidates[name].estimate is None:
        return "failed"
    return "contender" if name in found.contenders else "ruled out"


def _candidates_caption(summary: Summary) -> str:
    found = summary.conclusions
    parts = [f"Scores with 95% intervals. {_design(summary)}", wording.interval_sources(summary)]
    if len(found.candidates) > 1:
        parts.append("The whole procedure includes the choice of the candidate, and is the study's estimate.")
    if found.baseline:
        parts.append(f"The baseline {wording.baseline_kind(summary)}.")
    if found.estimate.optimistic:
        parts.append("A score with * is optimistic: the same rows took part in the choice.")
    return " ".join(filter(None, parts))


def _differences(summary: Summary) -> Table:
    """A row for each pair of candidates."""
    found = summary.conclusions
    if not (pairs := ranked_pairs(found)):
        raise MlselError("The study has no paired test. That takes two candidates with an estimate.")
    columns = ["a", "b", "metric", "difference", "low", "high", "p_value", "p_holm"]
    lines = [["First", "Second", f"Difference in {wording.metric_name(found.metric)}", "p"]]
    for pair in pairs:
        p_value = wording.p_value(pair.p_holm).removeprefix("p ").removeprefix("= ")
        lines.append([pair.a, pair.b, _with_interval(pair.difference, pair.low, pair.high), p_value])
    caption = f"The first candidate's score minus the second's, with 95% intervals. {_design(summary)}"
    if len(pairs) > 1:
        caption += " The p-values have Holm's correction, and the intervals do not."
    return Table(pd.DataFrame(map(dict, pairs))[columns], TextTable(lines, "llrr", caption))


def _subgroups(summary: Summary) -> Table:
    """A row for each subgroup of each declared column."""
    found = summary.conclusions
    groups = [(column, own) for column, each in found.subgroups.items() for own in each]
    if not groups:
        raise MlselError("The study has no subgroups. Name their columns in `subgroups`, and run it again.")
    lines = [["Column", "Subgroup", "Rows", wording.score_name(found)]]
    for column, own in groups:
        label = "no value" if own.group is None else str(own.group)
        score = _with_interval(own.value, own.low, own.high)
        lines.append(
            [column, label + (" (clearly worse)" if own.clearly_worse else ""), f"{own.rows:,}", score]
        )
    frame = pd.DataFrame({"column": column, **dict(own)} for column, own in groups)
    frame["group"] = pd.Series(
        [own.group for _, own in groups], dtype=object
    )  # a gap must not turn 1 into 1.0
    caption = f"Scores over each subgroup's held-out rows, with 95% intervals. {_design(summary)}"
    if found.estimate.optimistic:
        caption += " The scores are optimistic: the same rows took part in the choice."
    return Table(frame, TextTable(lines, "llrr", caption))


def _importance(summary: Summary) -> Table:
    """A row for each column, the most important first."""
    found = summary.conclusions
    if not found.importance:
        raise MlselError("The study did not measure importance. Set `importance`, and run it again.")
    lines = [["Column", f"{wording.score_name(found)} is worse by"]]
    lines += [[str(own.feature), _with_interval(own.value, own.low, own.high)] for own in found.importance]
    caption = (
        "Permutation importance on the test rows, with 95% intervals. Correlated columns can each look "
        f"unimportant. {_design(summary)}"
    )
    return Table(pd.DataFrame(map(dict, found.importance)), TextTable(lines, "lr", caption))


def _design(summary: Summary) -> str:
    text = f"Design: {count(summary.setup.data.rows, 'row')}; {wording.design(summary)}."
    if summary.conclusions.estimate.approximate:
        text += " The intervals are approximate, as the rows are in time order."
    return text


def _estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if estimate.value is None and estimate.pooled is not None:
        return f"{number(estimate.pooled)} (pooled)"
    return _with_interval(estimate.value, estimate.low, estimate.high) + ("*" if estimate.optimistic else "")


def _with_interval(value: float | None, low: float | None, high: float | None) -> str:
    return number(value) if pd.isna(low) else f"{number(value)} ({number(low)} to {number(high)})"


TABLES: dict[str, Callable[[Summary], Table]] = {
    "candidates": _candidates,
    "differences": _differences,
    "subgroups": _subgroups,
    "importance": _importance,
}
