"""An evaluation as users get it: in words, as a report, and as the result of `mlsel.evaluate`."""

import html
from typing import Any

from pydantic import computed_field

from mlsel_plugin.api.evaluation.answer import Answer, Promotion, Score
from mlsel_plugin.api.evaluation.scoring import CONSTANT
from mlsel_plugin.data.text import count, metric_name, number, quoted
from mlsel_plugin.errors import printable
from mlsel_plugin.features import calibration
from mlsel_plugin.features.gate import outcome as gate_outcome
from mlsel_plugin.features.ranges import SubgroupCoverage
from mlsel_plugin.features.subgroups import Subgroup
from mlsel_plugin.report.names import Names
from mlsel_plugin.report.page import templates
from mlsel_plugin.report.standings import Ruler
from mlsel_plugin.report.wording import columns, interval, verdict

MOST_SUBGROUPS = 20


def heading(answer: Answer) -> str:
    """Say which rows were scored."""
    groups = f" in {count(answer.groups, 'group')}" if answer.groups else ""
    period = f", from {answer.period[0]} to {answer.period[1]}" if answer.period else ""
    return f"{answer.name}: {count(answer.rows, 'row')}{groups}{period}"


def agreement(score: Score) -> str:
    """Say how the score stands to the study's estimate."""
    if score.agrees is None or score.expected is None:
        return "-"
    if score.agrees:
        return "yes"
    is_greater = (score.value or 0) > (score.expected.value or 0)
    return "no, better" if is_greater == score.greater_is_better else "no, worse"


def expected(score: Score) -> str:
    """Return the study's estimate with its interval."""
    if score.expected is None or score.expected.value is None:
        return "-"
    flag = ", optimistic" if score.expected.optimistic else ""
    return f"{number(score.expected.value)} ({interval(score.expected)}{flag})"


def table(answer: Answer) -> list[list[str]]:
    """Return the header, and then a row for each metric and model."""
    rows = [["Model", "Metric", "New rows", "95% interval", "Study's estimate", "Agrees"]]
    for metric in answer.estimates[0].metrics:
        for own in answer.estimates:
            score = own.metrics[metric]
            cells = number(score.value), interval(score), expected(score), agreement(score)
            rows.append([own.model, metric_name(metric), *cells])
        if metric == answer.metric and answer.baseline:
            cells = number(answer.baseline.value), interval(answer.baseline), "-", "-"
            rows.append([CONSTANT, metric_name(metric), *cells])
    return rows


def remarks(answer: Answer) -> list[str]:
    """Compare each pair of models, unless the promotion's reason does, and say what the numbers assume."""
    reason = answer.promotion.reason if answer.promotion else ""
    lines = [verdict(pair) for pair in answer.comparisons if verdict(pair) not in reason]
    lines += [verdict(own.own_baseline.comparison) for own in answer.estimates if own.own_baseline]
    lines += [f"{own.model}: its {own.ranges}." for own in answer.estimates if own.ranges]
    lines += [
        f"{own.model}: Calibration {calibration.wording(own.calibration, answer.positive)}."
        for own in answer.estimates
        if own.calibration and own.calibration.is_off
    ]
    if any(own.approximate for own in answer.estimates):
        lines.append("The rows are in time order, so the intervals and tests are approximate.")
    lines += [
        f"{own.model} does not name its columns. It got {quoted(own.by_position)}, in this order."
        for own in answer.estimates
        if own.by_position
    ]
    if answer.copies:
        lines.append(
            f"Rows that repeat an earlier one: {answer.copies:,}. A row and its copies are one unit of the "
            "intervals and tests."
        )
    if answer.dropped_rows:
        lines.append(f"Rows left out for want of a target: {answer.dropped_rows:,}.")
    if answer.assumed_new:
        lines.append("Where a model's training rows are unknown, these rows were assumed to be new.")
    return lines


def decisions(answer: Answer) -> list[tuple[str, str]]:
    """Return what became of the requirements and of the alias, each with its reason."""
    lines = []
    if answer.require is not None:
        own = answer.estimates[0].own_baseline
        rival = f"{CONSTANT} and {own.name}" if own else CONSTANT
        heading, reason = gate_outcome(answer.require, answer.unmet, rival)
        lines.append((f"{heading}: {answer.estimates[0].model}.", reason))
    if answer.promotion:
        reason = answer.promotion.reason
        if answer.unmet:
            reason = reason.replace(f" {' '.join(answer.unmet)}", "")
        lines.append((outcome(answer.promotion), reason))
    return lines


