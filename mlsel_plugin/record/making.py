"""Turn what a study found into its record: a summary, and tidy tables as they are stored."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from optuna.distributions import BaseDistribution, distribution_to_json

from mlsel_plugin.data.dataset import Rows, take
from mlsel_plugin.data.fingerprints import label
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.libraries import text_dtype
from mlsel_plugin.data.splitting.splits import held_group
from mlsel_plugin.errors import redact_error
from mlsel_plugin.models.preprocessing import kind_of
from mlsel_plugin.record.contents import theta_digest
from mlsel_plugin.record.predictions import prediction_tables
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import Assessment, BlendNote, RawSummary, SearchNote, Setup
from mlsel_plugin.search.plan.estimators import is_bound
from mlsel_plugin.search.plan.jobs import PREDICTIONS, Evidence, Outcome, Search, Trial
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.searcher import complexity
from mlsel_plugin.stats.metrics.responses import Array

CURVE_POINTS = 200
CURVE_ROWS = 1000
_distribution_json = lru_cache(1024)(distribution_to_json)


def raw_record(name: str, plan: Plan, setup: Setup, findings: list[Finding], evidence: Evidence) -> RawRecord:
    """Return the study's observations as plain data, with nothing concluded yet."""
    searches = [
        SearchNote(
            candidate=s.candidate, fold=s.fold, sampler=s.sampler, trials=len(s.trials), stopped=s.stopped
        )
        for s in evidence.searches.values()
    ]
    facts = RawSummary(
        name=name,
        task=plan.data.task,
        setup=setup,
        findings=findings,
        searches=searches,
        analyses=[analysis.name for analysis in plan.analyses],
        assessment=_assessment(plan, evidence, setup.settings["log_rows"]),
    )
    return RawRecord(facts, _tables(plan, evidence, setup.settings["log_rows"]).get, plan.data.index)


def _assessment(plan: Plan, evidence: Evidence, may_quote_rows: bool) -> Assessment:
    def scores(outcomes: list[Outcome]) -> dict[str, list[float | None]]:
        return {metric.name: [outcome.held[metric.name] for outcome in outcomes] for metric in plan.metrics}

    data = plan.data
    splits = plan.folding.assessed_splits
    rows = np.concatenate([split.held for split in splits])
    model = plan.recipes[evidence.delivered].model
    chosen = evidence.last.chosen
    assert chosen is not None and evidence.final.chosen is not None
    decision = evidence.final.chosen.decision
    error = next((outcome.error for outcome in evidence.baseline if outcome.error), None)
    return Assessment(
        winners=evidence.winners,
        scores=scores(evidence.procedure),
        draws={},
        held_share=len(rows) / sum(split.n_train for split in splits),
        units=len(np.unique(rows if data.clusters is None else data.clusters[rows])),
        runs=None if plan.held_runs is None else int(plan.held_runs.max()) + 1,
        assessed=list(evidence.assessed),
        baseline=None if error else scores(evidence.baseline),
        baseline_error=redact_error(error, may_quote_rows) if error and plan.baseline else None,
        permutations=[outcome.held.get(plan.metric.name) for outcome in evidence.permutations],
        groups=[held_group(data, split) if may_quote_rows else None for split in splits],
        thresholds_scores=decision is not None and decision.source == "score" and not decision.calibrates,
        thresholds_tie=decision is not None and decision.is_tied,
        at_bound=[name for name, value in chosen.theta.plain.items() if is_bound(model, name, value)],
        constant_class=None if error or plan.baseline else _constant_class(plan, evidence),
        blends=[_blend_note(plan, blend) for blend in evidence.blends.values()],
    )


def _constant_class(plan: Plan, evidence: Evidence) -> str | None:
    if plan.data.classes is None:
        return None
    return str(evidence.baseline[0].outputs[PREDICTIONS]["prediction"][0])


def _blend_note(plan: Plan, blend: Search) -> BlendNote:
    (trial,) = blend.trials
    return BlendNote(
        fold=blend.fold,
        weights=trial.theta.values,
        validation=trial.validation[plan.metric.name],
        threshold=trial.decision.threshold if trial.decision else None,
        shortfall=trial.shortfall,
    )


