"""The learning curve: each outer fold's choice, fitted again on smaller shares of its training rows."""

import math
from functools import partial

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Dataset, Rows
from mlsel_plugin.data.text import metric_name, number
from mlsel_plugin.features.analyses import half_width, scored_samples
from mlsel_plugin.features.feature import (
    Band,
    Curve,
    Feature,
    HeldRows,
    Options,
    Score,
    ScoreTable,
    Section,
    Values,
)
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import PROCEDURE, Summary
from mlsel_plugin.search.plan.jobs import Arrays, Job
from mlsel_plugin.search.plan.plan import Analysis, Plan
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.intervals import Interval, bounded
from mlsel_plugin.stats.metrics.held_out import ModelOnRows
from mlsel_plugin.stats.metrics.responses import Floats, Truth
from mlsel_plugin.stats.rows import UNMEASURED_INFLATION

SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # together they cost less than one more refit
FEWEST_ROWS = 10


class LearningCurveOptions(Options):
    learning_curve: bool = False
    """Measure whether more rows would help, by fitting each fold's choice again on fewer."""


class Point(Part):
    """The mean scores after training on so many `rows`. `value` is the test's, with its 95% interval."""

    rows: int
    train: float | None
    value: float
    low: float | None
    high: float | None


class Gain(Part):
    """How much better the test score is at the last point than at the one before, with its 95% interval."""

    value: float
    low: float | None
    high: float | None


class LearningCurve(Part):
    """The points end at the estimate. There is no gain if half of the rows could not be fitted."""

    points: list[Point]
    gain: Gain | None


class Shrinking(Analysis):
    """Fits the fold's choice on each share of its training rows, and scores it on the same test rows.

    A share that is too small, or whose fit fails, has NaN. Where there is only one outer split, "blocks" has
    the test scores with each block of test rows left out in turn.
    """

    name = "learning_curve"

    def measure(self, plan: Plan, job: Job, tested: ModelOnRows) -> Arrays:
        assert tested.trained_on is not None
        split = plan.folding.at(job.fold, None)
        samples = scored_samples(plan, split.held)
        own = plan.data.only(plan.features_of(job.candidates))
        subsets = _subsets(plan.data, split.train, np.random.default_rng([plan.seed, int(split.held[0])]))
        train = np.full(len(subsets), np.nan)
        test = np.full((len(subsets), len(samples)), np.nan)
        for k, rows in enumerate(subsets):
            is_last = k == len(SHARES)
            if not is_last and not FEWEST_ROWS <= len(rows) < len(subsets[k + 1]):
                continue
            raise_if_stopped()
            try:
                model = tested if is_last else tested.trained_on(rows)
            except Exception:  # such as fewer rows than it has neighbours
                continue
            trained = ModelOnRows.of(model.model, partial(own.features, rows), Truth.of(plan.data, rows))
            train[k] = trained.score_or_nan(plan.metric)
            test[k, 0] = model.score_or_nan(plan.metric)
            test[k, 1:] = [model.score_or_nan(plan.metric, sample) for sample in samples[1:]]
        return {
            "share": np.array([*SHARES, 1]),
            "rows": np.array([np.count_nonzero(Truth.of(plan.data, rows).row_weights) for rows in subsets]),
            "train": train,
            "value": test[:, 0],
            "blocks": test[:, 1:],
        }


