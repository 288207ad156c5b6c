"""The metrics that are a share among only some rows: the positive ones, say, or those that are called so.

Each has its value, its form as ratios, and `among`: how far each row is one of those, with a column for
each class that counts. Of two classes that is the positive one. Of more, each class counts the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlsel_plugin.stats.metrics.ratios import Ratios
from mlsel_plugin.stats.metrics.responses import Array, Floats, Responses, Truth, ranking

OUTCOMES = ("tn", "fp", "fn", "tp")


@dataclass(frozen=True)
class ShareOfLabels:
    """The share of one outcome among it and another, such as "tp" and "fp". It is 0 if there are neither."""

    hit: str
    miss: str

    def __call__(self, truth: Truth, responses: Responses) -> float:
        assert truth.classes is not None
        size = len(truth.classes)
        actual, predicted = truth.column_of(truth.y), truth.column_of(responses["prediction"])
        weights, is_right = truth.row_weights, actual == predicted
        tp = np.bincount(actual, weights * is_right, size)
        fn = np.bincount(actual, weights * ~is_right, size)
        fp = np.bincount(predicted, weights * ~is_right, size)
        tn = tp.sum() - tp + np.maximum(fn.sum() - fn - fp, 0)
        return float(self.of_counts(tn, fp, fn, tp)[_counted_classes(truth, responses)].mean())

    def of_counts(self, tn: Array, fp: Array, fn: Array, tp: Array) -> Array:
        """Return the share, from the weight of each outcome."""
        counts = dict(zip(OUTCOMES, (tn, fp, fn, tp), strict=True))
        hits, total = counts[self.hit], counts[self.hit] + counts[self.miss]
        return np.asarray(hits / np.where(total > 0, total, 1))

    def as_ratios(self, truth: Truth, responses: Responses) -> Ratios:
        """Return the hits, and the rows among which they are counted."""
        is_counted = _counted_classes(truth, responses)
        labels = _labels(truth)
        outcomes = 2 * (truth.y[:, None] == labels) + (responses["prediction"][:, None] == labels)
        hits, misses = (outcomes == OUTCOMES.index(each) for each in (self.hit, self.miss))
        if truth.positive is None:
            hits, misses = hits & is_counted, misses & is_counted
        return hits / is_counted.sum(), (hits | misses).astype(float)

    def among(self, truth: Truth, responses: Responses) -> Floats:
        """Return the rows that are a hit or a miss."""
        return self.as_ratios(truth, responses)[1]


class AveragePrecision:
    """The mean, over the positive rows, of the precision among the rows that score at least as high."""

    def __call__(self, truth: Truth, responses: Responses) -> float:
        values = [
            (found * found.cumsum() / called).sum() / (found.sum() or 1)
            for _, _, found, called in self._curves(truth, responses)
        ]
        return min(float(np.mean(values)), 1.0)

    def as_ratios(self, truth: Truth, responses: Responses) -> Ratios:
        """Return each row's own precision, plus what it adds to that of the positive rows below it."""
        columns = []
        for positive, ranks, found, called in self._curves(truth, responses):
            precision = found.cumsum() / called
            if_positive = precision + _from_here_on(found / called)
            columns.append(positive * if_positive[ranks] - _from_here_on(found * precision / called)[ranks])
        return np.column_stack(columns) / len(columns), self.among(truth, responses)

    def among(self, truth: Truth, responses: Responses) -> Floats:
        """Return the positive rows."""
        return np.asarray(truth.y[:, None] == _labels(truth), dtype=float)

    def _curves(self, truth: Truth, responses: Responses) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each class: its rows, each row's rank, its weight at each rank, and all weight up to there."""
        is_class = self.among(truth, responses)
        scores = ranking(truth, responses).reshape(is_class.shape)
        weights = truth.row_weights / truth.row_weights.max()
        for positive, score in zip(is_class.T, scores.T, strict=True):
            ranks = np.unique(-score.astype(float), return_inverse=True)[1]
            called = np.bincount(ranks, weights).cumsum()
            called[called == 0] = np.inf
            yield positive, ranks, np.bincount(ranks, weights * positive), called


@dataclass(frozen=True)
class TopPrecision:
    """The precision of the rows that score highest and make up this share of the weight."""

    share: float

    def __call__(self, truth: Truth, responses: Responses) -> float:
        return _precision(truth, _in_top(truth, responses, self.share))

    def as_ratios(self, truth: Truth, responses: Responses) -> Ratios:
        """A row in the top pushes out one at the cut, so it adds only what it has over such a row."""
        reach = min(self.share, 1 - self.share) / 2
        wider, narrower = (_in_top(truth, responses, self.share + step) for step in (reach, -reach))
        at_cut = _precision(truth, wider - narrower)
        gains = _in_top(truth, responses, self.share) * ((truth.y == truth.positive) - at_cut)
        return (gains / self.share + at_cut)[:, None], np.ones((len(gains), 1))

    def among(self, truth: Truth, responses: Responses) -> Floats:
        """Return the rows in the top."""
        return _in_top(truth, responses, self.share)[:, None]


def _labels(truth: Truth) -> Array:
    assert truth.classes is not None
    return truth.classes if truth.positive is None else truth.classes[[truth.column_of(truth.positive)]]


def _counted_classes(truth: Truth, responses: Responses) -> Array:
    """Tell for each class whether it is the positive one, or else whether it is there or is predicted."""
    assert truth.classes is not None
    if truth.positive is not None:
        return np.asarray(truth.classes == truth.positive)
    return np.isin(truth.classes, truth.y) | np.isin(truth.classes, responses["prediction"])


def _from_here_on(values: Array) -> Array:
    return values[::-1].cumsum()[::-1]


def _in_top(truth: Truth, responses: Responses, share: float) -> Floats:
    """Return the part of each row that is in the top. The rows at the cut share the room that is left."""
    ranks = np.unique(-ranking(truth, responses).astype(float), return_inverse=True)[1]
    at_rank = np.bincount(ranks, truth.row_weights)
    room = share * at_rank.sum() - (at_rank.cumsum() - at_rank)
    parts: Floats = (room / np.where(at_rank > 0, at_rank, np.inf)).clip(0, 1).round(12)
    return parts[ranks]


def _precision(truth: Truth, parts: Floats) -> float:
    weights = truth.row_weights * parts
    return float((weights * (truth.y == truth.positive)).sum() / weights.sum())
