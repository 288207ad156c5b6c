"""The warnings of a finished study. docs/warnings.md explains each code."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import FINAL
from mlsel_plugin.data.text import assignments, count, listed, number, quoted, shorten
from mlsel_plugin.features import FEATURES, sections
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.held_out import logged_metric, reported_metric
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import PROCEDURE, CandidateNote, IntervalStatistics, Summary

FEWEST_ROWS = 50
FEWEST_GROUPS = 10
FEWEST_FOR_R2 = 50
LEAST_EVENNESS = 2 / 3


@dataclass(frozen=True)
class Case:
    """What a check looks at."""

    record: RawRecord
    searches: Searches
    sums: IntervalStatistics
    found: Conclusions


def diagnose(searches: Searches, sums: IntervalStatistics, summary: Summary) -> list[Finding]:
    """Return the warnings from before the search, then the features', and then the results'."""
    case = Case(searches.record, searches, sums, summary.conclusions)
    of_features = [finding for section in sections(summary).values() for finding in section.warnings]
    earned = [Finding(code, message) for code, check in CHECKS.items() for message in check(case)]
    return [*summary.findings, *of_features, *earned]


def _no_model(case: Case) -> Iterator[str]:
    for name in case.found.selected.weights:
        error = case.searches[name, case.record.folding.delivering].error
        if error:
            yield (
                f'The estimate holds, but "{name}" could not be fitted on all rows, so there is no model. '
                f"{shorten(error, 400)}"
            )


def _optimistic(case: Case) -> Iterator[str]:
    if not case.found.estimate.optimistic:
        return
    if case.found.tested:
        yield (
            'The test rows also chose the candidate, so the estimate is too good. Use select="inner" for a '
            "fair one."
        )
    else:
        yield (
            "The validation rows also tuned the model, so the estimate is too good. Use nested CV, or a test "
            "fraction, for a fair one."
        )


def _no_better_than_baseline(case: Case) -> Iterator[str]:
    found = case.found
    baseline = case.found.baseline
    error = case.record.summary.assessment.baseline_error
    if error:
        yield f"The baseline failed, so the model is compared with none. {shorten(error, 400)}"
    if not (baseline and baseline.comparison) or baseline.comparison.winner == PROCEDURE:
        return
    claim = "The data does not show that the model beats"
    rival = "a baseline that ignores the features"
    if baseline.name:
        rival = f"the baseline, {baseline.name}"
        if baseline.comparison.winner:
            claim = "The model is worse than"
    yield (
        f"{claim} {rival}: {found.metric} {number(found.estimate.value)} against "
        f"{number(baseline.estimate.value)}."
    )


def _ruled_out(case: Case) -> Iterator[str]:
    found = case.found
    if found.comparisons and found.contenders and not set(found.selected.weights) & set(found.contenders):
        yield (
            f'"{found.selected.candidate}" had the best validation score and is delivered, but the test rows '
            f"show {quoted(found.contenders)} to be better. Run the study again without it, and confirm that "
            "choice on new rows with `mlsel evaluate`."
        )


def _held_rows(record: RawRecord) -> int:
    rows = np.concatenate([split.held for split in record.folding.assessed_splits])
    return int(np.count_nonzero(np.bincount(rows)))


def _few_rows(case: Case) -> Iterator[str]:
    rows = _held_rows(case.record)
    noun = "held-out row"
    if case.sums.effective_rows is not None:
        rows = case.sums.effective_rows
        noun = "effective held-out row"
    units = case.record.summary.assessment.units
    if rows < FEWEST_ROWS or units < FEWEST_GROUPS:
        size = count(rows, noun) if rows < FEWEST_ROWS else count(units, "held-out group")
        yield f"The estimate rests on {size}: too few for its interval to be trusted."
    sizes = [len(split.held) for split in case.record.folding.assessed_splits]
    has_r2 = any(metric.scale == "r2" for metric in case.record.setup.metrics)
    if has_r2 and len(sizes) > 1 and min(sizes) < FEWEST_FOR_R2:
        yield (
            f"The mean of R² over folds of {count(min(sizes), 'row')} is biased low. Select by mse, and read "
            "the share of the baseline's error that is removed."
        )


def _few_rows_dominate(case: Case) -> Iterator[str]:
    dominating = case.sums.dominating_rows
    held = _held_rows(case.record)
    if dominating and dominating <= min(20, 0.03 * held):
        yield (
            f"Half of the loss comes from {dominating} of {held:,} rows, so another sample could give a very "
            "different estimate. Look at those rows in the predictions."
        )


def _split_name(record: RawRecord, index: int) -> str:
    group = record.summary.assessment.groups[index]
    if group is None:
        return f"fold {index}"
    column = record.setup.data.roles["groups"]  # an array with no name is called "groups"
    noun = "group" if column == "groups" else column
    return f'{noun} "{shorten(group, 80)}"'


def _uneven_folds(case: Case) -> Iterator[str]:
    found = case.found
    sizes = np.array([len(split.held) for split in case.record.folding.assessed_splits])
    # The harmonic over the plain mean is the share of the rows' information that the mean over folds keeps.
    if 1 / np.mean(1 / sizes) >= LEAST_EVENNESS * sizes.mean():
        return
    message = (
        f"Every fold counts the same, so {_split_name(case.record, int(sizes.argmin()))}, with "
        f"{sizes.min():,} of {sizes.sum():,} rows, carries {100 / len(sizes):.2g}% of the estimate."
    )
    if found.estimate.pooled is not None:
        baseline = found.baseline.estimate.pooled if found.baseline else None
        against = "" if baseline is None else f", against the baseline's {number(baseline)}"
        message += f" Over all rows at once, {found.metric} is {number(found.estimate.pooled)}{against}."
    yield message


def _undefined_metrics(case: Case) -> Iterator[str]:
    for metric, scores in case.searches.scores[PROCEDURE].items():
        sums = case.record.summary.sums
        if sums and sums.metrics[metric].is_pooled:
            yield (
                f"{metric} is 0/0 in some folds, so its estimates are of all held-out rows at once. The "
                "scores of single folds, and their means in validation, count 0/0 as 0."
            )
            continue
        gaps = [index for index, score in enumerate(scores) if not math.isfinite(score)]
        if not gaps:
            continue
        places = [_split_name(case.record, index) for index in gaps]
        message = f"{metric} has no value in {listed(places, 4)}"
        estimate = case.found.estimates[metric]
        if estimate.value is not None:
            yield f"{message}, so it is the mean over the other {len(scores) - len(gaps):,} folds."
        elif estimate.pooled is not None:
            yield (
                f"{message}, so it has no mean and no interval. Over all rows at once it is "
                f"{number(estimate.pooled)}."
            )
        elif _needs_positive_predictions(case.record, metric):
            yield f"{message}, where the model predicts 0 or less. So it has no mean and no interval."
        else:
            yield f"{message}, so it has no mean and no interval."


def _needs_positive_predictions(record: RawRecord, metric: str) -> bool:
    domain = logged_metric(record, reported_metric(record, metric)).domain
    return domain is not None and domain.has_positive_predictions


def _edge_of_range(case: Case) -> Iterator[str]:
    selected = case.found.selected
    at_bound = case.record.summary.assessment.at_bound
    free = {name: value for name, value in selected.params.items() if name not in at_bound}
    edges = at_edge(case.record.setup.candidates[selected.candidate], free)
    if edges:
        yield (
            f'"{selected.candidate}" was chosen at the edge of its space: {assignments(edges)}. A better θ '
            "may lie beyond it. Widen the range."
        )


def _failed_fits(case: Case) -> Iterator[str]:
    searches = case.searches
    # The failure of the delivered model's own fit has its own warning.
    is_last = (pc.field("kind") == "refit") & (pc.field("fold") == FINAL)
    is_delivering = is_last & (pc.field("candidate") == searches.delivered)
    failed = searches.fits_where((pc.field("status") == "failed") & ~is_delivering)
    with_fit = {(fit["candidate"], fit["fold"], fit["trial"]) for fit in failed}
    for search in searches.searches.values():
        for trial in search.trials:
            is_counted = (trial["candidate"], trial["fold"], trial["trial"]) in with_fit
            if trial["status"] == "failed" and trial["duplicate_of"] is None and not is_counted:
                failed.append(trial)
    errors = Counter(f"{each['candidate']}: {each['error']}" for each in failed)
    if errors:
        commonest = " ".join(f"[{times} x {shorten(error, 200)}]" for error, times in errors.most_common(3))
        if len(errors) > 3:
            commonest += f" The table of fits has {count(len(errors) - 3, 'other error')}."
        message = f"{count(errors.total(), 'fit')} failed, and such a θ cannot win. {commonest}"
        lost = [each for each in failed if each.get("lost")]
        if lost:
            message += f" {len(lost):,} timed out or killed a worker twice: another machine may differ."
        yield message


def _unconverged_fits(case: Case) -> Iterator[str]:
    fits = Counter(fit["candidate"] for fit in case.searches.fits_where(pc.field("unconverged")))
    if fits:
        yield (
            f"{count(fits.total(), 'fit')} of {', '.join(fits)} did not converge. Raise max_iter, or scale "
            "the features."
        )


# A record lists the codes that were looked for, and `verify` looks for those again. So a check that is to
# fire on other studies than before needs a new code, or an entry in record/formats.
CHECKS: dict[str, Callable[[Case], Iterator[str]]] = {
    "no_model": _no_model,
    "optimistic_estimate": _optimistic,
    "no_better_than_baseline": _no_better_than_baseline,
    "selected_ruled_out": _ruled_out,
    "few_rows": _few_rows,
    "few_rows_dominate": _few_rows_dominate,
    "uneven_folds": _uneven_folds,
    "undefined_metric": _undefined_metrics,
    "edge_of_range": _edge_of_range,
    "failed_fits": _failed_fits,
    "unconverged_fits": _unconverged_fits,
}
CODES = [*CHECKS, *(code for feature in FEATURES for code in feature.warning_codes)]


EDGE = 0.02


def _number(value: Any) -> float | None:
    """Return a logged value as a number, if it is one. None means no limit."""
    if value is None or value in ("inf", "-inf"):
        return float(value or "inf")
    return float(value) if type(value) in (int, float) else None


def _position(note: CandidateNote, name: str, chosen: Any) -> float | None:
    """Return where a number lies between the ends of its dimension, from 0 to 1."""
    if not isinstance(note.space, list):
        return None
    dimensions = [branch[name] for branch in note.space if name in branch]
    ranges = []
    given = []
    for dimension in dimensions:
        if isinstance(dimension, dict):
            ranges.append(dimension)
            given += [dimension["low"], dimension["high"]]
        else:
            given += dimension
    values = [each for each in map(_number, given) if each is not None]
    value = _number(chosen)
    if not values or len(values) < len(given) or value is None:
        return None
    if not ranges:
        ordered = sorted(set(values))
        return ordered.index(value) / (len(ordered) - 1) if len(ordered) > 2 and value in ordered else None
    percentiles = ranges[0].get("percentiles")  # of a distribution
    if len(dimensions) == 1 and percentiles:
        return float(np.interp(value, list(percentiles.values()), list(map(int, percentiles)))) / 100
    scale = math.log if ranges[0]["log"] and min(values) > 0 else float
    low, high = scale(min(values)), scale(max(values))
    return (scale(value) - low) / (high - low) if high > low else None


def at_edge(note: CandidateNote, params: dict[str, Any]) -> dict[str, Any]:
    """Return those of the parameters that lie at an end of their range."""
    places = {name: _position(note, name, value) for name, value in params.items()}
    return {name: params[name] for name, at in places.items() if at is not None and min(at, 1 - at) <= EDGE}
