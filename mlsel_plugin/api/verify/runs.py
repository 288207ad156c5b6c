"""Check that MLflow's runs say what the record says."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mlflow.entities import Run

from mlsel_plugin.api.verify.problems import Problem, agree
from mlsel_plugin.record.storage import Record
from mlsel_plugin.tracking.layout.runs import (
    RESULT_TAG,
    STUDY_KEY,
    clean_key,
    clean_params,
    escaped_key,
    key_of,
    parent_of,
)
from mlsel_plugin.tracking.layout.tree import candidate_metrics, result_line, study_metrics, study_tags

NUMBER = r"-?\d[\d.,e+-]*"
Expected = tuple[str, dict[str, Any], dict[str, str]]  # a run's key, metrics and params


def check_runs(record: Record, runs: list[Run]) -> Iterator[Problem]:
    """Yield a problem for each run that differs. `runs` includes the deleted ones, so that they are named."""
    found: dict[str, Run] = {}
    for run in sorted(runs, key=lambda run: run.info.lifecycle_stage):
        key = run.data.tags.get("mlsel.key", "")
        if found.setdefault(key, run) is not run and run.info.lifecycle_stage == "active":
            yield Problem(key, "The run is there twice.", run.info.run_id)
    unexpected = dict(found)
    for key, metrics, params in _expected(record):
        unexpected.pop(key, None)
        if key not in found or found[key].info.lifecycle_stage != "active":
            yield Problem(key, "The run was deleted." if key in found else "The run is missing.")
            continue
        run = found[key]
        parent = found.get(parent_of(key))
        if key != STUDY_KEY and parent and run.data.tags.get("mlflow.parentRunId") != parent.info.run_id:
            yield Problem(key, "The run has the wrong parent.")
        for name, value in metrics.items():
            logged = run.data.metrics.get(clean_key(name), run.data.metrics.get(escaped_key(name)))
            if not agree(logged, value):
                yield Problem(key, f"Its metric {name} is {logged}, but the record gives {value}.")
        for name, text in params.items():
            param = run.data.params.get(name)
            if param != text:
                yield Problem(key, f"Its param {name} is {param}, but the record gives {text}.")
    if STUDY_KEY in found:
        for name, tag, due in _wrong_tags(found[STUDY_KEY], record):
            yield Problem(STUDY_KEY, f"Its tag {name} is {tag}, but the record gives {due}.")
    for key, run in unexpected.items():
        if run.info.lifecycle_stage == "active":
            yield Problem(key, "The record has no such run.")


def _wrong_tags(study: Run, record: Record) -> Iterator[tuple[str, str | None, str | None]]:
    """Yield the name of each wrong tag of the study's run, its text, and the text that is due."""
    tags = study.data.tags
    for name, due in study_tags(record.conclusions).items():
        if _codes(tags.get(name)) != _codes(due):
            yield name, tags.get(name), due
    if RESULT_TAG in tags and study.info.status == "FINISHED":
        due = result_line(record.conclusions)
        if re.findall(NUMBER, tags[RESULT_TAG]) != re.findall(NUMBER, due):  # the words may change
            yield RESULT_TAG, tags[RESULT_TAG], due


def _codes(tag: str | None) -> set[str]:
    return set((tag or "").split(", "))


def with_run_ids(problems: list[Problem], runs: list[Run]) -> list[Problem]:
    """Return the problems, each with the id of its run."""
    ordered = sorted(runs, key=lambda run: run.info.lifecycle_stage == "active")
    ids = {run.data.tags.get("mlsel.key"): run.info.run_id for run in ordered}
    return [replace(problem, run_id=problem.run_id or ids.get(problem.key)) for problem in problems]


def _expected(record: Record) -> Iterator[Expected]:
    found = record.conclusions
    detail = record.setup.settings["detail"]
    names = [metric.name for metric in record.setup.metrics]

    def scores(row: dict[str, Any], **parts: str) -> dict[str, Any]:
        return {
            f"{prefix}_{m}": row.get(record.column(part, m)) for prefix, part in parts.items() for m in names
        }

    choice = found.selected.params | {"candidate": found.selected.candidate}
    yield STUDY_KEY, study_metrics(found), clean_params(choice, "selected.")
    for name, own in found.candidates.items():
        yield key_of(name), candidate_metrics(found, own), clean_params(own.params or {})
    chosen: dict[Any, Any] = {}
    refits: dict[Any, Any] = {}
    for trial in record.trials.to_dict("records"):
        place = trial["candidate"], trial["fold"]
        if trial["chosen"]:
            chosen[place] = trial
        if detail != "fold":
            yield (
                key_of(*place, trial["trial"]),
                scores(trial, train="train", val="validation"),
                clean_params(trial["params"]),
            )
    for fit in record.fits.to_dict("records"):
        place = fit["candidate"], fit["fold"]
        is_refit = fit["kind"] == "refit"
        if is_refit:
            refits[place] = fit
        if detail == "fit":
            key = f"{key_of(*place)}/refit" if is_refit else key_of(*place, fit["trial"], fit["split"])
            yield key, scores(fit, train="train", val="validation", test="test"), clean_params(fit["params"])
    for search in record.summary.searches:
        place = search.candidate, search.fold
        trial = chosen.get(place, {})
        metrics = scores(refits.get(place, {}), train="train", test="test") | scores(trial, val="validation")
        yield key_of(*place), metrics, clean_params(trial.get("params", {}))
