"""mlsel list, show, compare, verify and delete."""

import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlsel_plugin.cli.common import (
    json_option,
    run_argument,
    say,
    say_json,
    stdout_kept_clear,
    store_option,
    writing,
)
from mlsel_plugin.data.text import count, number, shorten
from mlsel_plugin.errors import FAILED, MlselError

if TYPE_CHECKING:
    from mlflow.entities import Run

    from mlsel_plugin.tracking.journal import Journal


@click.command("list")
@click.option("--experiment", metavar="NAME", help="By default every experiment.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="The newest so many.")
@store_option
@json_option
def list_studies(experiment: str | None, limit: int, tracking_uri: str | None, as_json: bool) -> None:
    """List studies, the unfinished ones too."""
    from mlsel_plugin.report import wording
    from mlsel_plugin.tracking.journal import Journal
    from mlsel_plugin.tracking.reading import Store, overview

    store = Store(tracking_uri)
    journals = {journal.token: journal for journal in Journal.all()}
    runs = store.studies(experiment, limit) if store.exists() else []
    studies = []
    for run in runs:
        study = overview(run, store.uri)
        journal = journals.get(run.data.tags.get("mlsel.journal", ""))
        studies.append(study | {"needs": _needed_command(study["status"], journal)})
    if as_json:
        say_json(studies)
    elif studies:
        header = ["Run", "Started", "Name", "Status", "Selected", "Estimate"]
        say(wording.columns([header, *map(_list_row, studies)]))
    else:
        say("There is no study here yet. `mlsel run` makes one.")


def _needed_command(status: str, journal: "Journal | None") -> str | None:
    from mlsel_plugin.api.console import tell

    if status == "DELETED":
        return "delete"
    if journal is None or journal.is_held():
        return None
    try:
        return "sync" if journal.facts.is_complete else "resume"
    except MlselError as error:
        tell(str(error))
        return None


def _list_row(study: dict[str, Any]) -> list[str]:
    status, estimate, score = study["status"], study["estimate"], "-"
    if study["needs"]:
        status += f" (needs mlsel {study['needs']})"
    if estimate:
        kind = "test" if study["tested"] else "validation"
        value, low, high = (number(estimate[part]) for part in ("value", "low", "high"))
        score = f"{kind} {study['metric']} {value} ({low} to {high})"
        if estimate["optimistic"]:
            score += ", optimistic"
    started = datetime.fromtimestamp(study["start_time"] / 1000).strftime("%Y-%m-%d %H:%M")
    return [study["run_id"], started, shorten(study["name"], 40), status, study["selected"] or "-", score]


@click.command()
@run_argument
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Write the report to this file."
)
@click.option(
    "--compare", "metric", metavar="METRIC", help="Print the test of each pair of candidates instead."
)
@click.option(
    "--table", type=click.Choice(["csv", "markdown", "latex"]), help="Print a table for a paper instead."
)
@click.option(
    "--of",
    metavar="NAME",
    help="Which table: candidates (the default), differences, or a setting such as importance.",
)
@store_option
@json_option
def show(
    run_id: str,
    html: Path | None,
    metric: str | None,
    table: str | None,
    of: str | None,
    tracking_uri: str | None,
    as_json: bool,
) -> None:
    """Print a study's result. RUN is its run id, or the start of it."""
    from mlsel_plugin.api.calls import load
    from mlsel_plugin.cli.screens import show_comparisons, show_result
    from mlsel_plugin.report import paper
    from mlsel_plugin.tracking.reading import Store

    if table and (as_json or metric):
        raise MlselError("--table prints the table alone. Leave out --json and --compare.")
    if of and not table:
        raise MlselError("--of names a table. Also give its form: --table csv, markdown or latex.")
    run = Store(tracking_uri).study_run(run_id)
    result = load(run.info.run_id, tracking_uri=tracking_uri)
    _tell_if_deleted(run, bool(as_json or table))
    if html:
        from mlsel_plugin.report.page import render

        page = render(result._record)
        with writing(html):
            html.write_text(page, encoding="utf-8")
    if table:
        click.echo(paper.table(result._record.summary, table, of or "candidates"), nl=False)
    elif metric is None:
        show_result(result, as_json)
    else:
        show_comparisons(result.compare(metric), as_json)