def shown_subgroups(groups: list[Subgroup]) -> list[Subgroup]:
    """Return the subgroups that there is room for: the flagged ones, and then the largest."""
    if len(groups) <= MOST_SUBGROUPS:
        return groups
    return sorted(groups, key=lambda each: (not each.clearly_worse, -each.rows))[:MOST_SUBGROUPS]


def shown_coverage(groups: list[SubgroupCoverage]) -> list[SubgroupCoverage]:
    """Return the same of the subgroups in which ranges were measured."""
    if len(groups) <= MOST_SUBGROUPS:
        return groups
    return sorted(groups, key=lambda each: (not each.too_narrow, -each.rows))[:MOST_SUBGROUPS]


def subgroup_table(answer: Answer, column: str) -> list[list[str]]:
    """Return the header, and then a row for each model and subgroup of a column."""
    rows = [["Model", column, "Rows", metric_name(answer.metric), "95% interval", "Constant", ""]]
    for own in answer.estimates:
        for each in shown_subgroups(own.subgroups.get(column, [])):
            label = "(missing)" if each.group is None else str(each.group)
            span = "-" if each.low is None else f"{number(each.low)} to {number(each.high)}"
            flag = "clearly worse" if each.clearly_worse else ""
            rows.append(
                [own.model, label, f"{each.rows:,}", number(each.value), span, number(each.baseline), flag]
            )
    return rows


def outcome(promotion: Promotion) -> str:
    """Say what became of the alias."""
    if promotion.pending:
        return f"Being promoted: {promotion.alias} is about to be moved to {promotion.winner}."
    if promotion.promoted:
        return f"Promoted: {promotion.alias} points at {promotion.after}."
    if promotion.after != promotion.before:
        return f"Not promoted: {promotion.alias} was moved by someone else."
    return f"Not promoted: {promotion.alias} was not moved."


def as_text(answer: Answer) -> str:
    """Return the answer as the terminal shows it."""
    subgroup_columns = dict.fromkeys(column for own in answer.estimates for column in own.subgroups)
    parts = [
        "\n".join([heading(answer), columns(table(answer))]),
        "\n".join(f"{own.model} is {own.about}." for own in answer.estimates if own.about),
        *(columns(subgroup_table(answer, column)) for column in subgroup_columns),
        "\n".join([*(own.verdict for own in answer.estimates), *remarks(answer)]),
        "\n".join(f"Warning ({warning.code}): {warning.message}" for warning in answer.warnings),
        "\n".join(f"{decision} {reason}" for decision, reason in decisions(answer)),
    ]
    return printable("\n\n".join(filter(None, parts)))


def render(answer: Answer) -> str:
    """Return the report: one HTML file that needs nothing else."""
    rulers = {}
    for metric in answer.estimates[0].metrics:
        scores = [own.metrics[metric] for own in answer.estimates]
        shown = [*scores, *(score.expected for score in scores if score.expected)]
        if metric == answer.metric and answer.baseline:
            shown.append(answer.baseline)
        rulers[metric] = Ruler.over(end for each in shown for end in (each.low, each.value, each.high))
    names = [answer.name]
    for own in answer.estimates:
        names += [own.model, *own.moved, *own.subgroups]
        names += [str(each.group) for groups in own.subgroups.values() for each in shown_subgroups(groups)]
    page = templates().get_template("evaluation.html")
    return page.render(
        answer=answer,
        names=Names(names),
        rulers=rulers,
        heading=heading(answer),
        decisions=decisions(answer),
        remarks=remarks(answer),
        agreement=agreement,
        shown_subgroups=shown_subgroups,
        shown_coverage=shown_coverage,
    )


class Evaluation(Answer):
    """The answer, and the run that holds it. `log_error` says why, if MLflow does not have all of it."""

    run_id: str | None
    url: str | None
    log_error: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def promoted(self) -> bool:
        """Whether an alias was moved."""
        return self.promotion is not None and self.promotion.promoted

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, as `--json` prints it."""
        return self.model_dump(mode="json")

    def __repr__(self) -> str:
        return as_text(self) + (f"\n\nRun {self.run_id}" if self.run_id else "")

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        page = html.escape(render(self))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 600px; border: 0"></iframe>'
