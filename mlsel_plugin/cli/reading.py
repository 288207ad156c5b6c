"""mlsel list, show, compare and delete."""

import sys
from datetime import datetime
from pathlib import Path

import click

from mlsel_plugin.cli.common import json_option, run_argument, say, say_json, store_option, writing
from mlsel_plugin.errors import MlselError
from mlsel_plugin.text import number, shorten


@click.command("list")
@click.option("--experiment", metavar="NAME", help="By default every experiment.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="The newest so many.")
@store_option
@json_option
def list_studies(experiment: str | None, limit: int, tracking_uri: str | None, as_json: bool) -> None:
    """List studies, the unfinished ones too."""
    from mlsel_plugin.api.console import tell
    from mlsel_plugin.journal.journal import Journal
    from mlsel_plugin.report import wording
    from mlsel_plugin.tracking.reading import Store, overview

    store, journals = Store(tracking_uri), {journal.token: journal for journal in Journal.all()}
    studies, rows = [], [["Run", "Started", "Name", "Status", "Selected", "Estimate"]]
    for run in store.studies(experiment, limit) if store.exists() else ():
        study, journal = overview(run, store.uri), journals.get(run.data.tags.get("mlsel.journal", ""))
        remedy = None
        if journal and not journal.is_held():
            try:
                remedy = "sync" if journal.facts.is_complete else "resume"
            except MlselError as error:
                tell(str(error))
        studies.append(study | {"needs": remedy})
        status, score = study["status"] + (f" (needs mlsel {remedy})" if remedy else ""), "-"
        if estimate := study["estimate"]:
            kind = f"{'test' if study['tested'] else 'validation'} {study['metric']}"
            value, low, high = (number(estimate[part]) for part in ("value", "low", "high"))
            score = f"{kind} {value} ({low} to {high})"
            score += ", optimistic" * estimate["optimistic"]
        started = datetime.fromtimestamp(study["start_time"] / 1000).strftime("%Y-%m-%d %H:%M")
        rows.append(
            [study["run_id"], started, shorten(study["name"], 40), status, study["selected"] or "-", score]
        )
    if as_json:
        say_json(studies)
    else:
        say(wording.columns(rows) if studies else "There is no study here yet. `mlsel run` makes one.")


@click.command()
@run_argument
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Write the report to this file."
)
@store_option
@json_option
def show(run_id: str, html: Path | None, tracking_uri: str | None, as_json: bool) -> None:
    """Print a study's result. RUN is its run id, or the start of it."""
    from mlsel_plugin.api.calls import load
    from mlsel_plugin.cli.screens import show_result

    result = load(run_id, tracking_uri=tracking_uri)
    if html:
        from mlsel_plugin.report.page import render

        page = render(result._record)
        with writing(html):
            html.write_text(page, encoding="utf-8")
    show_result(result, as_json)


@click.command()
@click.argument("run_ids", metavar="RUN RUN...", nargs=-1, required=True)
@store_option
@json_option
def compare(run_ids: tuple[str, ...], tracking_uri: str | None, as_json: bool) -> None:
    """Set studies side by side, with a paired test where they share their rows and outer splits."""
    from mlsel_plugin.conclusions.comparing import compare_studies
    from mlsel_plugin.report import wording
    from mlsel_plugin.stats.comparisons import Comparison
    from mlsel_plugin.tracking.reading import LoggedStudy, overview

    logged = {
        each.place.study: each for each in (LoggedStudy.find(run_id, tracking_uri) for run_id in run_ids)
    }
    if len(logged) < 2:
        raise MlselError("Give two different studies or more. `mlsel list` shows them.")
    summaries = {run_id: each.record.summary for run_id, each in logged.items()}
    paired, unpaired = compare_studies(summaries)
    if as_json:
        studies = [overview(each.run, each.store.uri) for each in logged.values()]
        say_json({"studies": studies, "comparisons": paired, "unpaired": unpaired})
        return
    names = {
        run_id: f"{shorten(each.conclusions.name, 40)} ({run_id[:8]})" for run_id, each in summaries.items()
    }
    rows = [["Study", "Selected", "Estimate"]]
    for run_id, summary in summaries.items():
        (_, choice), (score, value), *_ = wording.answer(summary)
        rows.append([names[run_id], shorten(choice, 60), f"{score} {value}"])
    say(wording.columns(rows) + "\n")
    for each in paired:
        pair = Comparison.model_validate(each | {"a": names[each["a"]], "b": names[each["b"]]})
        direction = next(
            m.greater_is_better for m in summaries[each["a"]].setup.metrics if m.name == each["metric"]
        )
        difference = f"{each['metric']} {number(pair.difference)}, 95% interval {wording.interval(pair)}"
        say(f"{wording.verdict(pair, direction)} Paired difference in {difference}.")
    for each in unpaired:
        say(
            f"{names[each['a']]} and {names[each['b']]} allow no paired test. They differ in: "
            f"{', '.join(each['differs'])}."
        )


@click.command()
@run_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask first, as it does in a terminal.")
@store_option
@json_option
def delete(run_id: str, yes: bool, tracking_uri: str | None, as_json: bool) -> None:
    """Delete a study with all its nested runs. MLflow can restore them until `mlflow gc` is run."""
    from mlsel_plugin.journal.journal import Journal
    from mlsel_plugin.tracking.reading import LoggedStudy

    study = LoggedStudy.find(run_id, tracking_uri)
    if sys.stdin.isatty() and not yes:
        click.confirm(f"Delete the study {study.place.study}?", abort=True, err=True)
    journal = next(
        (each for each in Journal.all() if each.token == study.run.data.tags.get("mlsel.journal")), None
    )
    if journal:
        with journal.locked():
            deleted = study.delete()
            journal.discard()
    else:
        deleted = study.delete()
    if as_json:
        say_json({"run_id": study.place.study, "deleted": deleted})
    else:
        say(f"Deleted {study.place.study}: {deleted:,} runs.")