@click.command()
@click.argument("run_ids", metavar="RUN RUN...", nargs=-1, required=True)
@click.option("--metric", metavar="NAME", help="Any metric that the studies report. By default their first.")
@store_option
@json_option
def compare(run_ids: tuple[str, ...], metric: str | None, tracking_uri: str | None, as_json: bool) -> None:
    """Set studies side by side, with a paired test where they share their rows and outer splits."""
    from mlsel_plugin.api.calls import find_studies
    from mlsel_plugin.cli.screens import show_studies
    from mlsel_plugin.conclusions.comparing import compare_studies
    from mlsel_plugin.tracking.reading import overview

    logged = find_studies(run_ids, tracking_uri)
    records = {run_id: each.record for run_id, each in logged.items()}
    paired, unpaired = compare_studies(records, metric)
    for each in logged.values():
        _tell_if_deleted(each.run, as_json)
    if as_json:
        say_json({
            "studies": [overview(each.run, each.store.uri) for each in logged.values()],
            "comparisons": [pair.model_dump() for pair in paired],
            "unpaired": [vars(pair) for pair in unpaired],
        })  # fmt: skip
    else:
        show_studies(records, metric, paired, unpaired)


@click.command()
@run_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask first, as it does in a terminal.")
@store_option
@json_option
def delete(run_id: str, yes: bool, tracking_uri: str | None, as_json: bool) -> None:
    """Delete a study with all its nested runs. MLflow can restore them until `mlflow gc` is run."""
    from mlsel_plugin.tracking.journal import Journal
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


def _tell_if_deleted(run: "Run", on_stderr: bool) -> None:
    from mlsel_plugin.tracking.reading import deleted_message, is_deleted

    if is_deleted(run):
        click.echo(f"{deleted_message(run.info.run_id)}\n", err=on_stderr)


MOST_SHOWN = 30


@click.command()
@run_argument
@click.option(
    "--data",
    metavar="FILE",
    help="A table or study file, for checking the digest and repeating fits. This runs logged code.",
)
@click.option("--target", metavar="COLUMN", help="The table's target, if the study had no name for it.")
@click.option(
    "--fits", type=click.IntRange(0), default=10, show_default=True, help="How many fits to repeat."
)
@store_option
@json_option
def verify(
    run_id: str, data: str | None, target: str | None, fits: int, tracking_uri: str | None, as_json: bool
) -> None:
    """Recompute a logged study, and say whether its record is true."""
    from mlsel_plugin.api.verify import verdict
    from mlsel_plugin.config.files.studyfile import Origin
    from mlsel_plugin.tracking.reading import LoggedStudy

    source = Origin(data, str(Path.cwd()), target) if data else None
    with stdout_kept_clear():
        found = verdict.verify(LoggedStudy.find(run_id, tracking_uri), source, fits)
    if as_json:
        say_json({"ok": not found.problems} | asdict(found))
    else:
        for problem in found.problems[:MOST_SHOWN]:
            say(f"Run {problem.run_id or '(gone)'} at {problem.key}: {problem.message}")
        if found.problems:
            say(f"The record is NOT true: {count(len(found.problems), 'problem')}.")
        else:
            say(f"The record is true: its splits, choices, scores and {count(found.runs, 'run')} agree.")
            if data and not found.fits_repeated:
                say("The data is the study's.")
            elif data:
                say(
                    f"The data is the study's, and {count(found.fits_repeated, 'repeated fit')} came out the "
                    "same."
                )
        for line in found.skipped:
            say(line)
    if found.problems:
        raise SystemExit(FAILED)
