"""Check the scores against the predictions, and draw the conclusions again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from mlsel_plugin.api.verify.problems import Problem, agree
from mlsel_plugin.conclusions.conclude import conclude, feature_results
from mlsel_plugin.conclusions.diagnostics import CODES
from mlsel_plugin.conclusions.measuring import measure
from mlsel_plugin.data.text import shorten
from mlsel_plugin.features import asked_for
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.formats.studies import MERGED_CODES, follows_today, limits_of
from mlsel_plugin.record.held_out import held_out_models, logged_metric
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import BASELINE, PROCEDURE, model_key
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, key_of

TOLERANCE = 1e-6  # some models answer in single precision, which the table widens
Path = tuple[str | int, ...]
Difference = tuple[Path, Any, Any]  # where, what is stored there, and what follows from the record


def check_conclusions(record: Record, skip: Callable[[str], None]) -> Iterator[Problem]:
    """Check the scores against the rows, the sums against both, and the conclusions against all three."""
    summary = record.summary
    searches = Searches(record)
    models = held_out_models(record, searches)
    metrics = [logged_metric(record, note) for note in record.setup.metrics]
    repeatable = _repeatable(record, metrics, skip)
    problems: list[Problem] = []
    if record.table("predictions") is not None:
        problems += check_scores(record, models, repeatable)
    if summary.sums:
        lost = [metric.name for metric in metrics if metric.name not in summary.sums.metrics]
        if lost:
            problems.append(Problem(STUDY_KEY, f"In study.json, the sums of {', '.join(lost)} are missing."))
    if problems:
        yield from problems
        return

    features = asked_for(record.setup.settings)
    for untruth in (each for feature in features for each in feature.verify(record)):
        key = key_of(untruth.candidate, untruth.fold, untruth.trial) if untruth.candidate else STUDY_KEY
        yield Problem(key, untruth.message)
    stored = {feature.name: feature.result(record.conclusions) for feature in features}
    features = [feature for feature in features if stored[feature.name] or not feature.may_be_absent]
    again = [feature for feature in features if metrics[0] in repeatable or not feature.needs_rows]
    for feature in features:
        if feature not in again and stored[feature.name]:
            skip(f"The result {feature.name} was not worked out again, as it needs the rows' scores.")
    due = conclude(record, stored | feature_results(record, again, metrics, models))

    assessment = summary.assessment.model_copy(update={"scores": searches.scores[PROCEDURE]} | _sizes(record))
    found = [
        *_differences(record.conclusions.model_copy(update=stored), due, ("conclusions",)),
        *_differences(_codes(record, record.conclusions), _codes(record, due), ("conclusions", "warnings")),
        *_differences(summary.assessment, assessment, ("assessment",)),
    ]
    if summary.sums and repeatable:
        sums = measure(record, metrics, models)
        for metric in repeatable:
            place = "sums", "metrics", metric.name
            found += _differences(summary.sums.metrics[metric.name], sums.metrics[metric.name], place)
        if metrics[0] in repeatable:
            found += _differences(
                summary.sums, sums.model_copy(update={"metrics": summary.sums.metrics}), ("sums",)
            )
    for path, logged, value in found:
        if follows_today(summary.format, path, value):
            yield _problem(path, logged, value)


def _repeatable(record: Record, metrics: list[Metric], skip: Callable[[str], None]) -> list[Metric]:
    """Return the metrics that the record's predictions give again, and say why the others do not."""
    limits = limits_of(record.summary.format)
    if limits:
        skip(limits)
    repeatable = []
    for metric in metrics:
        if record.table("predictions") is None:
            cause = "the record has no predictions"
        elif not metric.needs:
            cause = "there are several targets" if metric.source else "it is a scorer of the user's own"
        else:
            repeatable.append(metric)
            continue
        skip(f"{metric.name} was not recomputed from predictions: {cause}.")
    return repeatable


def _codes(record: Record, found: Conclusions) -> str:
    """Return the codes of the warnings that both the study's release and this one can give."""
    early = {each.code for each in record.summary.findings} - set(CODES)
    known = (early - MERGED_CODES.keys()) | (set(record.summary.checks) & set(CODES))
    return ", ".join(sorted({MERGED_CODES.get(each.code, each.code) for each in found.warnings} & known))


