"""One model's predictions of held-out rows: all that an interval or a paired test needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mlsel_plugin.data.dataset import Features, Rows, take
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Floats, ModelResponses, Responses, Truth


@dataclass(frozen=True, eq=False)
class HeldSplit:
    """The rows that one split held out, by position, and the model's responses to them."""

    rows: Rows
    truth: Truth
    responses: Responses
    draws: dict[tuple[str, int], Floats] = field(default_factory=dict, init=False)
    """The bootstrap scores so far, by metric and seed. They are slow, and the winner's are needed twice."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's held-out rows, split by split."""

    splits: list[HeldSplit]
    groups: Rows | None = None
    """For each row of the table, the number of its group."""
    scores: dict[str, list[float]] = field(default_factory=dict)
    """Each metric's score on each split."""
    inner: list["HeldOut"] = field(default_factory=list)
    """The same model on the inner splits of some outer splits. They show how unstable it is."""
    draws: dict[str, Floats] = field(default_factory=dict)
    """Bootstrap scores on a single split, for the scorers that need the model itself."""
    has_copies: bool = False
    """Whether `groups` only ties rows to their copies."""
    has_runs: bool = False
    """Whether `groups` are runs of time."""

    @cached_property
    def rows(self) -> Rows:
        """The rows of all splits in one array. With repeats, a row is there several times."""
        return np.concatenate([split.rows for split in self.splits])

    @cached_property
    def split_numbers(self) -> Rows:
        """The split that each of `rows` comes from."""
        return np.repeat(np.arange(len(self.splits)), [len(split.rows) for split in self.splits])

    @cached_property
    def truth(self) -> Truth:
        """The targets and weights of `rows`."""
        parts = [split.truth for split in self.splits]
        weights = None if parts[0].weights is None else np.concatenate([part.row_weights for part in parts])
        index = None if parts[0].index is None else parts[0].index.append([part.index for part in parts[1:]])
        return replace(parts[0], y=np.concatenate([part.y for part in parts]), weights=weights, index=index)

    @cached_property
    def shares(self) -> Floats:
        """The share of each of `rows` in the mean over splits, in which every split counts the same."""
        weights = self.truth.row_weights
        totals = np.bincount(self.split_numbers, weights)[self.split_numbers]
        shares: Floats = weights / np.where(totals > 0, totals, 1) / len(self.splits)
        return shares

    @cached_property
    def units(self) -> Rows:
        """The independent unit that each of `rows` belongs to: its group, or else the row itself."""
        return self.rows if self.groups is None else self.groups[self.rows]

    @cached_property
    def held_units(self) -> Rows:
        """The units that are held out at least once."""
        return np.flatnonzero(np.bincount(self.units))

    @property
    def has_binary_probabilities(self) -> bool:
        """Whether there are two classes, and every split has their probabilities."""
        if not self.splits or self.truth.positive is None:
            return False
        return all(split.responses.has("proba") for split in self.splits)

    def only(self, splits: Sequence[int]) -> "HeldOut":
        """Return the same model on some of its splits."""
        scores = {metric: [own[split] for split in splits] for metric, own in self.scores.items()}
        kept = [self.splits[split] for split in splits] if self.splits else []
        return replace(self, splits=kept, scores=scores)

    def as_one_split(self, metric: Metric) -> "HeldOut":
        """Return the same rows as one split, with their pooled score."""
        split = HeldSplit(self.rows, self.truth, self.pooled_responses(metric))
        return replace(self, splits=[split], scores={metric.name: [self.pooled(metric)]}, inner=[])

    def sum_by_unit(self, values: Floats) -> Floats:
        """Add up one value for each of `rows`, within each of `held_units`."""
        sums: Floats = np.bincount(self.units, values)[self.held_units].astype(float)
        return sums

    def row_values(self, metric: Metric) -> Floats:
        """Return the value of each of `rows`, for a metric that is their mean."""
        assert metric.by_row is not None
        return np.concatenate([metric.by_row(s.truth, s.responses) for s in self.splits], dtype=float)

    def pooled(self, metric: Metric) -> float:
        """Return the metric of all rows at once, or NaN if it has no such value."""
        if metric.by_row is not None:
            mean = self.truth.mean(self.row_values(metric))
            return float(np.sqrt(mean)) if metric.root else mean
        return metric.or_nan(self.truth, self.pooled_responses(metric))

    def pooled_responses(self, metric: Metric) -> Responses:
        """Return the responses to all `rows` that the metric reads."""
        kinds = [kind for kind in metric.needs if all(split.responses.has(kind) for split in self.splits)]
        if "proba" in kinds and len(self.splits) > 1:  # unlike scores, they share a scale between models
            kinds = ["proba"]
        known = {kind: np.concatenate([split.responses[kind] for split in self.splits]) for kind in kinds}
        return Responses(known)


@dataclass(frozen=True)
class ModelOnRows:
    """A fitted model and some rows to score it on. A shortcut gives only responses, and no model."""

    truth: Truth
    responses: Responses
    model: Any = None
    features: Callable[[], Features] = lambda: None
    """Returns the rows as the model takes them."""
    trained_on: "Callable[[Rows], ModelOnRows] | None" = None
    """For an analysis: fits the same choice on only these training rows, and returns it on the same rows."""

    @classmethod
    def of(cls, model: Any, features: Callable[[], Features], truth: Truth) -> Self:
        """Return the model on these rows. It predicts them once, when a score first needs that."""
        return cls(truth, ModelResponses(model, features, truth), model, features)

    def score(self, metric: Metric, sample: Rows | None = None) -> float:
        """Return the score on all the rows, or on those at some positions."""
        if sample is None:
            if metric.scorer:
                return metric.of_model(self.model, self.features(), self.truth)
            return metric(self.truth, self.responses)
        if metric.scorer:
            return metric.of_model(self.model, take(self.features(), sample), self.truth.at(sample))
        return metric(self.truth.at(sample), self.responses.at(sample))

    def score_or_nan(self, metric: Metric, sample: Rows | None = None) -> float:
        """Return the score, or NaN where there is none: a score that chooses nothing must not fail a fit."""
        try:
            return self.score(metric, sample) if metric.is_defined(self.truth) else math.nan
        except Exception:
            return math.nan
