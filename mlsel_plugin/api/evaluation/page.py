"""The report of an evaluation: one HTML file that needs nothing else."""

from mlsel_plugin.api.evaluation import wording
from mlsel_plugin.api.evaluation.answer import Answer
from mlsel_plugin.report.page import templates
from mlsel_plugin.report.standings import Ruler


def render(answer: Answer) -> str:
    """Return the report."""
    rulers = {}
    for metric in answer.estimates[0].metrics:
        scores = [own.metrics[metric] for own in answer.estimates]
        shown = [*scores, *(score.expected for score in scores if score.expected)]
        rulers[metric] = Ruler.over(end for each in shown for end in (each.low, each.value, each.high))
    return templates().get_template("evaluation.html").render(answer=answer, rulers=rulers, words=wording)
