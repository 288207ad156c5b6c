"""The warnings that follow from a finished study. docs/warnings.md explains each code."""

import math
from collections import Counter
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.metrics.built_in import BUILT_IN
from mlsel_plugin.plan.jobs import Evidence
from mlsel_plugin.plan.parameters import is_bound
from mlsel_plugin.plan.plan import Plan, Recipe
from mlsel_plugin.plan.spaces import Range
from mlsel_plugin.record.summary import Conclusions
from mlsel_plugin.text import assignments, count, discreet, number, shorten

FEWEST_ROWS, FEWEST_GROUPS, FEWEST_FOR_R2 = 50, 10, 50
EDGE = 0.02


def cautions(
    assessor: Assessor, evidence: Evidence, found: Conclusions, may_quote_rows: bool
) -> Iterator[Finding]:
    plan = assessor.plan
    yield from _optimistic(found)
    yield from _baseline(found)
    yield from _small_samples(assessor)
    yield from _dominating_rows(assessor, evidence)
    yield from _edges(plan.recipes[evidence.delivered], found)
    yield from _instability(plan, found)
    yield from _troubled_fits(evidence, may_quote_rows)


def _optimistic(found: Conclusions) -> Iterator[Finding]:
    if found.estimate.optimistic:
        cause, remedy = (
            ("The test rows also chose the candidate", 'Use select="inner"')
            if found.tested
            else ("The validation rows also chose θ", "Use nested CV, or a test fraction,")
        )
        yield Finding(
            "optimistic_estimate", f"{cause}, so the estimate is too good. {remedy} for a fair one."
        )


def _baseline(found: Conclusions) -> Iterator[Finding]:
    if found.baseline and (pair := found.baseline.comparison):
        is_better = pair.low > 0 if found.greater_is_better else pair.high < 0
        if not is_better:
            yield Finding(
                "no_better_than_baseline",
                "The data does not show that the model beats a baseline that ignores the features: "
                f"{found.metric} {number(found.estimate.value)} against "
                f"{number(found.baseline.estimate.value)}.",
            )


def _small_samples(assessor: Assessor) -> Iterator[Finding]:
    plan, rows = assessor.plan, len(assessor.rows)
    noun = "held-out row"
    if (weights := plan.data.weights_of(assessor.rows)) is not None:
        rows, noun = round(weights.sum() ** 2 / (weights @ weights)), "effective held-out row"
    if rows < FEWEST_ROWS or assessor.units < FEWEST_GROUPS:
        size = count(rows, noun) if rows < FEWEST_ROWS else count(assessor.units, "held-out group")
        yield Finding("few_rows", f"The estimate rests on {size}: too few for its interval to be trusted.")
    splits = plan.folding.assessed_splits
    smallest = min(len(split.held) for split in splits)
    if len(splits) > 1 and smallest < FEWEST_FOR_R2 and any(metric.scale == "r2" for metric in plan.metrics):
        yield Finding(
            "r2_small_folds",
            f"The mean of R² over folds of {count(smallest, 'row')} is biased low. Select by mse, and read "
            "the share of the baseline's error that is removed.",
        )


def _dominating_rows(assessor: Assessor, evidence: Evidence) -> Iterator[Finding]:
    plan = assessor.plan
    metric = BUILT_IN["mse"] if plan.metric.scale == "r2" else plan.metric
    if metric.scale != "loss" or metric.by_row is None or plan.data.y.ndim > 1:
        return
    rows = np.concatenate([split.held for split in plan.folding.assessed_splits])
    losses = np.concatenate(assessor.row_values(metric, evidence.procedure))
    totals = np.sort(
        np.bincount(rows, losses if plan.data.weights is None else losses * plan.data.weights[rows])
    )
    worst = int(np.searchsorted(totals[::-1].cumsum(), totals.sum() / 2)) + 1
    if totals.sum() > 0 and worst <= min(20, 0.03 * len(assessor.rows)):
        yield Finding(
            "few_rows_dominate",
            f"Half of the loss comes from {worst} of {len(assessor.rows):,} rows, so the interval may be too "
            "narrow. Look at those rows in the predictions.",
        )


