"""mlsel run, resume and sync."""

import json
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from mlsel_plugin.cli.common import (
    json_option,
    run_argument,
    say,
    say_json,
    stdout_kept_clear,
    store_option,
)
from mlsel_plugin.errors import NOT_UPLOADED, MlselError

set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key, such as protocol.outer=3."
)


@click.command()
@click.argument("source", metavar="STUDY.yaml|DATA.csv")
@click.option("--target", metavar="COLUMN", help="The column to predict.")
@set_option
@click.option("--experiment", metavar="NAME", help="By default MLflow's own setting.")
@store_option
@click.option("--dry-run", is_flag=True, help="Check everything and print the plan, but fit and log nothing.")
@json_option
@click.option("--caller", hidden=True, help="The folder in which `mlflow run` was called.")
def run(
    source: str,
    target: str | None,
    overrides: tuple[str, ...],
    experiment: str | None,
    tracking_uri: str | None,
    dry_run: bool,
    as_json: bool,
    caller: str | None,
) -> None:
    """Run a study, from a study file or from a table alone."""
    from mlsel_plugin.cli import screens
    from mlsel_plugin.config.studyfile import Origin, load_study

    if caller:
        source = _as_the_caller_meant(source, Path(caller))
    origin = Origin(
        source,
        str(Path.cwd()),
        target,
        [*overrides, *_keys(experiment=experiment, tracking_uri=tracking_uri)],
    )
    with stdout_kept_clear() as stdout:
        study = load_study(origin)
        if not dry_run:
            from mlsel_plugin.api.calls import live_result
            from mlsel_plugin.runner.start import start

            screen = screens.Screen(study.settings.progress, None if as_json else stdout)
            done = start(study, screen, origin)
    if dry_run:
        screens.show_plan(study, as_json)
    else:
        screens.show_end(live_result(done), done.uri, as_json)


@click.command()
@run_argument
@set_option
@store_option
@json_option
def resume(run_id: str, overrides: tuple[str, ...], tracking_uri: str | None, as_json: bool) -> None:
    """Finish an interrupted study. --set can change the executor, such as n_jobs."""
    from mlsel_plugin.api.calls import completed, live_result
    from mlsel_plugin.cli import screens
    from mlsel_plugin.config.studyfile import Origin, load_study
    from mlsel_plugin.runner import recovery, start

    journal = recovery.find_journal(run_id, tracking_uri)
    if journal is None or "ending" in journal.facts:
        screens.show_result(completed(run_id, journal, tracking_uri), as_json)
        return
    if journal.facts["origin"] is None:
        raise MlselError(f'This study began in Python. Call mlsel.resume("{run_id}", X, y, candidates=...).')
    origin = Origin(**journal.facts["origin"])
    origin = replace(origin, overrides=[*origin.overrides, *overrides, *_keys(tracking_uri=tracking_uri)])
    with stdout_kept_clear() as stdout:
        study = load_study(origin)
        done = start.restart(
            study, screens.Screen(study.settings.progress, None if as_json else stdout), journal
        )
    screens.show_end(live_result(done), done.uri, as_json)


@click.command()
@store_option
@json_option
def sync(tracking_uri: str | None, as_json: bool) -> None:
    """Upload what a tracking store has not yet received."""
    from mlsel_plugin.api.console import Terminal
    from mlsel_plugin.journal.journal import Journal
    from mlsel_plugin.runner import recovery
    from mlsel_plugin.tracking.connection import resolve_uri, storable

    lines: list[dict[str, Any]] = []
    for journal in Journal.all():
        if tracking_uri and storable(resolve_uri(tracking_uri)) != journal.facts.get("uri"):
            continue
        status, message = "running", "still running"
        if not journal.is_held():
            try:
                with closing(Terminal(None)) as terminal:
                    recovery.sync(journal, tracking_uri, terminal.note, terminal.uploading)
                status, message = "complete", "complete"
                if "ending" not in journal.facts:
                    status, message = (
                        "interrupted",
                        f"uploaded so far. To finish it: mlsel resume {journal.run_id}",
                    )
            except MlselError as error:
                status, message = "waiting", f"not uploaded. {error}"
        if journal.run_id or status == "waiting":
            lines.append({"run_id": journal.run_id, "status": status, "message": message})
    if as_json:
        say_json(lines)
    else:
        say(
            "\n".join(f"{line['run_id']}: {line['message']}" for line in lines) or "Nothing waits for upload."
        )
    if any(line["status"] == "waiting" for line in lines):
        raise SystemExit(NOT_UPLOADED)


def _keys(**values: str | None) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items() if value]


def _as_the_caller_meant(source: str, caller: Path) -> str:
    """`mlflow run` starts us in the project's folder, where the caller's relative paths lead nowhere."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if uri.startswith("sqlite:///"):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{caller / uri.removeprefix('sqlite:///')}"
    return str(caller / source) if not Path(source).exists() and (caller / source).exists() else source
