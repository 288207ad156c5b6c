"""Tables for a paper: plain values for a DataFrame or CSV, and rounded ones for Markdown and LaTeX."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import pandas as pd

from mlsel_plugin.data.text import count, metric_name, number, percent
from mlsel_plugin.errors import MlselError, printable, suggest
from mlsel_plugin.features import FEATURES
from mlsel_plugin.features.feature import Feature, Section
from mlsel_plugin.record.conclusions import Conclusions, Estimate
from mlsel_plugin.record.spreadsheet import write_csv
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.report import wording
from mlsel_plugin.report.markup import TextTable
from mlsel_plugin.report.standings import ranked, ranked_pairs

FORMATS = ("csv", "markdown", "latex")
WHOLE, BEST_SINGLE = "Whole procedure", "Best single candidate"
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
        buffer = io.StringIO()
        write_csv(made.frame, buffer)
        return printable(buffer.getvalue().replace("\r\n", "\n"))
    return made.text.markdown() if format == "markdown" else made.text.latex()


def _candidates(summary: Summary) -> Table:
    """A row for each candidate, for the whole procedure where that has a choice, and for the baseline."""
    found = summary.conclusions
    models = [(name, _status(found, name), found.candidates[name].estimates) for name in ranked(found)]
    if found.blend:
        models.append((BEST_SINGLE, "unblended", {found.metric: found.blend.single}))
    if len(models) > 1:
        models.append((WHOLE, "procedure", found.estimates))
    if found.baseline:
        models.append(("Baseline", "baseline", {found.metric: found.baseline.estimate}))
    values = []
    lines = [["Model", *(wording.score_name(found, metric) for metric in found.estimates)]]
    for name, status, estimates in models:
        is_candidate = status not in ("unblended", "procedure", "baseline")
        scores = {metric: estimates.get(metric) for metric in found.estimates}
        row: dict[str, Any] = {"candidate": name}
        for metric, score in scores.items():
            for suffix, end in ENDS.items():
                row[f"{found.prefix}_{metric}{suffix}"] = getattr(score, end, None)
        row["status"] = status
        row["optimistic"] = any(score.optimistic for score in estimates.values())
        row["params"] = wording.theta(found.candidates[name].params) if is_candidate else ""
        if found.blend:
            row["weight"] = found.selected.weights.get(name, 0) if is_candidate else None
        values.append(row)

        shown = name
        if status in ("selected", "failed") and len(found.candidates) > 1:
            shown += f" ({status})"
        if status == "member":
            shown += f" (weight {percent(row['weight'])})"
        if status == "procedure" and found.blend:
            shown += " (blend)"
        if is_candidate and name in (BEST_SINGLE, WHOLE, "Baseline"):
            shown += " (a candidate)"
        lines.append([shown, *map(_estimate, scores.values())])
    frame = pd.DataFrame(values)
    numbers = frame.columns.difference(["candidate", "status", "optimistic", "params"])
    frame = frame.astype(dict.fromkeys(numbers, float))
    return Table(frame, TextTable(lines, "l" + "r" * len(found.estimates), _candidates_caption(summary)))


def _status(found: Conclusions, name: str) -> str:
    if name in found.selected.weights:
        return "member" if found.blend else "selected"
    if found.candidates[name].estimate is None:
        return "failed"
    if found.blend:
        return "unused"
    return "contender" if name in found.contenders else "ruled out"


def _candidates_caption(summary: Summary) -> str:
    found = summary.conclusions
    parts = [f"Scores with 95% intervals. {_design(summary)}", wording.interval_sources(summary)]
    if found.blend:
        parts.append(
            "The whole procedure includes learning the blend's weights, and is the study's estimate. The "
            "weights shown are the delivered ones. The best single candidate was chosen on validation rows."
        )
    elif len(found.candidates) > 1:
        parts.append("The whole procedure includes the choice of the candidate, and is the study's estimate.")
    if found.baseline:
        parts.append(f"The baseline {wording.baseline_kind(summary)}.")
    if found.estimate.optimistic:
        parts.append("A score with * is optimistic: the same rows took part in the choice.")
    return " ".join(filter(None, parts))


def _differences(summary: Summary) -> Table:
    """A row for each pair of candidates."""
    found = summary.conclusions
    pairs = ranked_pairs(found)
    has_holm = len(pairs) > 1
    if found.blend and found.blend.comparison:
        pairs.insert(0, found.blend.comparison)
    if not pairs:
        raise MlselError("The study has no paired test. That takes two candidates with an estimate.")
    columns = ["a", "b", "metric", "difference", "low", "high", "p_value", "p_holm"]
    lines = [["First", "Second", f"Difference in {metric_name(found.metric)}", "p"]]
    for pair in pairs:
        p_value = wording.p_value(pair.p_holm).removeprefix("p ").removeprefix("= ")
        lines.append([pair.a, pair.b, _with_interval(pair.difference, pair.low, pair.high), p_value])
    caption = f"The first model's score minus the second's, with 95% intervals. {_design(summary)}"
    if has_holm:
        caption += " The candidates' p-values have Holm's correction, and the intervals do not."
    return Table(pd.DataFrame(map(dict, pairs))[columns], TextTable(lines, "llrr", caption))


def _of_feature(feature: Feature[Any], summary: Summary) -> Table:
    """A row for each score in the feature's tables."""
    result = feature.result(summary.conclusions)
    section = feature.describe(result, summary) if result else Section(feature.name)
    tables = section.tables or section.paper_tables
    if not any(table.scores for table in tables):
        raise MlselError(f"The study has no {feature.name}. Set `{feature.name}`, and run it again.")
    first = tables[0]
    lines = [["Column", first.label_heading, "Rows", first.score_heading]]
    for table in tables:
        for score in table.scores:
            label = "no value" if score.label is None else str(score.label)
            if score.flag:
                label += f" ({score.flag})"
            value = _with_interval(score.value, score.low, score.high)
            lines.append([table.column or "", label, f"{score.rows or 0:,}", value])
    is_shown = [first.column is not None, True, any(table.counts_rows for table in tables), True]
    lines = [list(compress(line, is_shown)) for line in lines]

    caption = f"{section.note} {_design(summary)}"
    if any(table.has_intervals for table in tables):
        caption += " In brackets are 95% intervals."
    if summary.conclusions.estimate.optimistic:
        caption += " The scores are optimistic: the same rows took part in the choice."
    frame = feature.frame(result)
    if frame is None:
        frame = pd.DataFrame(vars(score) for table in tables for score in table.scores)
    return Table(frame, TextTable(lines, "".join(compress("llrr", is_shown)), caption.strip()))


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
    text = _with_interval(estimate.value, estimate.low, estimate.high)
    return f"{text}*" if estimate.optimistic else text


def _with_interval(value: float | None, low: float | None, high: float | None) -> str:
    return number(value) if pd.isna(low) else f"{number(value)} ({number(low)} to {number(high)})"


TABLES: dict[str, Callable[[Summary], Table]] = {"candidates": _candidates, "differences": _differences}
TABLES |= {feature.name: partial(_of_feature, feature) for feature in FEATURES}