def _position(recipe: Recipe, name: str, value: Any) -> float | None:
    """Where a number lies between the ends of its dimension, from 0 to 1. None counts as no limit."""
    dimensions = recipe.space.dimensions(name)
    values = [math.inf if each is None else each for dimension in dimensions for each in dimension.values]
    value = math.inf if value is None else value
    if not dimensions or not all(
        isinstance(each, Real) and not isinstance(each, bool) for each in [*values, value]
    ):
        return None
    ranges = [dimension for dimension in dimensions if isinstance(dimension, Range)]
    if not ranges:
        ordered = sorted(set(values))
        return ordered.index(value) / (len(ordered) - 1) if len(ordered) > 2 and value in ordered else None
    scale = math.log if ranges[0].log and min(values) > 0 else float
    low, high = scale(min(values)), scale(max(values))
    return (scale(value) - low) / (high - low) if high > low else None


def _edges(recipe: Recipe, found: Conclusions) -> Iterator[Finding]:
    at_edge = {}
    for name, value in found.selected.params.items():
        place = _position(recipe, name, value)
        if place is not None and min(place, 1 - place) <= EDGE and not is_bound(recipe.model, name, value):
            at_edge[name] = value
    if at_edge:
        yield Finding(
            "edge_of_range",
            f'"{found.selected.candidate}" was chosen at the edge of its space: {assignments(at_edge)}. A '
            "better θ may lie beyond it. Widen the range.",
        )


def _instability(plan: Plan, found: Conclusions) -> Iterator[Finding]:
    folds, name = len(plan.folding.outer), found.selected.candidate
    if folds < 3:
        return
    advice = "The estimate still holds, but read little into this one choice."
    if (own := found.candidates[name]).wins <= folds / 2:
        yield Finding("unstable_choice", f'"{name}" won {own.wins} of {folds} outer folds. {advice}')
        return
    recipe = plan.recipes[name]

    def wanders(parameter: str) -> bool:
        values = [(fold.params or {}).get(parameter) for fold in own.folds]
        places = [place for value in values if (place := _position(recipe, parameter, value)) is not None]
        has_majority = Counter(map(str, values)).most_common(1)[0][1] > folds / 2
        return not has_majority and (not places or np.ptp(places) > 1 / 3)

    telling = [entry.removeprefix("-") for entry in recipe.complexity[:1]] or list(found.selected.params)
    if telling and all(map(wanders, telling)):
        yield Finding(
            "unstable_choice", f'The outer folds disagree on {", ".join(telling)} of "{name}". {advice}'
        )


def _troubled_fits(evidence: Evidence, may_quote_rows: bool) -> Iterator[Finding]:
    errors: Counter[str] = Counter()
    unconverged: Counter[str] = Counter()
    lost = 0
    for search in evidence.searches.values():
        trials = [trial for trial in search.trials if trial.duplicate_of is None]
        fits = [fit for trial in trials for fit in trial.fits] + ([search.refit] if search.refit else [])
        failures = [fit.error for fit in fits] + [
            t.error for t in trials if t.status == "failed" and not t.fits
        ]
        errors.update(f"{search.candidate}: {discreet(error, may_quote_rows)}" for error in failures if error)
        unconverged.update(search.candidate for fit in fits if fit.unconverged)
        lost += sum(fit.lost for fit in fits)
    if errors:
        listed = " ".join(f"[{times} x {shorten(error, 200)}]" for error, times in errors.most_common(3))
        yield Finding(
            "failed_fits", f"{count(errors.total(), 'fit')} failed, and such a θ cannot win. {listed}"
        )
    if lost:
        yield Finding(
            "lost_fits",
            f"{count(lost, 'fit')} timed out or killed a worker twice. Another machine may give another "
            "result.",
        )
    if unconverged:
        yield Finding(
            "unconverged_fits",
            f"{count(unconverged.total(), 'fit')} of {', '.join(unconverged)} did not converge. Raise "
            "max_iter, or scale the features.",
        )
