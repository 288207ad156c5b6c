"""Check that a table is the study's data, and that a sample of the fits comes out the same again."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn

from mlsel_plugin.api.verify.problems import Problem, agree
from mlsel_plugin.config.describing import describe_baseline, positions_of
from mlsel_plugin.config.files.schema import DataSection
from mlsel_plugin.config.files.sources import read_inputs
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.models import column_recipe
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.copies import find_copies
from mlsel_plugin.data.dataset import Dataset, Inputs, make_dataset
from mlsel_plugin.data.fingerprints import data_digests
from mlsel_plugin.data.side_columns import with_subgroups
from mlsel_plugin.data.splitting.protocols import NestedCV
from mlsel_plugin.features import with_steps
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.held_out import read_subgroups
from mlsel_plugin.record.searches import Searches, read_decisions
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import PROCEDURE
from mlsel_plugin.search.blending import learn_blend
from mlsel_plugin.search.engine import run_jobs
from mlsel_plugin.search.execution.inline import Inline
from mlsel_plugin.search.plan.estimators import EarlyStopping
from mlsel_plugin.search.plan.jobs import Arrays, Job, Search, Theta, Trial
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.search.postprocessing import decide
from mlsel_plugin.search.procedure import blend_job
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.costs import COST, cost_source
from mlsel_plugin.stats.metrics.scorers import make_metric
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, key_of

TOLERANCE = 1e-6  # another machine's BLAS rounds differently
DECISION_TOLERANCE = 1e-3  # a sigmoid's parameters move more than the scores that it gives


def read_data(record: Record, origin: Origin) -> tuple[Inputs, Dataset]:
    """Read a study file's data, or a table whose columns take the roles that they had in the study."""
    note = record.setup.data
    if origin.is_table:
        keys = {"y": "target", "groups": "groups", "time": "time", "sample_weight": "weight"}
        guessed: dict[str, Any] = {keys[role]: name for role, name in note.roles.items() if role in keys}
        if note.columns:
            guessed["features"] = [column["name"] for column in note.columns]
        target = {"target": origin.target} if origin.target else {}
        section = checked(DataSection, (record.summary.source or guessed) | {"path": origin.source} | target)
    else:
        with origin.place():
            section = origin.read().data
    baseline = record.setup.baseline
    side = [*note.subgroups, *([baseline.column] if baseline and baseline.column else [])]
    inputs = read_inputs(section, origin.folder, side, note)
    if not note.columns and inputs.X.shape[1] == note.features:
        inputs = replace(inputs, X=inputs.X.to_numpy())
    data = make_dataset(inputs, record.conclusions.task, None, bool(note.dropped))
    if note.copies:
        rows = record.table("rows")  # a study whose rows are private has none
        data = replace(data, copies=find_copies(data) if rows is None else rows["group"].to_numpy())
    return inputs, data


def check_data(record: Record, data: Dataset) -> Iterator[Problem]:
    """Yield a problem for each digest that differs."""
    for name, digest in data_digests(data).items():
        if digest != record.setup.digests[name]:
            yield Problem(STUDY_KEY, f"The data is not the study's: the digest of the {name} differs.")


