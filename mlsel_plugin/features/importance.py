"""Permutation importance: how much worse each outer fold's test score gets when one column is shuffled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Features, Rows, take
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.data.text import metric_name
from mlsel_plugin.features.analyses import check_columns, half_width, scored_samples, with_column
from mlsel_plugin.features.feature import (
    Feature,
    HeldRows,
    Options,
    Score,
    ScoreTable,
    Section,
    Untruth,
    Values,
)
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.storage import RawRecord, Record
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.jobs import Arrays, Job
from mlsel_plugin.search.plan.plan import Analysis, Plan
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.metrics.held_out import ModelOnRows
from mlsel_plugin.stats.metrics.responses import Floats, Truth

MOST_SHUFFLES = 5
ENOUGH_ROWS = 20_000
MOST_COLUMNS = 1000  # the work grows with their square


class ImportanceOptions(Options):
    importance: bool = False
    """Measure how much worse the test score gets when each column is shuffled."""


class Importance(Part):
    """How much worse the test score gets when one column is shuffled, and the 95% interval of that."""

    feature: Label
    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Shuffling(Analysis):
    """Shuffles each column of the test rows in turn.

    The shuffled values come from the training rows too. Among the test rows alone, a column that is constant
    within one group or one period would not change. Where there is only one outer split, "blocks" has the
    values with each block of test rows left out in turn.
    """

    name = "importance"

    def measure(self, plan: Plan, job: Job, tested: ModelOnRows) -> Arrays:
        data = plan.data
        split = plan.folding.at(job.fold, None)
        features = plan.features_of(job.candidates)
        held = split.held
        shuffles = _shuffles(split.held)
        samples = scored_samples(plan, held)
        stacked = [sample + shuffle * len(held) for shuffle in range(shuffles) for sample in samples]

        random = np.random.default_rng([plan.seed, int(held[0])])
        pool = np.concatenate([split.train, held])
        donors = np.concatenate([random.choice(pool, len(held), replace=False) for _ in range(shuffles)])
        own = data.only(features)
        rows = np.tile(held, shuffles)
        X = own.features(rows)
        others = own.features(donors)
        truth = Truth.of(data, rows)

        def losses(shuffled: Features) -> Floats:
            raise_if_stopped()
            model = ModelOnRows.of(tested.model, lambda: shuffled, truth)
            if not plan.metric.scorer:
                model.score_or_nan(plan.metric)  # predict all rows once
            found = [plan.metric.loss(model.score_or_nan(plan.metric, sample)) for sample in stacked]
            return np.asarray(np.reshape(found, (shuffles, -1)).mean(axis=0))

        before = losses(own.features(rows))
        changes = np.zeros((len(data.feature_names), len(samples)))
        for place, position in enumerate(features or range(len(changes))):
            column = take(others, np.array([place]), axis=1)
            changes[position] = losses(with_column(X, place, column)) - before
        return {"feature": np.arange(len(changes)), "value": changes[:, 0], "blocks": changes[:, 1:]}


class ImportanceFeature(Feature[list[Importance]]):
    """The result lists the features from the most important down."""

    name = "importance"
    result_type = list[Importance]
    options = ImportanceOptions

    def check(self, plan: Plan, settings: Values) -> None:
        check_columns(self.name, plan.data, MOST_COLUMNS)

    def step(self, plan: Plan, settings: Values) -> Shuffling:
        return Shuffling()

    def summarize(self, record: RawRecord, rows: HeldRows) -> list[Importance]:
        names = [column["name"] for column in record.setup.data.columns]
        found = []
        for position, own in record.frame(self.name).groupby("feature"):
            feature = names[position] if names else int(position)
            values = own["value"].to_numpy()
            blocks = own["blocks"].iloc[0]
            found.append(_importance(feature, values, blocks, record.summary.assessment.held_share))
        return sorted(found, key=lambda each: math.inf if each.value is None else -each.value)

    def describe(self, result: list[Importance], summary: Summary) -> Section:
        found = summary.conclusions
        table = ScoreTable(
            "Shuffled column",
            f"{found.score_name()} worse by",
            [Score(each.feature, each.value, each.low, each.high) for each in result],
            mark=0,
            direction="matters more →",
            note="--json and result.importance give all.",
        )
        return Section(
            "Importance",
            note=(
                f"How much worse the test {metric_name(found.metric)} gets when one column is shuffled. "
                "Correlated columns stand in for each other, so each can look unimportant. This shows what "
                "the model uses, and not what causes the target."
            ),
            tables=[table],
            methods=[
                "Each column's importance is the loss in test score when it is permuted. No choice used it."
            ],
        )

    def verify(self, record: Record) -> Iterator[Untruth]:
        features = list(range(record.setup.data.features or 0)) * len(record.folding.outer)
        if record.frame(self.name)["feature"].tolist() != features:
            yield Untruth("The table of importance does not have each feature in each fold.")

    def attribute(self, result: list[Importance]) -> pd.DataFrame:
        return pd.DataFrame(map(dict, result)).astype(dict.fromkeys(("value", "low", "high"), float))


def _shuffles(held: Rows) -> int:
    return min(MOST_SHUFFLES, math.ceil(ENOUGH_ROWS / len(held)))


def _importance(feature: Label, values: Floats, blocks: Floats, held_share: float) -> Importance:
    if not np.isfinite(values).all():
        return Importance(feature=feature, value=None, low=None, high=None)
    mean = float(values.mean())
    half = half_width(values, blocks, held_share)
    if half is None:
        return Importance(feature=feature, value=mean, low=None, high=None)
    return Importance(feature=feature, value=mean, low=mean - half, high=mean + half)