def _tables(plan: Plan, evidence: Evidence, may_quote_rows: bool) -> dict[str, pa.Table]:
    """Return all tables of the record, by name."""
    tables = {"splits": _splits(plan), **prediction_tables(plan, evidence), **_decision_tables(evidence)}
    if plan.data.partitions:
        tables["subgroups"] = _subgroups(plan)
    for analysis in plan.analyses:
        tables[analysis.name] = _analysis(analysis.name, evidence)

    searches = evidence.searches.values()
    decisions = (trial.decision for search in searches for trial in search.trials)
    has_thresholds = any(each and each.labels_rows for each in decisions)
    trials = (row for search in searches for row in _trial_rows(plan, search, has_thresholds))
    fits = (row for search in searches for row in _fit_rows(plan, search))
    tables["trials"] = _table_of(trials, may_quote_rows)
    tables["fits"] = _table_of(fits, may_quote_rows)

    roles = {"group": plan.data.clusters, "time": plan.data.time, "run": _runs(plan)}
    declared = {name: values for name, values in roles.items() if values is not None}
    if declared:
        tables["rows"] = pa.table(declared)
    with suppress(Exception):  # a model that balks at the points between its rows just gets no curve
        curve = _curve(plan, evidence)
        if curve is not None:
            tables["curve"] = curve
    return tables


def _runs(plan: Plan) -> Rows | None:
    """Number the runs of time among the held-out rows, where they are the units of the interval."""
    runs = plan.held_runs
    if runs is None:
        return None
    of_all_rows = np.zeros(len(plan.data), dtype=int)
    of_all_rows[plan.folding.assessed_splits[0].held] = runs
    return of_all_rows


def _table_of(rows: Iterable[dict[str, Any]], may_quote_rows: bool) -> pa.Table:
    """Return the table of these trials or fits."""
    frame = _frame(rows)
    errors = [
        redact_error(each, may_quote_rows) if isinstance(each, str) else None for each in frame["error"]
    ]
    whole_numbers = {column: "Int64" for column in ("duplicate_of", "split") if column in frame}
    frame = frame.assign(error=pd.array(errors, dtype=text_dtype())).astype(whole_numbers)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Gather rows column by column, which takes far less memory than a list of them."""
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return pd.DataFrame(columns)


def _scores(plan: Plan, **parts: dict[str, float]) -> dict[str, float]:
    """Name the score columns: "test" for the metric that chooses, and "test_mae" for another."""
    return {
        part if metric is plan.metric else f"{part}_{metric.name}": scores.get(metric.name, np.nan)
        for metric in plan.metrics
        for part, scores in parts.items()
    }


def _trial_rows(plan: Plan, search: Search, has_thresholds: bool) -> Iterator[dict[str, Any]]:
    recipe = plan.recipes[search.candidate]
    for trial in search.trials:
        asked = {
            name: [_distribution_json(kind), kind.to_internal_repr(trial.asked[name])]
            for name, kind in trial.distributions.items()
            if _is_plain(kind)
        }
        yield _place(search, trial) | {
            "status": trial.status,
            **_scores(plan, train=trial.train, validation=trial.validation),
            **_threshold(trial, has_thresholds),
            **({"shortfall": float(trial.shortfall)} if plan.constraint else {}),
            "chosen": trial is search.chosen,
            "duplicate_of": trial.duplicate_of,
            "oracle_test": search.oracle.get(trial.number, Outcome()).held.get(plan.metric.name, np.nan),
            "seconds": 0.0 if trial.duplicate_of is not None else sum(fit.seconds for fit in trial.fits),
            "error": trial.error,
            "complexity": json.dumps(complexity(recipe, trial.theta)),
            "asked": json.dumps(asked),
            "key": theta_digest(trial.theta, recipe),
        }


def _threshold(trial: Trial, has_thresholds: bool) -> dict[str, float | None]:
    if not has_thresholds:
        return {}
    return {"threshold": trial.decision.threshold if trial.decision else np.nan}


def _analysis(name: str, evidence: Evidence) -> pa.Table:
    """What an analysis measured of each outer fold's winner."""
    parts = []
    for fold, outcome in enumerate(evidence.procedure):
        columns = {key: _column(np.atleast_1d(values)) for key, values in outcome.outputs[name].items()}
        size = len(next(iter(columns.values())))
        place = {"fold": pa.repeat(str(fold), size), "candidate": pa.repeat(evidence.winners[fold], size)}
        parts.append(pa.table(place | columns))
    return pa.concat_tables(parts, promote_options="permissive")


