"""Check the scores against the predictions, and draw the conclusions again."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mlsel_plugin.api.verify.decisions import check_thresholds
from mlsel_plugin.api.verify.problems import Problem, agree
from mlsel_plugin.conclusions.conclude import conclude
from mlsel_plugin.conclusions.measuring import logged_metric, measure
from mlsel_plugin.data.text import shorten
from mlsel_plugin.record.held_out import held_out_models
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import BASELINE, PROCEDURE, model_key
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, key_of

Path = tuple[str | int, ...]
Difference = tuple[Path, Any, Any]  # where, what is stored there, and what follows from the record


def check_conclusions(record: Record, skip: Callable[[str], None]) -> Iterator[Problem]:
    """Check the scores against the rows, the sums against both, and the conclusions against all three."""
    searches, has_rows = Searches(record), record.table("predictions") is not None
    metrics = [logged_metric(record, note) for note in record.setup.metrics]
    repeatable = [metric for metric in metrics if has_rows and metric.needs]
    for metric in metrics:
        if metric not in repeatable:
            cause = "there are several targets" if metric.source else "it is a scorer of the user's own"
            cause = cause if has_rows else "the record has no predictions"
            skip(f"{metric.name} was not recomputed from predictions: {cause}.")
    if has_rows and (problems := list(check_scores(record, held_out_models(record, searches), repeatable))):
        yield from problems
        return
    if has_rows:
        yield from check_thresholds(searches)
    if record.summary.sums and (
        lost := [m.name for m in metrics if m.name not in record.summary.sums.metrics]
    ):
        yield Problem(STUDY_KEY, f"In study.json, the sums of {', '.join(lost)} are missing.")
        return
    stored, due = record.summary.model_dump(), {"conclusions": conclude(record).model_dump()}
    due["assessment"] = {"scores": searches.scores[PROCEDURE]} | _sizes(record)
    if record.summary.sums and repeatable:
        sums = measure(record, metrics).model_dump()
        due["sums"] = sums if metrics[0] in repeatable else {}
        due["sums"]["metrics"] = {metric.name: sums["metrics"][metric.name] for metric in repeatable}
    if record.summary.format == 1:
        skip("The study has format 1, which lacks what the baseline and some intervals and warnings rest on.")
        for side in (stored, due):
            side["conclusions"]["warnings"] = " ".join(
                sorted(w["code"] for w in side["conclusions"]["warnings"])
            )
    for path, logged, value in _differences(stored, due, ()):
        if record.summary.format > 1 or not _is_unknown_in_format_1(path, value, due["conclusions"]):
            key = (
                key_of(str(path[2])) if path[:2] == ("conclusions", "candidates") and path[2:] else STUDY_KEY
            )
            yield Problem(
                key,
                f"In study.json, {'.'.join(map(str, path))} does not follow from the record: it is "
                f"{_shown(logged)}, and should be {_shown(value)}.",
            )


def _sizes(record: Record) -> dict[str, float]:
    """Return the sizes that the intervals rest on, as far as the splits show them."""
    splits, declared = record.folding.assessed_splits, record.table("rows")
    units = np.concatenate([split.held for split in splits])
    sizes = {"held_share": len(units) / sum(split.n_train for split in splits)}
    if declared and "group" in declared.column_names:
        units = declared["group"].to_numpy()[units]
    elif "groups" in record.setup.data.roles:
        return sizes
    return sizes | {"units": len(np.unique(units))}


def _differences(stored: Any, due: Any, path: Path) -> Iterator[Difference]:
    """Walk the keys that `due` has."""
    if isinstance(stored, dict) and isinstance(due, dict):
        # These hold the user's names, so a key that is too many is an edit as well.
        is_open = path[:1] == ("conclusions",)
        for key in {**due, **stored} if is_open else due:
            yield from _differences(stored.get(key), due.get(key), (*path, key))
    elif isinstance(stored, list | tuple) and isinstance(due, list | tuple) and len(stored) == len(due):
        for index, pair in enumerate(zip(stored, due, strict=True)):
            yield from _differences(*pair, (*path, index))
    elif isinstance(due, float) and isinstance(stored, float | None):
        if not agree(stored, due, TOLERANCE):
            yield path, stored, due
    elif stored != due:
        yield path, stored, due


def _is_unknown_in_format_1(path: Path, value: Any, due: dict[str, Any]) -> bool:
    if path[-1] in ("baseline", "low", "high"):
        return value is None
    lacks_tests = path[-1] in ("comparisons", "contenders") or path[-2] == "contenders"
    return path[-1] == "pooled" or (lacks_tests and not due["comparisons"])


def _shown(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, dict) and "code" in each for each in value):
        value = [each["code"] for each in value]
    return shorten(repr(value), 200)


TOLERANCE = 1e-6  # some models answer in single precision, which the table widens


def check_scores(record: Record, models: dict[str, HeldOut], metrics: Sequence[Metric]) -> Iterator[Problem]:
    """Yield a problem for each split whose predictions are of other rows, or give another score."""
    assessment, folding = record.summary.assessment, record.folding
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
                if np.isfinite(logged := held.scores[metric.name][index]):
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
