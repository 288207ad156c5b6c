"""Check that a table is the study's data, and that a sample of the fits comes out the same again."""

import pickle
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn

from mlsel_plugin.api.verify.decisions import same_decision
from mlsel_plugin.api.verify.problems import Problem, agree
from mlsel_plugin.config.describing import positions_of
from mlsel_plugin.config.files.schema import DataSection
from mlsel_plugin.config.files.sources import read_inputs
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.dataset import Dataset, Inputs, make_dataset
from mlsel_plugin.data.fingerprints import data_digests
from mlsel_plugin.data.splitting.protocols import NestedCV
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.decisions import read_decisions
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.deciding import decide
from mlsel_plugin.search.execution.inline import Inline
from mlsel_plugin.search.plan.estimators import EarlyStopping
from mlsel_plugin.search.plan.jobs import Job, Outcome, Theta
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.plan.spaces import Space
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
    inputs = read_inputs(section, origin.folder, side)
    if not note.columns and inputs.X.shape[1] == note.features:
        inputs = replace(inputs, X=inputs.X.to_numpy())
    return inputs, make_dataset(inputs, record.conclusions.task, None, bool(note.dropped))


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
    data = replace(data, positive=record.setup.data.positive)
    importance = {}
    if (table := record.frame("importance")) is not None:
        importance = dict(list(table.groupby(["fold", "candidate"])["value"]))
    plan, decisions = _plan(record, data, metric, recipes), read_decisions(record)
    with closing(Inline(plan)) as worker:
        for fit in fits.itertuples():
            theta = Theta.of(kept["thetas"].get((fit.candidate, fit.fold, fit.trial), fit.params))
            if fit.kind == "inner":
                job, due = Job("fit", fit.candidate, fit.fold, fit.split, fit.trial, theta), fit.validation
                key = key_of(fit.candidate, fit.fold, fit.trial, fit.split)
            else:
                job, due = Job("oracle", fit.candidate, fit.fold, None, fit.trial, theta), fit.test
                job = job if (fit.fold, fit.candidate) not in importance else replace(job, kind="refit")
                key = key_of(fit.candidate, fit.fold)
            if plan.decides:
                job = replace(job, decision=_learned_again(record, plan, worker, job))
                stored = decisions.get((fit.candidate, str(fit.fold), fit.trial))
                if stored and job.decision and not same_decision(stored, job.decision, DECISION_TOLERANCE):
                    yield Problem(key, "Fitted again its trial learns another calibration or threshold.")
            outcome = _outcome(worker, job)
            if not agree(score := outcome.held.get(metric.name), due, TOLERANCE):
                yield Problem(
                    key, f"Fitted again it gives {outcome.error or score}, but the record has {due}."
                )
            elif job.kind == "refit":
                again, logged = outcome.importance["value"], importance[fit.fold, fit.candidate]
                if not np.allclose(again, logged, TOLERANCE, TOLERANCE * abs(due), equal_nan=True):
                    yield Problem(key, "Fitted again it gives its features another importance.")


def _outcome(worker: Inline, job: Job) -> Outcome:
    worker.submit([job])
    while not (ended := worker.collect(wait=True)):
        pass
    return ended[0][1]


def _learned_again(record: Record, plan: Plan, worker: Inline, job: Job) -> Decision | None:
    """Return the decision of the job's trial, from all of that trial's fits."""
    fits = record.fits
    is_own = (fits["candidate"] == job.candidate) & (fits["fold"] == job.fold) & (fits["trial"] == job.trial)
    splits = fits["split"][is_own & (fits["kind"] == "inner") & (fits["status"] == "complete")]
    jobs = [replace(job, kind="fit", split=split) for split in splits]
    return decide(plan, [(each, _outcome(worker, each)) for each in jobs])[0].decision


def _plan(record: Record, data: Dataset, metric: Metric, recipes: dict[str, Recipe]) -> Plan:
    settings = Settings.from_record(record.setup.settings).for_plan()
    settings |= {"oracle": False, "permutations": 0, "shortcuts": False}
    costs = record.setup.settings.get("costs")
    protocol = NestedCV(gap=record.setup.protocol["gap"])  # the splits are drawn, so only its gap is read
    return Plan(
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