def _problem(path: Path, logged: Any, due: Any) -> Problem:
    is_of_candidate = path[:2] == ("conclusions", "candidates") and len(path) > 2
    return Problem(
        key_of(str(path[2])) if is_of_candidate else STUDY_KEY,
        f"In study.json, {'.'.join(map(str, path))} does not follow from the record: it is "
        f"{shorten(repr(logged), 200)}, and should be {shorten(repr(due), 200)}.",
    )


def _sizes(record: Record) -> dict[str, float]:
    """Return the sizes that the intervals rest on, as far as the splits show them."""
    splits = record.folding.assessed_splits
    declared = record.table("rows")
    units = np.concatenate([split.held for split in splits])
    sizes = {"held_share": len(units) / sum(split.n_train for split in splits)}
    if declared and "group" in declared.column_names:
        units = declared["group"].to_numpy()[units]
    elif "groups" in record.setup.data.roles or record.setup.data.copies:
        return sizes
    return sizes | {"units": len(np.unique(units))}


def _differences(stored: Any, due: Any, path: Path) -> Iterator[Difference]:
    """Compare the fields that were stored: a later release may have more. Warnings count by their codes."""
    if is_dataclass(stored) and not isinstance(stored, type):
        stored = vars(stored)
        due = vars(due) if due else None
    if isinstance(stored, BaseModel) and isinstance(due, BaseModel):
        for key, value in stored:
            if key in stored.model_fields_set and key != "warnings":
                yield from _differences(value, getattr(due, key, None), (*path, key))
    elif isinstance(stored, dict) and isinstance(due, dict):
        for key in due | stored:
            yield from _differences(stored.get(key), due.get(key), (*path, key))
    elif isinstance(stored, list | tuple) and isinstance(due, list | tuple) and len(stored) == len(due):
        for index, (ours, theirs) in enumerate(zip(stored, due, strict=True)):
            yield from _differences(ours, theirs, (*path, index))
    elif isinstance(due, float | None) and isinstance(stored, float | None):
        if not agree(stored, due, TOLERANCE):
            yield path, stored, due
    elif stored != due:
        yield path, stored, due


def check_scores(record: Record, models: dict[str, HeldOut], metrics: Sequence[Metric]) -> Iterator[Problem]:
    """Yield a problem for each split whose predictions are of other rows, or give another score."""
    assessment = record.summary.assessment
    folding = record.folding
    owners = {model_key(name): [name] * len(assessment.winners) for name in assessment.assessed}
    if not set(assessment.winners) <= set(assessment.assessed):
        owners[PROCEDURE] = assessment.winners
    keys = {
        model: [key_of(name, fold) for name, (fold, _) in zip(names, folding.assessed, strict=True)]
        for model, names in owners.items()
    }
    if BASELINE in models:
        keys[BASELINE] = [STUDY_KEY] * len(assessment.winners)
    targets = _targets(record, models[PROCEDURE])
    for model, own_keys in keys.items():
        held = models[model]
        if not held.splits:
            yield Problem(own_keys[0], "The predictions of a split are missing.")
        for index, (key, split) in enumerate(zip(own_keys, held.splits, strict=False)):
            is_same = np.array_equal(split.rows, folding.assessed_splits[index].held)
            if not is_same or (targets is not None and (split.truth.y != targets[split.rows]).any()):
                yield Problem(key, "The predictions are not those of the held-out rows.")
                continue
            for metric in metrics:
                logged = held.scores[metric.name][index]
                if np.isfinite(logged):
                    score = metric.or_nan(split.truth, split.responses)
                    if not agree(score, logged, TOLERANCE):
                        yield Problem(
                            key, f"The predictions give {metric.name} {score}, but the record has {logged}."
                        )


def _targets(record: Record, held: HeldOut) -> np.ndarray | None:
    """Return each row's target, as far as these predictions have it."""
    if not held.splits:
        return None
    targets = np.zeros((record.setup.data.rows, *held.truth.y.shape[1:]), dtype=held.truth.y.dtype)
    targets[held.rows] = held.truth.y
    return targets
