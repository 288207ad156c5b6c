"""An evaluation in plain words, for the terminal, the run's description and the report alike."""

from mlsel_plugin.api.evaluation.answer import Answer, Promotion, Score
from mlsel_plugin.data.text import count, number
from mlsel_plugin.errors import printable
from mlsel_plugin.report.wording import columns, interval, metric_name, verdict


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
