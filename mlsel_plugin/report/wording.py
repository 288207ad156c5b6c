"""A result in plain words, for the terminal, the run's description and the report alike."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from mlsel_plugin.data.text import (
    assignments,
    count,
    listed,
    metric_name,
    number,
    percent,
    quoted,
    shorten,
)
from mlsel_plugin.errors import printable
from mlsel_plugin.features import sections
from mlsel_plugin.features.feature import Score, ScoreTable
from mlsel_plugin.record.conclusions import Baseline, Conclusions, Estimate
from mlsel_plugin.record.summary import PROCEDURE, UNBLENDED, CandidateNote, DataNote, Setup, Summary
from mlsel_plugin.stats.comparisons import SIGNIFICANT, Comparison
from mlsel_plugin.stats.metrics.costs import COST

MOST_LINES = 10
MOST_VERDICTS = 3
MOST_BESIDE_BLEND = 5


def score_name(found: Conclusions, metric: str | None = None) -> str:
    """Return a name such as "Test RMSE"."""
    return found.score_name(metric)


def interval(estimate: Estimate | Comparison | Score | None) -> str:
    """Return "low to high", or a dash."""
    if estimate is None or estimate.low is None:
        return "-"
    return f"{number(estimate.low)} to {number(estimate.high)}"


def with_interval(estimate: Estimate) -> str:
    """Return the value, its interval and any flags."""
    if estimate.value is None and estimate.pooled is not None:
        return f"{number(estimate.pooled)}   over all rows at once, no interval"
    notes = [note for note in ("approximate", "optimistic") if getattr(estimate, note)]
    span = "no interval" if estimate.low is None else f"95% interval {interval(estimate)}"
    if notes:
        span += f" ({', '.join(notes)})"
    return f"{number(estimate.value)}   {span}"


def theta(params: Mapping[str, Any] | None) -> str:
    """Format θ with its texts whole, since long ones may differ only at their ends."""
    return ", ".join(f"{name}={_value(value)}" for name, value in (params or {}).items())


def _value(value: object) -> str:
    return value if isinstance(value, str) else assignments({"": value}).removeprefix("=")


def is_tuned(note: CandidateNote) -> bool:
    """Return whether a candidate has more than one θ to choose from."""
    if isinstance(note.space, str) or len(note.space) > 1:
        return True
    return any(len(own) > 1 for own in note.space[0].values())


def part_of_grid(note: CandidateNote, trials: int) -> str:
    """Return a text such as "the first 2 of 9 settings", if a search walked only the start of its list."""
    if note.sampler != "grid" or isinstance(note.space, str):
        return ""
    if not all(isinstance(own, list) for branch in note.space for own in branch.values()):
        return ""
    size = sum(math.prod(map(len, branch.values())) for branch in note.space)
    return f"the first {trials:,} of {size:,} settings" if trials < size else ""


def space(note: CandidateNote) -> str:
    """Describe a candidate's space."""
    if isinstance(note.space, str):
        return f"the function {note.space}"
    branches = []
    for branch in note.space:
        branches.append("; ".join(f"{name}: {_dimension(own)}" for name, own in branch.items()))
    return " | ".join(branches)


def _dimension(dimension: list[Any] | dict[str, Any]) -> str:
    if isinstance(dimension, list):
        return listed([_value(each) for each in dimension])
    if "distribution" in dimension:
        return str(dimension["distribution"])
    text = f"{dimension['low']:g} to {dimension['high']:g}"
    if dimension["step"] not in (None, 1):
        text += f" in steps of {dimension['step']:g}"
    if dimension["log"]:
        text += " (log)"
    return text


def feature_set(setup: Setup, candidate: str) -> str:
    """Say which columns a candidate uses, or which it lacks if those are fewer."""
    used = [str(name) for name in setup.candidates[candidate].features or ()]
    every = [column["name"] for column in setup.data.columns] or range(setup.data.features or 0)
    own = set(used)
    unused = [name for name in map(str, every) if name not in own]
    if not used or not unused:
        return "all features"
    if len(unused) < len(used):
        return f"all features but {quoted(unused)}"
    return f"only {quoted(used)}"


def by_column(data: DataNote, role: str) -> str:
    """Return ' by "column"' for the groups or the time, or nothing if they came with no name."""
    return "" if data.roles[role] == role else f' by "{data.roles[role]}"'