def _column(values: Array) -> pa.Array:
    return pa.array(values) if values.ndim == 1 else pa.array(values.tolist(), pa.list_(pa.float64()))


def _is_plain(distribution: BaseDistribution) -> bool:
    return all(label(choice) is choice for choice in getattr(distribution, "choices", ()))


def _fit_rows(plan: Plan, search: Search) -> Iterator[dict[str, Any]]:
    def row(place: dict[str, Any], split: int | None, fit: Outcome) -> dict[str, Any]:
        validation, test = ({}, fit.held) if split is None else (fit.held, {})
        return place | {
            "split": split,
            "kind": "refit" if split is None else "inner",
            "status": fit.status,
            **_scores(plan, train=fit.train, validation=validation, test=test),
            "n_train": fit.n_train,
            "n_held": fit.n_held,
            "seconds": fit.seconds,
            "error": fit.failure,
            "unconverged": fit.unconverged,
            "lost": fit.lost,
        }

    for trial in search.trials:
        if trial.duplicate_of is None:
            place = _place(search, trial)
            yield from (row(place, split, fit) for split, fit in enumerate(trial.fits))
    if search.chosen and search.refit:
        yield row(_place(search, search.chosen), None, search.refit)


def _place(search: Search, trial: Trial) -> dict[str, Any]:
    params = json.dumps(trial.theta.plain)
    return {"candidate": search.candidate, "fold": str(search.fold), "trial": trial.number, "params": params}


def _splits(plan: Plan) -> pa.Table:
    """Training rows are listed only where they are not simply the rest."""
    folds, numbers, splits = zip(*plan.folding, strict=True)
    return pa.table({
        "fold": list(map(str, folds)),
        "split": pa.array(numbers, pa.int32()),
        "held": pa.array([split.held for split in splits], pa.large_list(pa.int32())),
        "train": pa.array([split.listed_train for split in splits], pa.large_list(pa.int32())),
    })  # fmt: skip


def _curve(plan: Plan, evidence: Evidence) -> pa.Table | None:
    """With one numeric feature: a sample of the rows, and the delivered model along it."""
    data = plan.data
    frame = plan.data.frame
    if data.task != "regression" or data.y.ndim > 1 or frame is None or frame.shape[1] != 1:
        return None
    column = frame.iloc[:, 0]
    if kind_of(column) != "number":
        return None
    grid = np.linspace(column.min(), column.max(), CURVE_POINTS)
    points = pd.DataFrame({column.name: grid}) if hasattr(data.X, "columns") else grid[:, None]
    shown = np.random.default_rng(0).permutation(len(data))[:CURVE_ROWS]
    return pa.table({
        "kind": ["row"] * len(shown) + ["model"] * len(grid),
        "x": np.concatenate([take(frame, shown).to_numpy(dtype=float, na_value=np.nan)[:, 0], grid]),
        "y": np.concatenate([data.y[shown], np.ravel(evidence.model.predict(points))]).astype(float),
    })  # fmt: skip


def _decision_tables(evidence: Evidence) -> dict[str, pa.Table]:
    """Return the table of decisions, if the study has any. An isotonic curve holds rows' predictions."""
    rows = [
        {
            "candidate": search.candidate,
            "fold": str(search.fold),
            "trial": trial.number,
            "decision": json.dumps(asdict(trial.decision)),
        }
        for search in [*evidence.searches.values(), *evidence.blends.values()]
        for trial in search.trials
        if trial.decision and trial.status == "complete"
    ]
    return {"decisions": pa.Table.from_pylist(rows)} if rows else {}


def _subgroups(plan: Plan) -> pa.Table:
    """A row for each subgroup. Its label is JSON, so that numbers and text keep their types."""
    parts = []
    for name, partition in plan.data.partitions.items():
        ends = np.bincount(partition.codes, minlength=len(partition.labels)).cumsum()
        rows = np.argsort(partition.codes, kind="stable").astype(np.int32)
        parts.append(
            pa.table({
                "column": pa.repeat(name, len(ends)),
                "group": list(map(json.dumps, partition.labels)),
                "rows": pa.LargeListArray.from_arrays(np.append(0, ends), rows),
            })
        )  # fmt: skip
    return pa.concat_tables(parts)
