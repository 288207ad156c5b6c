"""Check that each test score follows from the logged predictions."""

from collections.abc import Iterator, Sequence

import numpy as np

from mlsel_plugin.layout.runs import STUDY_KEY, key_of
from mlsel_plugin.metrics.built_in import Metric
from mlsel_plugin.metrics.held_out import HeldOut
from mlsel_plugin.record.record import Record
from mlsel_plugin.record.sums import BASELINE, PROCEDURE, model_key
from mlsel_plugin.verify.problems import Problem, agree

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
