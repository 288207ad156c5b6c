"""The least precision, recall or specificity that a threshold must reach."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mlsel_plugin.stats.metrics.built_in import BUILT_IN, Metric
from mlsel_plugin.stats.metrics.responses import Array, Floats, Responses, Truth
from mlsel_plugin.stats.metrics.thresholds import all_thresholds, best_of, scores_at

# What each metric is traded against.
TRADED = {"precision": "recall", "recall": "precision", "specificity": "recall"}
FEWEST_CALLED = 20
ROUNDING = 1e-12


@dataclass(frozen=True)
class Constraint:
    """A metric's name, and the value that it must reach."""

    metric: str
    bound: float

    @classmethod
    def of(cls, threshold: object) -> "Constraint | None":
        """Return the constraint that the setting `threshold` gives, if it gives one."""
        if not isinstance(threshold, Mapping):
            return None
        ((metric, bound),) = threshold.items()
        return cls(metric, bound)

    def __str__(self) -> str:
        return f"a {self.metric} of at least {self.bound:g}"

    @property
    def traded(self) -> Metric:
        """The metric that is lost as this one is gained."""
        return BUILT_IN[TRADED[self.metric]]

    def shortfall(self, value: float) -> float:
        """Return how far a value is below the bound, which is 0 if it meets it."""
        return self.bound - value if value < self.bound - ROUNDING else 0.0

    def best_threshold(
        self, metric: Metric, truth: Truth, values: Floats, are_probabilities: bool
    ) -> tuple[float, float]:
        """Return the threshold that is best by `metric` of those that come nearest, and its shortfall."""
        cuts = all_thresholds(truth, values, are_probabilities)
        if self.metric == "precision":
            cuts = cuts[_calls_enough(truth, values, cuts)]
        reached = scores_at(BUILT_IN[self.metric], truth, values, cuts)
        is_near = reached >= min(self.bound, reached.max()) - ROUNDING
        best = best_of(cuts[is_near], metric, truth, values, tie_breaks=reached[is_near])
        assert best is not None
        return best, self.shortfall(float(reached.max()))

    def constant_label(self, truth: Truth) -> object:
        """Return the one answer for all rows that keeps to it: positive if that meets it, else negative."""
        assert truth.classes is not None
        all_positive = Responses({"prediction": np.full(len(truth.y), truth.positive)})
        if self.shortfall(BUILT_IN[self.metric](truth, all_positive)):
            return truth.classes[truth.classes != truth.positive][0]
        return truth.positive


def _calls_enough(truth: Truth, values: Floats, cuts: Floats) -> Array:
    """A few top rows are often all positive by luck. So ask for 20, or half as many as there are positives.

    Rows of uneven weight count as fewer.
    """
    weights = truth.row_weights / truth.row_weights.max()
    # The top rows come first here, so that their sums do not come from subtracting large ones.
    order = np.argsort(-values)
    called = np.searchsorted(-values[order], -cuts, side="right")
    totals, squares = (np.append(0, each[order].cumsum())[called] for each in (weights, weights**2))
    sizes = totals**2 / np.where(squares > 0, squares, 1)
    positives = np.count_nonzero((truth.y == truth.positive) & (weights > 0))
    fewest = min(FEWEST_CALLED, max(positives / 2, 1), sizes.max())
    return np.asarray(sizes >= fewest - 1e-9)
