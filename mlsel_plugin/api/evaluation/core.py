"""`judge`: from models and new rows to the answer. It needs no store."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from mlsel_plugin.api.evaluation import checks
from mlsel_plugin.api.evaluation.answer import Answer, ModelScore, Score
from mlsel_plugin.api.evaluation.checks import Overlap, find_copies, find_overlap
from mlsel_plugin.api.evaluation.choices import Request, differences, metrics_of
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import GivenRows, LabelledRows, check_rows
from mlsel_plugin.api.evaluation.scoring import agrees, assess, compare, expected_score
from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.stats.metrics.built_in import Metric


@dataclass(frozen=True)
class Judgement:
    """The answer, and what a promotion needs besides."""

    answer: Answer
    rows: LabelledRows
    metric: Metric
    overlaps: Mapping[Model, Overlap | None]  # in the order of the answer's estimates
    is_copy: NDArray[np.bool_]  # the new rows that repeat an earlier one, beyond chance


def judge(models: Sequence[Model], lead: Model, given: GivenRows, request: Request) -> Judgement:
    """Score and compare the models. The study of `lead` decides what the request leaves open."""
    ranked = with_lead_first(models, lead)
    rows = check_rows(given, ranked, request)
    metrics = metrics_of(ranked, rows.truth, request.metric)
    assessors, main = assess(models, rows, metrics), metrics[0]
    may_quote = all(model.may_quote_rows for model in models)
    findings = [*given.findings, *differences(ranked, request)]
    findings += checks.about_rows(rows, len(given.columns["y"]))
    findings += checks.about_copies(is_copy := find_copies(models, rows), rows)
    estimates, overlaps = [], {}
    for model in models:
        profile = model.predictor.profile
        distances = profile.distances(model.predictor.inputs, rows.features[model]) if profile else {}
        overlap = overlaps[model] = find_overlap(model, rows, distances)
        scores = {metric.name: _score(model, metric, assessors[metric.name], rows) for metric in metrics}
        estimate = ModelScore(
            **dict(scores[main.name]),
            model=model.name,
            study=model.study,
            about=model.about,
            version=model.version,
            metrics=scores,
            matched_rows=overlap.rows if overlap else None,
            moved=dict(islice(distances.items(), checks.MOST_NAMED)),
        )
        estimates.append(estimate)
        findings += checks.about_overlap(model, overlap, rows)
        findings += checks.about_scores(estimate, main)
        findings += checks.about_novelties(model, rows, may_quote)
        findings += checks.about_moves(model, distances, rows)
    answer = Answer(
        name=given.name,
        rows=len(rows),
        groups=None if rows.groups is None else rows.units,
        period=_period(given) if may_quote else None,
        metric=main.name,
        greater_is_better=main.greater_is_better,
        positive=rows.truth.positive,  # type: ignore[arg-type]
        estimates=estimates,
        comparisons=compare(assessors[main.name], lead),
        warnings=findings,
    )
    return Judgement(answer, rows, main, overlaps, is_copy)


def with_lead_first(models: Sequence[Model], lead: Model) -> list[Model]:
    """Return the models in the order in which their studies decide."""
    return sorted(models, key=lambda model: model is not lead)


def _score(model: Model, metric: Metric, assessor: Assessor, rows: LabelledRows) -> Score:
    estimate, expected = assessor.estimate(model.name), expected_score(model, metric, rows.truth)
    return Score(**dict(estimate), expected=expected, agrees=agrees(estimate, expected))


def _period(given: GivenRows) -> tuple[str, str] | None:
    if "time" in given.columns and len(times := given.columns["time"].iloc[:, 0].dropna()):
        with suppress(TypeError):  # such as categories that have no order
            return str(times.min()).removesuffix(" 00:00:00"), str(times.max()).removesuffix(" 00:00:00")
    return None
