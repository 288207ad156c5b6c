"""An evaluation as users get it: in words, as a report, and as the result of `mlsel.evaluate`."""

import html
from typing import Any

from pydantic import computed_field

from mlsel_plugin.api.evaluation.answer import Answer, Promotion, Score
from mlsel_plugin.data.text import count, metric_name, number
from mlsel_plugin.errors import printable
from mlsel_plugin.report.page import templates
from mlsel_plugin.report.standings import Ruler
from mlsel_plugin.report.wording import columns, interval, verdict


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
    return "no, higher" if (score.value or 0) > (score.expected.value or 0) else "no, lower"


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
    return rows


def verdicts(answer: Answer) -> list[str]:
    """Compare each pair of models, and say if the intervals are approximate."""
    lines = [verdict(pair) for pair in answer.comparisons]
    if any(own.approximate for own in answer.estimates):
        lines.append("The rows are in time order, so the intervals and tests are approximate.")
    return lines


def outcome(promotion: Promotion) -> str:
    """Say what became of the alias."""
    if promotion.promoted:
        return f"Promoted: {promotion.alias} points at {promotion.after}."
    return f"Not promoted: {promotion.alias} was not moved."


def as_text(answer: Answer) -> str:
    """Return the answer as the terminal shows it."""
    parts = [
        "\n".join([heading(answer), columns(table(answer))]),
        "\n".join(
            f"{own.model} is {own.about}." for own in answer.estimates if own.about and not own.version
        ),
        "\n".join(verdicts(answer)),
        "\n".join(f"Warning ({warning.code}): {warning.message}" for warning in answer.warnings),
        f"{outcome(answer.promotion)} {answer.promotion.reason}" if answer.promotion else "",
    ]
    return printable("\n\n".join(filter(None, parts)))


def render(answer: Answer) -> str:
    """Return the report."""
    rulers = {}
    for metric in answer.estimates[0].metrics:
        scores = [own.metrics[metric] for own in answer.estimates]
        shown = [*scores, *(score.expected for score in scores if score.expected)]
        rulers[metric] = Ruler.over(end for each in shown for end in (each.low, each.value, each.high))
    words = {"heading": heading, "verdicts": verdicts, "outcome": outcome, "agreement": agreement}
    return templates().get_template("evaluation.html").render(answer=answer, rulers=rulers, words=words)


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
