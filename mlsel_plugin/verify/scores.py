"""Each test score and each estimate follows from the logged predictions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.layout.runs import STUDY_KEY, key_of
from mlsel_plugin.metrics.built_in import Metric
from mlsel_plugin.metrics.responses import Responses, Truth
from mlsel_plugin.metrics.scorers import make_metric
from mlsel_plugin.plan.jobs import Outcome
from mlsel_plugin.record.record import Record
from mlsel_plugin.record.summary import Estimate, MetricNote
from mlsel_plugin.verify.rebuilding import Problem, agree, column, plan_of

TOLERANCE = 1e-6  # some models answer in single precision, which the table widens


def check_scores(record: Record, skip: Callable[[str], None]) -> Iterator[Problem]:
    found, data = record.conclusions, _known_rows(record)
    metrics = [_metric(note, data is not None, skip) for note in record.setup.metrics]
    outcomes: dict[tuple[str, int], Outcome] = {}
    for name in found.candidates:
        own_fits = record.fits[record.fits["candidate"] == name]
        for index, (fold, split) in enumerate(record.folding.assessed):
            scores = _logged_scores(record, own_fits[own_fits["fold"] == fold], split)
            if scores and (
                found.candidates[name].estimate or name == record.summary.assessment.winners[index]
            ):
                outcomes[name, index] = Outcome(held=scores)
    if data is not None:
        yield from _check_predictions(record, data, metrics, outcomes)
    winners = record.summary.assessment.winners
    estimates = [
        (key_of(name), [name] * len(winners), own.estimates) for name, own in found.candidates.items()
    ]
    for key, names, logged in [
        *estimates,
        (STUDY_KEY, winners, found.estimates | {found.metric: found.estimate}),
    ]:
        own = [outcomes.get((name, index)) for index, name in enumerate(names)]
        for metric in metrics if logged else ():
            if None in own or not _follows(record, data, metric, own, logged[metric.name]):
                yield Problem(key, f"The estimate of {metric.name} does not follow from the folds' scores.")


def _metric(note: MetricNote, has_rows: bool, skip: Callable[[str], None]) -> Metric:
    if note.source and has_rows:
        return make_metric(note.source, note.name)
    cause = "it is a scorer of the user's own" if has_rows else "the record has no predictions of one target"
    skip(f"{note.name} was not recomputed from predictions: {cause}.")
    scale: Any = note.scale
    return Metric(note.name, note.greater_is_better, scale, needs=())


def _logged_scores(record: Record, fits: Any, split: int | None) -> dict[str, float] | None:
    refit = fits[(fits["kind"] == "refit") & (fits["status"] == "complete")]
    if split is not None:
        refit = fits[fits["trial"].isin(refit["trial"]) & (fits["split"] == split)]
    part = "test" if split is None else "validation"
    names = [metric.name for metric in record.setup.metrics]
    return {name: refit[column(record, part, name)].iloc[0] for name in names} if len(refit) else None


def _known_rows(record: Record) -> Dataset | None:
    """The data as far as the record has it: the targets and weights of the held-out rows."""
    predictions, note = record.predictions, record.setup.data
    if predictions is None or "y" not in predictions:
        return None
    rows = np.searchsorted(record.positions, predictions["row"]).clip(max=note.rows - 1)

    def spread(name: str) -> Any:
        values = np.array(predictions[name].tolist())
        whole = np.full(note.rows, values[0], dtype=values.dtype)
        whole[rows] = values
        return whole

    roles = record.frame("rows")
    return Dataset(
        None,
        spread("y"),
        record.conclusions.task,
        groups=roles["group"].to_numpy() if note.groups else None,
        weights=spread("weight") if "weight" in predictions else None,
        classes=None if note.classes is None else np.array(note.classes),
        positive=note.positive,
    )


def _check_predictions(
    record: Record, data: Dataset, metrics: list[Metric], outcomes: dict[tuple[str, int], Outcome]
) -> Iterator[Problem]:
    predictions = record.predictions
    parts = dict(
        list(predictions.groupby(["candidate", "split" if "split" in predictions else "fold"], sort=False))
    )
    for (name, index), outcome in outcomes.items():
        (fold, _), held = record.folding.assessed[index], record.folding.assessed_splits[index].held
        own, key = parts.get((name, index)), key_of(name, fold)
        if (
            own is None
            or not np.array_equal(own["row"], record.positions[held])
            or (own["y"] != data.y[held]).any()
        ):
            yield Problem(key, "The predictions are not those of the held-out rows.")
            continue
        outcome.responses.update(_responses(own, data))
        for metric in metrics:
            if metric.needs and np.isfinite(logged := outcome.held[metric.name]):
                score = metric(Truth.of(data, held), Responses(outcome.responses))
                if not agree(score, logged, TOLERANCE):
                    yield Problem(
                        key, f"The predictions give {metric.name} {score}, but the record has {logged}."
                    )


def _responses(rows: Any, data: Dataset) -> dict[str, Any]:
    responses = {"prediction": np.array(rows["prediction"].tolist())}
    for kind in ("proba", "score"):
        names = (
            kind
            if kind in rows
            else []
            if data.classes is None
            else [f"{kind}_{c}" for c in data.classes.tolist()]
        )
        if (
            names
            and set(np.ravel(names)) <= set(rows)
            and not pd.isna(values := rows[names].to_numpy()).any()
        ):
            is_single = np.array_equal(values, values.astype("f4")) and len(np.unique(values)) > 20
            responses[kind] = values.astype("f4") if is_single else values
    return responses


def _follows(record: Record, data: Dataset | None, metric: Metric, outcomes: Any, logged: Estimate) -> bool:
    if not agree(np.mean([outcome.held[metric.name] for outcome in outcomes]), logged.value):
        return False
    is_resampled = len(outcomes) == 1 and (metric.by_row is None or record.setup.data.groups is not None)
    if data is None or is_resampled or not all(outcome.responses for outcome in outcomes):
        return True
    due = Assessor(plan_of(record, data, [metric], {})).estimate(metric, outcomes)
    return agree(due.low, logged.low, TOLERANCE) and agree(due.high, logged.high, TOLERANCE)
