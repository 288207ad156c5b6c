"""The report: one HTML file that needs nothing else."""

from functools import cache
from operator import attrgetter

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from mlsel_plugin.data import text
from mlsel_plugin.data.text import listed, metric_name, percent
from mlsel_plugin.features import sections
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import drawing, folds, wording
from mlsel_plugin.report.curves import charts_of
from mlsel_plugin.report.diagnostics import diagnostics, fitted_curve
from mlsel_plugin.report.methods import methods
from mlsel_plugin.report.names import Names, names_in, width
from mlsel_plugin.report.overfitting import overfitting_curve
from mlsel_plugin.report.progress import progress, trial_counts
from mlsel_plugin.report.standings import Ruler, Standings

MOST_DRAWN = 8


def render(record: Record) -> str:
    """Return the report. Every list and picture has a limit, so the page does not grow with the study."""
    record = record.shared()  # the page goes wherever the record goes
    standings = Standings.of(record.conclusions)
    tuned = [name for name in standings.order if wording.is_tuned(record.setup.candidates[name])]
    drawn = tuned[:MOST_DRAWN]
    described = sections(record.summary)
    with drawing.house_style():
        pictures = {
            "curves": {name: overfitting_curve(record, name) for name in drawn},
            "searches": list(filter(None, (progress(record, name) for name in drawn))),
            "charts": {name: charts_of(own) for name, own in described.items()},
            "diagnostics": diagnostics(record),
            "fitted_curve": fitted_curve(record),
        }
    page = templates().get_template("page.html")
    return page.render(
        pictures,
        names=Names(names_in(record)),
        summary=record.summary,
        found=record.conclusions,
        setup=record.setup,
        sections=described,
        standings=standings,
        tuned=tuned,
        drawn=drawn,
        trial_counts=trial_counts(record),
        design=folds.design(record),
        splits=folds.splits(record),
        methods=methods(record),
    )


@cache
def templates() -> Environment:
    """Return the templates of the study's and the evaluation's reports. Each page needs its `names`."""
    environment = Environment(
        loader=PackageLoader("mlsel_plugin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_sentence,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": text.number,
        "counted": text.count,
        "shorten": text.shorten,
        "theta": wording.theta,
        "percent": percent,
        "listed": listed,
        "width": width,
        "ends": attrgetter("low", "value", "high"),
        "name": pass_context(lambda context, name: context["names"].html(name)),
        "plain": pass_context(lambda context, name: escape(context["names"].label(name))),
        "thousands": "{:,}".format,
        "rows": lambda weight: f"{weight:,.1f}".removesuffix(".0"),
    }
    environment.globals |= {
        "wording": wording,
        "folds": folds,
        "drawing": drawing,
        "Names": Names,
        "Ruler": Ruler,
        "metric_name": metric_name,
    }
    return environment


@pass_context
def _sentence(context: Context, value: object) -> object:
    """Pass each text that a template writes through `Names`, since any may quote the user."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return context["names"].sentence(value)
    return value
