"""The report: one HTML file that needs nothing else."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mlsel_plugin import text
from mlsel_plugin.record.record import Record
from mlsel_plugin.report import drawing, folds, wording
from mlsel_plugin.report.diagnostics import diagnostics
from mlsel_plugin.report.methods import methods
from mlsel_plugin.report.names import abridge
from mlsel_plugin.report.overfitting import overfitting_curve
from mlsel_plugin.report.progress import progress, trial_counts
from mlsel_plugin.report.regression import fitted_curve
from mlsel_plugin.report.standings import Standings

MOST_DRAWN, LONGEST_TEXT = 8, 2000


def render(record: Record) -> str:
    """Return the report. Every list and picture has a limit, so the page does not grow with the study."""
    record = record.shared()  # the page goes wherever the record goes
    standings = Standings.of(record.conclusions)
    drawn = standings.names[:MOST_DRAWN]
    with drawing.house_style():
        pictures = {
            "curves": {name: overfitting_curve(record, name) for name in drawn},
            "searches": [search for name in drawn if (search := progress(record, name))],
            "diagnostics": diagnostics(record),
            "fitted_curve": fitted_curve(record),
        }
    page = templates().get_template("page.html")
    return page.render(
        pictures,
        summary=record.summary,
        found=record.conclusions,
        setup=record.setup,
        standings=standings,
        drawn=drawn,
        trial_counts=trial_counts(record),
        splits=folds.splits(record),
        methods=methods(record.summary),
    )


@cache
def templates() -> Environment:
    """Return the templates of the study's and the evaluation's reports."""
    environment = Environment(
        loader=PackageLoader("mlsel_plugin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_harmless,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": text.number,
        "counted": text.count,
        "shorten": text.shorten,
        "assignments": text.assignments,
        "name": abridge,
        "thousands": "{:,}".format,
        "rows": lambda weight: f"{weight:,.1f}".removesuffix(".0"),
        "percent": "{:.0%}".format,
    }
    environment.globals |= {"wording": wording, "folds": folds, "drawing": drawing}
    return environment


def _harmless(value: Any) -> Any:
    """Shorten the user's text, and spell out control characters that could reorder the page."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.printable(text.shorten(value, LONGEST_TEXT))
    return value