def choice(candidate: str, params: dict[str, Any] | None) -> str:
    """Return a candidate's name with its θ."""
    return f"{candidate} ({assignments(params)})" if params else candidate


def mixture(weights: Mapping[str, float], most: int = 5) -> str:
    """Return a text such as "60% boosting and 40% linear"."""
    return listed([f"{percent(weight)} {name}" for name, weight in weights.items()], most)


def selection(found: Conclusions) -> str:
    """Name the delivered model."""
    if len(found.selected.weights) > 1:
        return f"a blend of {mixture(found.selected.weights)}"
    return choice(found.selected.candidate, found.selected.params)


def protocol_name(protocol: dict[str, Any]) -> str:
    """Describe a protocol in a few words."""

    def folds(key: str) -> str:
        return "leave-one-out" if protocol[key] == "loo" else str(protocol[key]).partition("(")[0]

    repeats = f", {protocol['repeats']} repeats" if protocol.get("repeats", 1) > 1 else ""
    test = f", {protocol['test']:.0%} test" if protocol.get("test") else ", no test rows"
    if protocol.get("inner") == "shared":
        return f"nested CV, {folds('outer')} shared folds{repeats}"
    if protocol["kind"] == "nested":
        unit = " folds" if isinstance(protocol["inner"], int) else ""
        return f"nested CV, {folds('outer')} x {folds('inner')}{unit}{repeats}"
    if protocol["kind"] == "holdout":
        return f"holdout, {protocol['validation']:.0%} validation{test}"
    unit = "-fold" if isinstance(protocol["folds"], int) else ""
    return f"{folds('folds')}{unit} CV{repeats}{test}"


def design(summary: Summary) -> str:
    """Describe the protocol, and what its splits respect."""
    roles = {"groups": "whole groups", "time": "in time order"}
    respected = [words for role, words in roles.items() if role in summary.setup.data.roles]
    protocol = summary.setup.protocol
    name = protocol_name(protocol)
    if respected and (protocol["kind"] == "holdout" or protocol.get("test")):
        # Whole groups or times can make a share very different from the one that was asked for.
        part = "test" if protocol["test"] else "validation"
        unit = "group" if summary.setup.data.groups else "row"
        without_shares = [each for each in name.split(", ") if "%" not in each]
        name = ", ".join([*without_shares, count(summary.assessment.units, f"{part} {unit}")])
    if summary.setup.data.copies:
        respected.append("copies together")
    return ", ".join([name, *respected, *time_limits(protocol)])


def time_limits(protocol: dict[str, Any]) -> list[str]:
    """Name the window, the horizon and the gap, where the protocol has them."""
    return [f"{key} {protocol[key]:,}" for key in ("window", "horizon", "gap") if protocol.get(key)]


def baseline_kind(summary: Summary) -> str:
    """Say what the baseline does, as the end of a sentence."""
    own = summary.setup.baseline
    if own:
        return f"predicts by {own.name}"
    if summary.conclusions.metric == COST:
        return f"takes {_cheapest(summary)}"
    return "ignores the features"


def p_value(value: float) -> str:
    """Return a text such as "p = 0.02"."""
    if value < SIGNIFICANT <= float(f"{value:.2g}"):  # rounding must not change the verdict
        return f"p < {SIGNIFICANT}"
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _lead(pair: Comparison) -> tuple[float, float, float]:
    """Return how much better the first model is, and the ends of the interval."""
    sign = 1 if pair.greater_is_better else -1
    low, high = sorted([0 + sign * pair.low, 0 + sign * pair.high])  # adding to 0 never gives -0
    return 0 + sign * pair.difference, low, high


def verdict(pair: Comparison) -> str:
    """Say which model is better, if the data shows that, and in any case by how much."""
    if _lead(pair)[0] < 0:
        pair = pair.turned()
    lead, low, high = _lead(pair)
    test = p_value(pair.p_holm)
    if pair.p_value < SIGNIFICANT <= pair.p_holm:
        test += " with Holm's correction"
    if lead <= 1e-12 * (high - low):  # a tie, as rounded
        lead = 0.0
    size = f"{number(lead)} {metric_name(pair.metric)} (95% interval {number(low)} to {number(high)}, {test})"
    if pair.practically_equal:
        return f"{pair.a} and {pair.b} are practically equal: {pair.a} leads by {size}."
    if pair.winner is not None:
        return f"{pair.a} beats {pair.b} by {size}."
    return f"The data cannot tell {pair.a} and {pair.b} apart: {pair.a} leads by {size}."


