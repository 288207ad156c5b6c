"""The warnings of a finished study. docs/warnings.md explains each code."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mlsel_plugin.conclusions.subgroups import worse_subgroups
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import FINAL
from mlsel_plugin.data.text import assignments, count, number, shorten
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.migration import REPEATABLE
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import PROCEDURE, CandidateNote, Sums

FEWEST_ROWS, FEWEST_GROUPS, FEWEST_FOR_R2 = 50, 10, 50
LEAST_EVENNESS = 2 / 3


def diagnose(searches: Searches, sums: Sums, found: Conclusions) -> list[Finding]:
    """Return the warnings from before the search, and then those that the results earn."""
    record = searches.record
    earned = [
        *_no_model(searches, found),
        *_optimistic(found),
        *_baseline(record, found),
        *worse_subgroups(found),
        *_small_samples(record, sums),
        *(_uneven_folds(record, found) if record.method else ()),
        *_undefined_metrics(searches, found),
        *choice_warnings(record, found),
        *_troubled_fits(searches),
    ]
    if record.summary.format == 1:
        earned = [finding for finding in earned if finding.code in REPEATABLE]
    return [*record.summary.findings, *earned]


def _no_model(searches: Searches, found: Conclusions) -> Iterator[Finding]:
    if error := searches[found.selected.candidate, searches.record.folding.delivering].error:
        yield Finding(
            "no_model",
            f'The estimate holds, but "{found.selected.candidate}" could not be fitted on all rows, so there '
            f"is no model. {shorten(error, 400)}",
        )


def _optimistic(found: Conclusions) -> Iterator[Finding]:
    if found.estimate.optimistic:
        cause, remedy = (
            ("The test rows also chose the candidate", 'Use select="inner"')
            if found.tested
            else ("The validation rows also tuned the model", "Use nested CV, or a test fraction,")
        )
        yield Finding(
            "optimistic_estimate", f"{cause}, so the estimate is too good. {remedy} for a fair one."
        )


def _baseline(record: RawRecord, found: Conclusions) -> Iterator[Finding]:
    if error := record.summary.assessment.baseline_error:
        yield Finding(
            "no_baseline", f"The baseline failed, so the model is compared with none. {shorten(error, 400)}"
        )
    if found.baseline and (pair := found.baseline.comparison) and pair.winner != PROCEDURE:
        name = found.baseline.name
        claim = "The data does not show that the model beats"
        if name and pair.winner:
            claim = "The model is worse than"
        yield Finding(
            "no_better_than_baseline",
            f"{claim} {f'the baseline, {name}' if name else 'a baseline that ignores the features'}: "
            f"{found.metric} {number(found.estimate.value)} against {number(found.baseline.estimate.value)}.",
        )


def _small_samples(record: RawRecord, sums: Sums) -> Iterator[Finding]:
    splits, units = record.folding.assessed_splits, record.summary.assessment.units
    held = len(np.unique(np.concatenate([split.held for split in splits])))
    rows, noun = held, "held-out row"
    if sums.effective_rows is not None:
        rows, noun = sums.effective_rows, "effective held-out row"
    if rows < FEWEST_ROWS or units < FEWEST_GROUPS:
        size = count(rows, noun) if rows < FEWEST_ROWS else count(units, "held-out group")
        yield Finding("few_rows", f"The estimate rests on {size}: too few for its interval to be trusted.")
    smallest = min(len(split.held) for split in splits)
    if len(splits) > 1 and smallest < FEWEST_FOR_R2 and any(m.scale == "r2" for m in record.setup.metrics):
        yield Finding(
            "r2_small_folds",
            f"The mean of R² over folds of {count(smallest, 'row')} is biased low. Select by mse, and read "
            "the share of the baseline's error that is removed.",
        )
    if sums.dominating_rows and sums.dominating_rows <= min(20, 0.03 * held):
        yield Finding(
            "few_rows_dominate",
            f"Half of the loss comes from {sums.dominating_rows} of {held:,} rows, so another sample could "
            "give a very different estimate. Look at those rows in the predictions.",
        )


def _split_name(record: RawRecord, index: int) -> str:
    if (group := record.summary.assessment.groups[index]) is None:
        return f"fold {index}"
    column = record.setup.data.roles["groups"]  # an array with no name is called "groups"
    return f'{"group" if column == "groups" else column} "{shorten(group, 80)}"'


def _uneven_folds(record: RawRecord, found: Conclusions) -> Iterator[Finding]:
    sizes = np.array([len(split.held) for split in record.folding.assessed_splits])
    # The harmonic over the plain mean is the share of the rows' information that the mean over folds keeps.
    if 1 / np.mean(1 / sizes) >= LEAST_EVENNESS * sizes.mean():
        return
    message = (
        f"Every fold counts the same, so {_split_name(record, int(sizes.argmin()))}, with {sizes.min():,} of "
        f"{sizes.sum():,} rows, carries {100 / len(sizes):.2g}% of the estimate."
    )
    if (pooled := found.estimate.pooled) is not None:
        baseline = found.baseline.estimate.pooled if found.baseline else None
        against = "" if baseline is None else f", against the baseline's {number(baseline)}"
        message += f" Over all rows at once, {found.metric} is {number(pooled)}{against}."
    yield Finding("uneven_folds", message)


def _undefined_metrics(searches: Searches, found: Conclusions) -> Iterator[Finding]:
    for metric, scores in searches.scores[PROCEDURE].items():
        gaps = [index for index, score in enumerate(scores) if not math.isfinite(score)]
        if gaps and searches.record.method:
            places = ", ".join(_split_name(searches.record, index) for index in gaps[:3])
            others = f" and {len(gaps) - 3:,} more" if gaps[3:] else ""
            pooled = found.estimates[metric].pooled
            instead = "" if pooled is None else f" Over all rows at once it is {number(pooled)}."
            yield Finding(
                "undefined_metric",
                f"{metric} has no value in {places}{others}, so it has no mean and no interval.{instead}",
            )


def _troubled_fits(searches: Searches) -> Iterator[Finding]:
    # The failure of the delivered model's own fit has its own warning.
    is_last = (pc.field("kind") == "refit") & (pc.field("fold") == FINAL)
    failed = searches.fits_where(
        (pc.field("status") == "failed") & ~(is_last & (pc.field("candidate") == searches.delivered))
    )
    with_fit = {(fit["candidate"], fit["fold"], fit["trial"]) for fit in failed}
    failed += [
        trial
        for search in searches.searches.values()
        for trial in search.trials
        if trial["status"] == "failed"
        and trial["duplicate_of"] is None
        and (trial["candidate"], trial["fold"], trial["trial"]) not in with_fit
    ]
    if errors := Counter(f"{each['candidate']}: {each['error']}" for each in failed):
        listed = " ".join(f"[{times} x {shorten(error, 200)}]" for error, times in errors.most_common(3))
        if len(errors) > 3 and searches.record.summary.format > 1:  # format 1 stored the message without it
            listed += f" The table of fits has {count(len(errors) - 3, 'other error')}."
        yield Finding(
            "failed_fits", f"{count(errors.total(), 'fit')} failed, and such a θ cannot win. {listed}"
        )
    if "lost" not in searches.fits.column_names:  # format 1
        return
    if lost := searches.fits_where(pc.field("lost")):
        yield Finding(
            "lost_fits",
            f"{count(len(lost), 'fit')} timed out or killed a worker twice. Another machine may give another "
            "result.",
        )
    if unconverged := Counter(fit["candidate"] for fit in searches.fits_where(pc.field("unconverged"))):
        yield Finding(
            "unconverged_fits",
            f"{count(unconverged.total(), 'fit')} of {', '.join(unconverged)} did not converge. Raise "
            "max_iter, or scale the features.",
        )


EDGE = 0.02


def choice_warnings(record: RawRecord, found: Conclusions) -> Iterator[Finding]:
    """Yield `edge_of_range` and `unstable_choice` where they are earned."""
    note = record.setup.candidates[found.selected.candidate]
    yield from _edges(note, found, record.summary.assessment.at_bound)
    if (folds := len(record.folding.outer)) >= 3:
        yield from _instability(note, found, folds)


def _number(value: Any) -> float | None:
    """Return a logged value as a number, if it is one. None means no limit."""
    if value is None or value in ("inf", "-inf"):
        return float(value or "inf")
    return float(value) if type(value) in (int, float) else None


def _position(note: CandidateNote, name: str, value: Any) -> float | None:
    """Return where a number lies between the ends of its dimension, from 0 to 1."""
    dimensions = [branch[name] for branch in note.space if name in branch] if type(note.space) is list else []
    ranges = [dimension for dimension in dimensions if isinstance(dimension, dict)]
    listed = [each for d in dimensions for each in ([d["low"], d["high"]] if isinstance(d, dict) else d)]
    values = [number for each in listed if (number := _number(each)) is not None]
    if not values or len(values) < len(listed) or (value := _number(value)) is None:
        return None
    if not ranges:
        ordered = sorted(set(values))
        return ordered.index(value) / (len(ordered) - 1) if len(ordered) > 2 and value in ordered else None
    if len(dimensions) == 1 and (marks := ranges[0].get("percentiles")):  # a distribution
        return float(np.interp(value, list(marks.values()), list(map(int, marks)))) / 100
    scale = math.log if ranges[0]["log"] and min(values) > 0 else float
    low, high = scale(min(values)), scale(max(values))
    return (scale(value) - low) / (high - low) if high > low else None


def _edges(note: CandidateNote, found: Conclusions, at_bound: list[str]) -> Iterator[Finding]:
    at_edge = {}
    for name, value in found.selected.params.items():
        place = _position(note, name, value)
        if place is not None and min(place, 1 - place) <= EDGE and name not in at_bound:
            at_edge[name] = value
    if at_edge:
        yield Finding(
            "edge_of_range",
            f'"{found.selected.candidate}" was chosen at the edge of its space: {assignments(at_edge)}. A '
            "better θ may lie beyond it. Widen the range.",
        )


def _instability(note: CandidateNote, found: Conclusions, folds: int) -> Iterator[Finding]:
    name, advice = found.selected.candidate, "The estimate still holds, but read little into this one choice."
    if (own := found.candidates[name]).wins <= folds / 2:
        yield Finding("unstable_choice", f'"{name}" won {own.wins} of {folds} outer folds. {advice}')
        return

    def varies_widely(parameter: str) -> bool:
        values = [(fold.params or {}).get(parameter) for fold in own.folds]
        places = [place for value in values if (place := _position(note, parameter, value)) is not None]
        has_majority = Counter(map(str, values)).most_common(1)[0][1] > folds / 2
        return not has_majority and (not places or np.ptp(places) > 1 / 3)

    parameters = [entry.removeprefix("-") for entry in note.complexity[:1]] or list(found.selected.params)
    if parameters and all(map(varies_widely, parameters)):
        yield Finding(
            "unstable_choice", f'The outer folds disagree on {", ".join(parameters)} of "{name}". {advice}'
        )
