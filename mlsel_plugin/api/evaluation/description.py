"""The description of an evaluation's run, in Markdown."""

from collections.abc import Sequence

from mlflow.entities import Run

from mlsel_plugin.api.evaluation import wording
from mlsel_plugin.api.evaluation.answer import Answer
from mlsel_plugin.report.wording import metric_name, with_interval
from mlsel_plugin.tracking.layout.links import BY_NAME
from mlsel_plugin.tracking.layout.markdown import markdown_text, table
from mlsel_plugin.tracking.layout.place import link, tagged
from mlsel_plugin.tracking.models import DeliveredModel


def describe(answer: Answer, models: Sequence[DeliveredModel], run: Run, report: str, has_links: bool) -> str:
    """Return the answer, with links to the report, the studies and each model's other evaluations."""
    home = run.info.experiment_id
    lines = [f"[Report]({link(home, run.info.run_id, f'/artifacts/{report}')})  "] if has_links else []
    scores = "; ".join(with_interval(own).replace("   ", ", ") for own in answer.estimates)
    lines += [f"**{markdown_text(wording.heading(answer))}**  "]
    lines += [markdown_text(f"{metric_name(answer.metric)} {scores}"), ""]
    if promotion := answer.promotion:
        lines += [f"**{markdown_text(wording.outcome(promotion))}** {markdown_text(promotion.reason)}", ""]
    if has_links:
        for own, model in zip(answer.estimates, models, strict=True):
            if model.study:
                study = link(model.study.place.experiment, own.study)
                others = link(home, searchFilter=tagged(evaluated=own.study), orderByKey=BY_NAME)
                named = f"{markdown_text(own.model)}: [study]({study}) {markdown_text(own.about or '')}"
                lines.append(f"- {named}, [all its evaluations]({others})")
    header, *rows = ([markdown_text(cell, 120) for cell in row] for row in wording.table(answer))
    lines += ["", table(header, rows), ""]
    lines += [f"{markdown_text(line)}  " for line in wording.verdicts(answer)]
    lines += [f"- **Warning** `{each.code}` {markdown_text(each.message, 300)}" for each in answer.warnings]
    return "\n".join(lines)