def verdicts(found: Conclusions) -> list[str]:
    """Compare the selected candidate with each other one, the strongest first. A blend has no rivals."""
    if found.blend:
        return []
    selected = found.selected.candidate
    pairs = [pair for pair in found.comparisons if selected in (pair.a, pair.b)]
    pairs = [pair if pair.a == selected else pair.turned() for pair in pairs]
    return [verdict(pair) for pair in sorted(pairs, key=_lead)]


def contenders(names: Sequence[str]) -> str:
    """Name the candidates that cannot be ruled out as the best."""
    if len(names) == 1:
        return f"{names[0]} alone: every other candidate is ruled out as the best"
    return f"{', '.join(names)}: these cannot be ruled out as the best"


def _baseline(summary: Summary, baseline: Baseline) -> str:
    how = "without the features"
    if baseline.name:
        how = f"by {baseline.name}"
    elif summary.conclusions.metric == COST:
        how = f"by {_cheapest(summary)}"
    text = f"{number(baseline.estimate.value)} {how}"
    if baseline.comparison and baseline.comparison.winner != PROCEDURE:
        standing = "not shown to be better" if baseline.comparison.winner is None else "worse"
        return f"{text}; the model is {standing}"
    if baseline.skill and baseline.skill > 0:
        return f"{text}; the model removes {baseline.skill:.0%} of its error"
    return text


def _cheapest(summary: Summary) -> str:
    label = summary.assessment.constant_class
    which = "" if label is None else f' (every row "{label}")'
    return f"the cheapest constant decision{which}"


def _blend(found: Conclusions) -> str:
    """Say what blending gained, and so whether one candidate would do."""
    pair = found.blend.comparison if found.blend else None
    if pair is None or not pair.difference:
        return ""
    gain, low, high = _lead(pair)
    size = f"{metric_name(pair.metric)} (95% interval {number(low)} to {number(high)})"
    if pair.winner == pair.a:
        return f"beats the {UNBLENDED} by {number(gain)} {size}"
    if pair.winner == pair.b:
        return f"loses to the {UNBLENDED}: {number(gain)} {size}. Set blend to false"
    return f"no clear gain on the {UNBLENDED}: {number(gain)} {size}. For one model, set blend to false"


def _optimism(summary: Summary) -> str:
    found = summary.conclusions
    optimism = found.optimism
    if optimism is None or optimism.gap <= 0 or number(optimism.validation) == number(optimism.test):
        return ""
    if summary.sums and summary.sums.metrics[found.metric].is_pooled:  # then the estimate is no such mean
        return ""
    return f"validation said {number(optimism.validation)}, the test {number(optimism.test)}"


def _stability(summary: Summary) -> str:
    """Say how often the outer folds made the delivered choice, unless they all did."""
    found = summary.conclusions
    stability = found.stability
    if stability is None or found.blend:
        return ""
    # In a range, θ never recurs.
    recurs = stability.params and is_tuned(summary.setup.candidates[found.selected.candidate])
    if stability.candidate < 1:
        same = f", and {stability.params:.0%} also its θ" if recurs else ""
        return f"{stability.candidate:.0%} of outer folds chose this candidate{same}"
    return f"{stability.params:.0%} of outer folds chose this θ" if recurs and stability.params < 1 else ""


def answer(summary: Summary) -> list[tuple[str, str]]:
    """Return the result as labelled lines, the answer first. Each is there only if it has news."""
    found = summary.conclusions
    lines = [
        ("Selected", selection(found)),
        (score_name(found), f"{with_interval(found.estimate)}   {design(summary)}"),
    ]
    for metric, estimate in found.estimates.items():
        if metric != found.metric:
            lines.append((score_name(found, metric), with_interval(estimate)))
    if found.baseline:
        lines.append(("Baseline", _baseline(summary, found.baseline)))
    if found.comparisons and not found.blend:
        lines.append(("Contenders", contenders(found.contenders)))
    lines.append(("Blend", _blend(found)))
    lines += [line for section in sections(summary).values() for line in section.answer]
    if summary.setup.data.dropped:
        lines.append(("Left out", f"{count(len(summary.setup.data.dropped), 'row')} with no target"))
    lines += [("Optimism", _optimism(summary)), ("Stability", _stability(summary))]
    oracle = found.oracle
    if oracle:
        text = f"the θ best on test scores {number(oracle.test)}: regret {number(oracle.regret)}"
        lines.append(("Oracle", text))
    permutation = found.permutation
    if permutation:
        shuffles = count(len(permutation.scores), "shuffle")
        lines.append(("Permutation", f"{p_value(permutation.p_value)} from {shuffles} of the target"))
    return [(label, text) for label, text in lines if text]


