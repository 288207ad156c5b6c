"""A result in plain words, for the terminal, the run's description and the report alike."""

from collections.abc import Callable, Sequence
from typing import Any

from mlsel_plugin.record.summary import Conclusions, Estimate, Summary
from mlsel_plugin.stats.comparisons import Comparison
from mlsel_plugin.text import assignments, count, number, printable, shorten

METRIC_NAMES = {"mse": "MSE", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "roc_auc": "ROC AUC", "f1": "F1"}
SIGNIFICANT = 0.05
MOST_VERDICTS = 4


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " "))


def score_name(found: Conclusions, metric: str | None = None) -> str:
    return f"{'Test' if found.tested else 'Validation'} {metric_name(metric or found.metric)}"


def interval(estimate: Estimate | Comparison | None) -> str:
    return (
        "-"
        if estimate is None or estimate.low is None
        else f"{number(estimate.low)} to {number(estimate.high)}"
    )


def with_interval(estimate: Estimate) -> str:
    notes = [note for note in ("approximate", "optimistic") if getattr(estimate, note)]
    span = "no interval" if estimate.low is None else f"95% interval {interval(estimate)}"
    return f"{number(estimate.value)}   {span}" + (f" ({', '.join(notes)})" if notes else "")


def choice(candidate: str, params: dict[str, Any] | None) -> str:
    return f"{candidate} ({assignments(params)})" if params else candidate


def protocol_name(protocol: dict[str, Any]) -> str:
    def folds(key: str) -> str:
        return "leave-one-out" if protocol[key] == "loo" else str(protocol[key]).partition("(")[0]

    repeats = f", {protocol['repeats']} repeats" if protocol.get("repeats", 1) > 1 else ""
    test = f", {protocol['test']:.0%} test" if protocol.get("test") else ", no test rows"
    if protocol["kind"] == "nested":
        unit = " folds" * isinstance(protocol["inner"], int)
        return f"nested CV, {folds('outer')} x {folds('inner')}{unit}{repeats}"
    if protocol["kind"] == "holdout":
        return f"holdout, {protocol['validation']:.0%} validation{test}"
    return f"{folds('folds')}{'-fold' * isinstance(protocol['folds'], int)} CV{repeats}{test}"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def verdict(pair: Comparison, greater_is_better: bool) -> str:
    if pair.p_holm >= SIGNIFICANT:
        return f"The data cannot tell {pair.a} and {pair.b} apart ({p_value(pair.p_holm)})."
    better, worse = (pair.a, pair.b) if (pair.difference > 0) == greater_is_better else (pair.b, pair.a)
    return f"{better} is better than {worse} by {number(abs(pair.difference))} ({p_value(pair.p_holm)})."


def verdicts(found: Conclusions) -> list[str]:
    """Of every pair where there are few, and else of the selected candidate's."""
    pairs = found.comparisons
    if len(pairs) > MOST_VERDICTS:
        pairs = [pair for pair in pairs if found.selected.candidate in (pair.a, pair.b)]
    return [verdict(pair, found.greater_is_better) for pair in pairs]


def answer(summary: Summary) -> list[tuple[str, str]]:
    """Labelled lines, the answer first."""
    found, roles = summary.conclusions, summary.setup.data.roles
    protocol = protocol_name(summary.setup.protocol)
    protocol += ", whole groups" * ("groups" in roles) + ", in time order" * ("time" in roles)
    lines = [
        ("Selected", choice(found.selected.candidate, found.selected.params)),
        (score_name(found), f"{with_interval(found.estimate)}   {protocol}"),
    ]
    lines += [
        (score_name(found, m), with_interval(e)) for m, e in found.estimates.items() if m != found.metric
    ]
    if baseline := found.baseline:
        removed = (
            f"; the model removes {baseline.skill:.0%} of its error" if (baseline.skill or 0) > 0 else ""
        )
        lines.append(("Baseline", f"{number(baseline.estimate.value)} without the features{removed}"))
    if optimism := found.optimism:
        lines.append(
            ("Optimism", f"validation said {number(optimism.validation)}, the test {number(optimism.test)}")
        )
    if (stability := found.stability) and (stability.params or len(found.candidates) > 1):
        same = (
            f", {stability.params:.0%} this very θ" if stability.params else ""
        )  # in a range, θ never recurs
        lines.append((
            "Stability",
            f"{stability.candidate:.0%} of outer folds chose this candidate{same}",
        ))  # fmt: skip
    if oracle := found.oracle:
        lines.append(
            ("Oracle", f"the θ best on test scores {number(oracle.test)}: regret {number(oracle.regret)}")
        )
    if permutation := found.permutation:
        shuffles = count(len(permutation.scores), "shuffle")
        lines.append(("Permutation", f"{p_value(permutation.p_value)} from {shuffles} of the target"))
    return lines


def meaning(summary: Summary) -> str:
    if not summary.conclusions.tested:
        return "No rows were kept for a test, so this is a validation score."
    if len(summary.assessment.winners) == 1:
        return "The delivered model is the one that was tested."
    return "The estimate is of the whole procedure at this sample size, not of the one delivered model."


def candidate_table(found: Conclusions, name_cell: Callable[[str], str] = str) -> list[list[str]]:
    """The header, then a row for each candidate."""
    rows = [["Candidate", score_name(found), "95% interval", "Wins", "Chosen θ"]]
    for name, own in found.candidates.items():
        value = number(own.estimate.value) if own.estimate else "failed"
        rows.append(
            [name_cell(name), value, interval(own.estimate), str(own.wins), assignments(own.params or {})]
        )
    return rows


def columns(rows: Sequence[Sequence[str]]) -> str:
    cells = [[shorten(" ".join(printable(cell).splitlines()), 200) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_text(summary: Summary) -> str:
    found = summary.conclusions
    parts = [f"{columns(answer(summary))}\n{meaning(summary)}"]
    if len(found.candidates) > 1:
        parts.append("\n".join([columns(candidate_table(found)), *verdicts(found)]))
    parts.append("\n".join(f"Warning ({warning.code}): {warning.message}" for warning in found.warnings))
    return printable("\n\n".join(filter(None, parts)))