class LearningCurveFeature(Feature[LearningCurve]):
    name = "learning_curve"
    result_type = LearningCurve
    options = LearningCurveOptions

    def step(self, plan: Plan, settings: Values) -> Shrinking:
        return Shrinking()

    def summarize(self, record: RawRecord, rows: HeldRows) -> LearningCurve:
        metric = record.setup.metrics[0]
        by_share = dict(list(record.frame(self.name).groupby("share")))
        whole = by_share[1]
        scores = np.array(record.summary.assessment.scores[metric.name], dtype=float)
        assert record.summary.sums is not None
        sums = record.summary.sums.metrics[metric.name]
        counted = np.array(sums.counted(PROCEDURE, scores.tolist()))
        estimate = float(counted.mean())
        low, high = _interval_of_estimate(record, counted)

        points = []
        gain = None
        for share, own in by_share.items():
            if not np.isfinite(own["value"]).all():
                continue
            changes = (own["value"].to_numpy() - whole["value"].to_numpy()).astype(float)
            blocks = own["blocks"].iloc[0] - whole["blocks"].iloc[0]
            change = float(changes.mean())
            half = half_width(changes, blocks, record.summary.assessment.held_share)
            if half and len(scores) == 1:  # one split cannot show the luck of the training rows
                half *= math.sqrt(UNMEASURED_INFLATION)
            value = estimate + change
            ends = (low, high) if share == 1 else (None, None)
            if share < 1 and low is not None and high is not None and half is not None:
                # It is unsure as the estimate is, and by its own distance from that.
                ends = value - math.hypot(estimate - low, half), value + math.hypot(high - estimate, half)
                ends = bounded(ends, metric.bounds)
            train = own["train"].mean(skipna=False)
            points.append(
                Point(
                    rows=round(own["rows"].mean()),
                    train=train if math.isfinite(train) else None,
                    value=value,
                    low=ends[0],
                    high=ends[1],
                )
            )
            if share == SHARES[-1]:
                gain = _gain(0 - change if metric.greater_is_better else change, half)
        return LearningCurve(points=points, gain=gain)

    def describe(self, result: LearningCurve, summary: Summary) -> Section:
        found = summary.conclusions
        which = _which_rows(summary)
        scores = [Score(f"{each.rows:,}", each.value, each.low, each.high) for each in result.points]
        return Section(
            "Learning curve",
            answer=[("More rows", _last_doubling(result, found.metric))],
            note=(
                f"Each fold's choice, fitted again on {which} of its training rows, and scored on the same "
                "test rows. θ was not tuned again, so fewer rows can look worse than they need be. The "
                "curve ends at the estimate, and promises nothing beyond."
            ),
            charts=[_chart(result.points, summary)] if len(result.points) > 1 else [],
            paper_tables=[ScoreTable("Training rows", found.score_name(), scores)],
            methods=[
                f"For a learning curve, each outer split's choice was fitted again on {which} of its "
                "training rows, without being tuned again."
            ],
        )

    def frame(self, result: LearningCurve) -> pd.DataFrame:
        frame = pd.DataFrame(map(dict, result.points))
        return frame.astype(dict.fromkeys(("train", "value", "low", "high"), float))

    def attribute(self, result: LearningCurve) -> pd.DataFrame:
        return self.frame(result)


def _subsets(data: Dataset, train: Rows, random: np.random.Generator) -> list[Rows]:
    """Return the rows of each share, and then all. Each set lies within the next."""
    turns = _turns(data, train, random)
    sizes = np.cumsum(np.bincount(turns))
    last_turns = [abs(sizes - share * len(train)).argmin() for share in SHARES]
    return [*(train[turns <= last] for last in last_turns), train]


def _turns(data: Dataset, train: Rows, random: np.random.Generator) -> Rows:
    """Return when each row is taken: the latest time first, or else whole groups in a random order."""
    if data.time is not None:
        return np.unique(-data.time[train], return_inverse=True)[1]
    labels = train if data.clusters is None else data.clusters[train]
    _, first, units = np.unique(labels, return_index=True, return_inverse=True)
    order = pd.Series(random.permutation(len(first)))
    if data.codes is not None:  # every class begins at once, and keeps its share
        by_class = order.groupby(data.codes[train[first]])
        order = (by_class.rank() - 1) / by_class.transform("size")
    turns: Rows = np.unique(order, return_inverse=True)[1][units]
    return turns


def _interval_of_estimate(record: RawRecord, scores: Floats) -> Interval:
    metric = record.setup.metrics[0]
    assert record.summary.sums is not None
    sums = record.summary.sums.metrics[metric.name].models.get(PROCEDURE)
    if sums is None:
        return None, None
    interval = sums.interval(scores.tolist(), metric.scale, record.summary.assessment.held_share)
    return bounded(interval, metric.bounds, metric.needs_width)


def _gain(value: float, half: float | None) -> Gain:
    if not half:
        return Gain(value=value, low=None, high=None)
    return Gain(value=value, low=value - half, high=value + half)


def _which_rows(summary: Summary) -> str:
    data = summary.setup.data
    if "time" in data.roles:
        return "the latest"
    return "random whole groups" if data.groups else "random shares"


def _last_doubling(result: LearningCurve, metric: str) -> str:
    gain = result.gain
    if gain is None:
        return "not known, as the model could not be fitted on half of its training rows"
    half, whole = result.points[-2:]
    step = f"going from {half.rows:,} to {whole.rows:,} rows"
    size = f"{number(gain.value)} {metric_name(metric)}"
    if gain.low is None or gain.high is None:
        return f"{step} gained {size} (no interval)"
    span = f"95% interval {number(gain.low)} to {number(gain.high)}"
    if gain.low > 0:
        return f"{step} gained {size} ({span})"
    outcome = "made it worse" if gain.high < 0 else "showed no clear gain"
    return f"{step} {outcome}: {size} ({span})"


def _chart(points: list[Point], summary: Summary) -> Curve:
    frame = pd.DataFrame(map(dict, points), dtype=float)
    found = summary.conclusions
    return Curve(
        f"{found.score_name()} by training rows",
        frame["rows"].tolist(),
        frame["value"].tolist(),
        "training rows",
        metric_name(found.metric),
        "test",
        band=Band(frame["low"].tolist(), frame["high"].tolist(), "95% interval"),
        training=frame["train"].tolist(),
    )