def meaning(summary: Summary) -> str:
    """Say what the estimate is an estimate of."""
    text = "The estimate is of the whole procedure at this sample size, not of the one delivered model."
    if not summary.conclusions.tested:
        text = "No rows were kept for a test, so this is a validation score."
    elif len(summary.assessment.winners) == 1:
        text = "The delivered model is the one that was tested."
    return f"Cost is the mean for a row. {text}" if summary.setup.settings["costs"] else text


def interval_sources(summary: Summary) -> str:
    """Say which intervals rest on the fold scores, if any do."""
    estimates = summary.conclusions.estimates
    splits = len(summary.assessment.winners)
    names = [
        metric_name(name)
        for name, each in estimates.items()
        if each.method == "folds" and each.low is not None
    ]
    if not names or splits == 1:
        return ""
    subject = "The intervals"
    if len(names) < len(estimates):
        subject += f" of {', '.join(names)}"
    return f"{subject} rest on the {splits:,} fold scores, not on the rows."


def candidate_table(found: Conclusions) -> list[list[str]]:
    """Return the header, and then a row for each candidate."""
    rows = [["Candidate", score_name(found), "95% interval", "Weight" if found.blend else "Wins", "Chosen θ"]]
    for name, own in found.candidates.items():
        value = number(own.estimate.value) if own.estimate else "failed"
        part = percent(found.selected.weights.get(name, 0)) if found.blend else str(own.wins)
        rows.append([name, value, interval(own.estimate), part, assignments(own.params or {})])
    return rows


def _candidates_as_text(found: Conclusions) -> str:
    """A blend's members come first, and those that it does not use are shown while there is room."""
    header, *rows = candidate_table(found)
    notes = verdicts(found)[:MOST_VERDICTS]
    if found.blend:
        weights = found.selected.weights
        rows.sort(key=lambda row: -weights.get(row[0], 0))
        room = max(MOST_BESIDE_BLEND, len(weights))
        if rows[room:]:
            notes.append(f"The blend does not use {listed([row[0] for row in rows[room:]], 4)}.")
        rows = rows[:room]
        single = found.blend.single
        if number(single.value) not in [row[1] for row in rows]:
            notes.append(f"The {UNBLENDED}, as each fold chose it, scored {number(single.value)}.")
    if not any(row[-1] for row in rows):
        header[-1] = ""
    return "\n".join([columns([header, *rows]), *notes])


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows of text in aligned columns."""
    cells = [[shorten(" ".join(printable(cell).splitlines()), 200) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_text(summary: Summary) -> str:
    """Return the result as the terminal shows it."""
    found = summary.conclusions
    parts = ["\n".join(filter(None, [columns(answer(summary)), meaning(summary), interval_sources(summary)]))]
    if len(found.candidates) > 1:
        parts.append(_candidates_as_text(found))
    for section in sections(summary).values():
        # Where a line above gives the answer, only a worry needs the details.
        tables = [table for table in section.tables if table.has_flags or not section.answer]
        parts += map(_table_as_text, tables)
        if tables:
            parts[-1] += f"\n{section.note}".rstrip()
    parts.append("\n".join(f"Warning ({warning.code}): {warning.message}" for warning in found.warnings))
    return printable("\n\n".join(filter(None, parts)))


def _score_rows(table: ScoreTable, scores: list[Score]) -> list[list[str]]:
    """Return the header, and then a row of text for each of these scores of the table."""
    rows = [[table.column or table.label_heading, "Rows", table.score_heading, "95% interval", ""]]
    for score in scores:
        label = "(missing)" if score.label is None else str(score.label)
        rows.append([label, f"{score.rows or 0:,}", number(score.value), interval(score), score.flag])
    is_shown = [True, table.counts_rows, True, table.has_intervals, True]
    return [list(compress(row, is_shown)) for row in rows]


def _table_as_text(table: ScoreTable) -> str:
    return f"{columns(_score_rows(table, table.leading(MOST_LINES)))}\n{table.left_out(MOST_LINES)}".rstrip()
