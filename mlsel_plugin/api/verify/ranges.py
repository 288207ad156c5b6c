"""Check that each outer fold's ranges follow from its inner predictions and the data."""

from collections.abc import Callable, Iterator

import numpy as np

from mlsel_plugin.api.verify.problems import Problem
from mlsel_plugin.config.describing import positions_of
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.record.held_out import read_splits
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.plan.plan import joint_features
from mlsel_plugin.stats.metrics.responses import agree
from mlsel_plugin.stats.ranges import learn_rule
from mlsel_plugin.tracking.layout.runs import STUDY_KEY


def check_ranges(record: Record, data: Dataset, skip: Callable[[str], None]) -> Iterator[Problem]:
    """Yield a problem for each fold whose ranges come out differently when they are learned again."""
    setup, assessment = record.setup, record.summary.assessment
    level = setup.settings.get("ranges")
    if level is None:
        return
    tested, inner = read_splits(record, "predictions"), read_splits(record, "inner_predictions")
    if not tested:
        skip("The ranges were not learned again: the record has no predictions.")
        return
    for fold, winner in enumerate(assessment.winners):
        names = assessment.blends[fold].weights if assessment.blends else [winner]
        own = data.only(joint_features([positions_of(setup.candidates[name], data) for name in names]))
        splits = [split for place, split in inner.items() if place[:2] == (winner, str(fold))]
        test = tested.get((winner, str(fold), None))
        if not (splits and test and test.responses.has("low")):
            yield Problem(STUDY_KEY, f"The ranges of fold {fold}, or its inner predictions, are missing.")
            continue
        rows = np.concatenate([split.rows for split in splits])
        prediction = np.concatenate([split.responses["prediction"] for split in splits])
        rule = learn_rule(own, rows, prediction, level, setup.settings["seed"])
        due = rule.around(own.features(test.rows), test.responses["prediction"])
        if not all(agree(values, test.responses[end]) for end, values in due.items()):
            yield Problem(STUDY_KEY, f"Learned again, the ranges of fold {fold} are others.")
