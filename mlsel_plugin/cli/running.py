"""mlsel run, resume and sync."""

import json
import os
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mlsel_plugin.cli.common import (
    Bounds,
    json_option,
    require_option,
    run_argument,
    say,
    say_json,
    stdout_kept_clear,
    store_option,
)
from mlsel_plugin.errors import FAILED, NOT_UPLOADED, UNMET, MlselError, log_failure

if TYPE_CHECKING:
    from mlsel_plugin.config.files.studyfile import Origin
    from mlsel_plugin.tracking.journal import Journal

set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of the study file."
)


@click.command()
@click.argument("source", metavar="STUDY.yaml|DATA.csv")
@click.option("--target", metavar="COLUMN", help="The column to predict.")
@require_option
@set_option
@click.option("--experiment", metavar="NAME", help="By default MLflow's own setting.")
@store_option
@click.option(
    "--dry-run", is_flag=True, help="Check everything, time a few fits, and print the plan. Log nothing."
)
@json_option
@click.option("--caller", hidden=True, help="The folder in which `mlflow run` was called.")
def run(
    source: str,
    target: str | None,
    required: Bounds | None,
    overrides: tuple[str, ...],
    experiment: str | None,
    tracking_uri: str | None,
    dry_run: bool,
    as_json: bool,
    caller: str | None,
) -> None:
    """Run a study, from a study file or from a table alone."""
    began = time.monotonic()
    from mlsel_plugin.api.dry_run import dry_run_of
    from mlsel_plugin.cli import screens
    from mlsel_plugin.config.files.studyfile import Origin, load_study
    from mlsel_plugin.features.gate import with_bounds

    if caller:
        source = as_the_caller_meant(source, Path(caller))
    origin = Origin(
        source,
        str(Path.cwd()),
        target,
        [*overrides, *_keys(experiment=experiment, tracking_uri=tracking_uri)],
    )
    if required is not None:
        with origin.place():
            bounds = with_bounds(dict(origin.read())["require"], required)
        # In one override, since a metric's name may have a dot.
        origin = replace(origin, overrides=[*origin.overrides, f"require={json.dumps(bounds or True)}"])
    if dry_run:
        with stdout_kept_clear():
            plan = dry_run_of(load_study(origin))
        screens.show_plan(plan, as_json)
    else:
        _run_and_show(origin, None, as_json, began)


@click.command()
@run_argument
@set_option
@store_option
@json_option
def resume(run_id: str, overrides: tuple[str, ...], tracking_uri: str | None, as_json: bool) -> None:
    """Finish an interrupted study.

    It also repeats a last fit that failed. --set can change n_jobs, scheduler and fit_timeout.
    """
    from mlsel_plugin.api.calls import completed
    from mlsel_plugin.api.runner import recovery
    from mlsel_plugin.api.runner.saved_settings import check_modules, check_no_overrides
    from mlsel_plugin.cli import screens

    journal = recovery.find_journal(run_id, tracking_uri)
    if journal is None or journal.facts.is_complete:
        result = completed(run_id, journal, tracking_uri)
        check_no_overrides(result._record, overrides)
        screens.show_result(result, as_json)
        if result.passed is False:
            raise SystemExit(UNMET)
        return
    origin = journal.facts.origin
    if origin is None:
        raise MlselError(f'This study began in Python. Call mlsel.resume("{run_id}", X, y, candidates=...).')
    check_modules(origin.folder, journal.facts.modules)
    later = [*overrides, *_keys(tracking_uri=tracking_uri)]
    origin = replace(origin, overrides=[*origin.overrides, *later])
    _run_and_show(origin, journal, as_json)


@click.command()
@store_option
@json_option
def sync(tracking_uri: str | None, as_json: bool) -> None:
    """Upload what a tracking store has not yet received."""
    from mlsel_plugin.tracking.journal import Journal

    synced = [_sync_one(journal, tracking_uri) for journal in Journal.all()]
    lines = [line for line in synced if line]
    if as_json:
        say_json(lines)
    else:
        text = "\n".join(f"{line['run_id'] or 'A study'}: {line['message']}" for line in lines)
        say(text or "Nothing waits for upload.")
    if any(line["status"] == "waiting" for line in lines):
        raise SystemExit(NOT_UPLOADED)


def _run_and_show(
    origin: "Origin", journal: "Journal | None", as_json: bool, began: float | None = None
) -> None:
    from mlsel_plugin.api.calls import live_result
    from mlsel_plugin.api.runner.start import start
    from mlsel_plugin.cli import screens
    from mlsel_plugin.config.files.studyfile import load_study

    with stdout_kept_clear() as stdout:
        study = load_study(origin, journal.facts.setup if journal else None)
        screen = screens.Screen(study.settings.progress, None if as_json else stdout)
        done = start(study, screen, origin, journal, began)
    result = live_result(done)
    try:
        screens.show_end(result, done.uri, as_json)
        if study.settings.register_as and not as_json:
            _show_version(done.run_id, done.uri)
    finally:  # these matter more than an unfinished upload
        if done.model is None:
            raise SystemExit(FAILED)
        if result.passed is False:
            raise SystemExit(UNMET)


def _show_version(run_id: str, uri: str) -> None:
    from mlsel_plugin.tracking.reading import Store

    with suppress(MlselError):
        version = Store(uri).study_run(run_id).data.tags.get("mlsel.registered")
        if version:
            say(f"Version {version}")


def _sync_one(journal: "Journal", tracking_uri: str | None) -> dict[str, str | None] | None:
    """Upload one journal, and return its line of the output, if it has one."""
    from mlsel_plugin.api.console import Terminal
    from mlsel_plugin.api.runner import recovery
    from mlsel_plugin.tracking.store.connection import resolve_uri, storable

    status = "running"
    message = "still running"
    try:
        if tracking_uri and storable(resolve_uri(tracking_uri)) != journal.facts.uri:
            return None
        if not journal.is_held():
            with closing(Terminal(None)) as terminal:
                recovery.sync(journal, tracking_uri, terminal.note, terminal.uploading)
            status = "complete"
            message = "complete"
            if not journal.facts.is_complete:
                status = "interrupted"
                message = f"uploaded so far. To finish it: mlsel resume {journal.run_id}"
    except MlselError as error:
        log_failure(f"{journal.folder} could not be uploaded.", error)
        status = "waiting"
        message = f"not uploaded. {error}"
    if journal.run_id or status == "waiting":
        return {"run_id": journal.run_id, "status": status, "message": message}
    return None


def _keys(**values: str | None) -> list[str]:
    """Write options as the overrides that mean the same."""
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items() if value]


def as_the_caller_meant(source: str, caller: Path) -> str:
    """Resolve relative paths from the caller's folder, since `mlflow run` starts in the project's."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if uri.startswith("sqlite:///"):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{caller / uri.removeprefix('sqlite:///')}"
    return str(caller / source) if not Path(source).exists() and (caller / source).exists() else source