def sample_fits(record: Record, size: int) -> pd.DataFrame:
    """Draw fits to repeat. Half of them are tested refits, where those are fits of their own."""
    fits = record.fits[record.fits["status"] == "complete"]
    tested = fits[fits["test"].notna() & (record.setup.settings["final"] != "best_fold")]
    tested, inner = tested.sample(min(len(tested), size // 2)), fits[fits["kind"] == "inner"]
    return pd.concat([tested, inner.sample(min(len(inner), size - len(tested)))])


def check_fits(record: Record, data: Dataset, candidates: Path, fits: pd.DataFrame) -> Iterator[Problem]:
    """Make the fits again. This runs the candidates' code, which was logged with the study."""
    kept, recipes = pickle.loads(candidates.read_bytes()), {}
    for name, parts in kept["candidates"].items():
        note = record.setup.candidates[name]
        recipes[name] = Recipe(
            **parts,
            space=Space.of(None),
            early_stopping=EarlyStopping(**note.early_stopping) if note.early_stopping else None,
            features=positions_of(note, data),
        )
    metric = make_metric(kept["metric"], record.conclusions.metric, data.y.ndim > 1)
    metric = record.setup.metrics[0].applied_to(metric)
    data = replace(data, positive=record.setup.data.positive)
    plan, decisions = _plan(record, data, metric, recipes), read_decisions(record)
    with closing(Inline(plan)) as worker:
        for fit in fits.itertuples():
            theta = Theta.of(kept["thetas"].get((fit.candidate, fit.fold, fit.trial), fit.params))
            if fit.kind == "inner":
                job, due = Job("fit", fit.candidate, fit.fold, fit.split, fit.trial, theta), fit.validation
                key = key_of(fit.candidate, fit.fold, fit.trial, fit.split)
            else:
                is_winner = record.summary.assessment.winners[fit.fold] == fit.candidate
                keep = frozenset(each.name for each in plan.analyses if each.is_repeatable and is_winner)
                job, due = Job("refit", fit.candidate, fit.fold, None, fit.trial, theta, keep), fit.test
                key = key_of(fit.candidate, fit.fold)
            if plan.postprocessors:
                job = replace(job, decision=_learned_again(record, plan, worker, job))
                stored = decisions.get((fit.candidate, str(fit.fold), fit.trial))
                if stored and job.decision and not same_decision(stored, job.decision, DECISION_TOLERANCE):
                    yield Problem(key, "Fitted again its trial learns another calibration or threshold.")
            (outcome,) = run_jobs([job], worker)
            score = outcome.held.get(metric.name)
            if not agree(score, due, TOLERANCE):
                yield Problem(
                    key, f"Fitted again it gives {outcome.error or score}, but the record has {due}."
                )
                continue
            for name, columns in outcome.outputs.items():
                if not _is_in_table(columns, record.frame(name), fit.fold, TOLERANCE * abs(due)):
                    yield Problem(key, f"Fitted again it gives another {name}.")
        if plan.blend and plan.folding.outer and len(fits):
            yield from _check_blend(record, plan, worker, kept["thetas"])


def _check_blend(record: Record, plan: Plan, worker: Inline, thetas: dict[Any, Any]) -> Iterator[Problem]:
    """Learn one outer fold's blend again from new fits of its chosen trials, and test it."""
    fold = random.choice(range(len(plan.folding.outer)))
    logged = Searches(record)
    searches = {}
    for name in plan.recipes:
        if logged[name, fold].chosen:
            number = logged[name, fold].chosen["trial"]
            theta = Theta.of(thetas.get((name, fold, number), logged[name, fold].params or {}))
            keep = plan.outputs_of("fit", fold)
            jobs = [
                Job("fit", name, fold, k, number, theta, keep) for k in range(len(plan.folding.inner[fold]))
            ]
            fits = run_jobs(jobs, worker)
            if plan.postprocessors:
                fits = decide(plan, list(zip(jobs, fits, strict=True)))
            error = next((fit.error for fit in fits if fit.error), None)
            if error:
                yield Problem(key_of(name, fold, number), f"Fitted again it gives {error}.")
                return
            validation = {plan.metric.name: logged[name, fold].chosen["validation"]}
            trial = Trial(number, theta, "complete", tuple(fits), {}, validation, {}, {})
            searches[name] = Search(name, fold, "", "", (trial,), trial)
    blend, _ = learn_blend(plan, fold, {name: each.trials[0] for name, each in searches.items()})
    keep = frozenset(each.name for each in plan.analyses if each.is_repeatable)
    job = blend_job(plan, blend, [searches[name] for name in blend.weights], None, keep)
    (outcome,) = run_jobs([job], worker)
    score, due = outcome.held.get(plan.metric.name), logged.scores[PROCEDURE][plan.metric.name][fold]
    if not agree(score, due, TOLERANCE):
        message = (
            f"Fitted again the blend of fold {fold} gives {outcome.error or score}, but the record has {due}."
        )
        yield Problem(STUDY_KEY, message)
        return
    for name, columns in outcome.outputs.items():
        if not _is_in_table(columns, record.frame(name), fold, TOLERANCE * abs(due)):
            yield Problem(STUDY_KEY, f"Fitted again the blend of fold {fold} gives another {name}.")


def _is_in_table(columns: Arrays, table: pd.DataFrame, fold: int, tolerance: float) -> bool:
    for name, values in columns.items():
        again, logged = np.atleast_1d(values), np.array(table[name][table["fold"] == fold].tolist())
        if again.shape != logged.shape:
            return False
        if again.dtype.kind != "f" and not np.array_equal(again, logged):
            return False
        if again.dtype.kind == "f" and not np.allclose(again, logged, TOLERANCE, tolerance, equal_nan=True):
            return False
    return True


def _learned_again(record: Record, plan: Plan, worker: Inline, job: Job) -> Decision | None:
    """Return the decision of the job's trial, from all of that trial's fits."""
    fits = record.fits
    is_own = (fits["candidate"] == job.candidate) & (fits["fold"] == job.fold) & (fits["trial"] == job.trial)
    splits = fits["split"][is_own & (fits["kind"] == "inner") & (fits["status"] == "complete")]
    jobs = [replace(job, kind="fit", split=split, keep=frozenset()) for split in splits]
    return decide(plan, list(zip(jobs, run_jobs(jobs, worker), strict=True)))[0].decision


def _plan(record: Record, data: Dataset, metric: Metric, recipes: dict[str, Recipe]) -> Plan:
    settings = Settings.from_record(record.setup.settings).for_plan()
    settings |= {"oracle": False, "permutations": 0, "shortcuts": False}
    costs = record.setup.settings.get("costs")
    protocol = NestedCV(gap=record.setup.protocol["gap"])  # the splits are drawn, so only its gap is read
    plan = Plan(
        data,
        recipes,
        protocol,
        record.folding,
        [metric, *([make_metric(cost_source(costs))] if costs and metric.name != COST else [])],
        pruner=None,
        costs=costs,
        sklearn_config=sklearn.get_config(),
        **settings,
    )
    return with_steps(plan, record.setup.settings | {"require": None})  # its other metrics are not here


def same_decision(a: Decision, b: Decision, tolerance: float) -> bool:
    """Return whether two decisions agree. Isotonic curves may differ in knots that change nothing."""
    if (a.source, a.costs, bool(a.lines), bool(a.knots)) != (b.source, b.costs, bool(b.lines), bool(b.knots)):
        return False
    values = [[*np.ravel(each.lines or []), each.threshold or 0] for each in (a, b)]
    for (x, y), (other_x, other_y) in zip(a.knots or [], b.knots or [], strict=False):
        values[0].append(np.mean(y))
        values[1].append(np.mean(np.interp(x, other_x, other_y)))
    return len(values[0]) == len(values[1]) and np.allclose(values[0], values[1], tolerance, tolerance)


def check_side_columns(
    record: Record, inputs: Inputs, data: Dataset, skip: Callable[[str], None]
) -> Iterator[Problem]:
    """Yield a problem for each such column that differs from the study's."""
    note, table = record.setup.baseline, record.table("subgroups")
    data = replace(data, positive=record.setup.data.positive)
    if note and note.column in inputs.side:
        recipe = column_recipe(note.column, inputs, data, record.folding)
        if describe_baseline(recipe, data).fingerprint != note.fingerprint:
            yield Problem(STUDY_KEY, f"The data is not the study's: its baseline, {note.name}, differs.")
    elif note and note.column:
        skip(f'The baseline was not checked against the data, which has no column "{note.column}".')
    for name in record.setup.data.subgroups:
        if table is None or name not in inputs.side:
            skip(f'The subgroups by "{name}" were not checked against the data: one side lacks the column.')
            continue
        checked = with_subgroups(data, inputs, [name])
        due = checked.partitions[checked.subgroups[0]]
        logged = np.full(len(data), None)
        for group, rows in read_subgroups(table, name):
            logged[rows] = str(group)
        if (logged != np.array(list(map(str, due.labels)))[due.codes]).any():
            yield Problem(STUDY_KEY, f'The data is not the study\'s: the subgroups by "{name}" differ.')
