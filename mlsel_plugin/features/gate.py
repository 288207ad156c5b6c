"""The release gate: beat the baseline, and have each whole interval on the good side of its bound."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

from mlsel_plugin.data.text import listed, metric_name, number
from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.conclusions import Estimate, Part
from mlsel_plugin.stats.metrics.built_in import Metric

Required = dict[str, float]  # bounds as the user gives them, by metric


def bounds_of(require: object) -> Required | None:
    """Return the bounds that the setting `require` gives: none for True, and None if nothing is required."""
    if require is None or require is False:
        return None
    if require is True:
        return {}
    if not isinstance(require, Mapping):
        raise MlselError("require: Give true, or a bound for each metric, such as {roc_auc: 0.8}.")
    for name, bound in require.items():
        if isinstance(bound, bool) or not isinstance(bound, Real) or not math.isfinite(bound):
            raise MlselError(f'require.{name}: "{bound}" is no bound. Give a number.')
    return {str(name): float(bound) for name, bound in require.items()}


def check_bound(metric: Metric, bound: float) -> None:
    """Refuse a bound that the metric can never reach or never miss, such as an accuracy of 80."""
    least, most = metric.bounds
    if least is not None and bound < least:
        raise MlselError(f"require: {metric.name} is never below {least:g}, so {bound:g} is no bound for it.")
    if most is not None and bound > most:
        raise MlselError(f"require: {metric.name} is never above {most:g}, so {bound:g} is no bound for it.")


class Bound(Part):
    """The value that a metric's whole 95% interval must reach."""

    metric: str
    value: float
    greater_is_better: bool

    def __str__(self) -> str:
        return (
            f"{metric_name(self.metric)} {'at least' if self.greater_is_better else 'at most'} {self.value:g}"
        )

    def is_met(self, estimate: Estimate) -> bool:
        """Return whether the estimate has an interval, and all of it is on the good side."""
        if estimate.low is None or estimate.high is None:
            return False
        return estimate.low >= self.value if self.greater_is_better else estimate.high <= self.value


def unmet(
    bounds: Sequence[Bound],
    metric: str,
    estimates: Mapping[str, Estimate],
    baseline: Estimate | None,
    beats_baseline: bool,
) -> list[str]:
    """Return a sentence for each requirement that a model fails. `baseline` is by the main `metric`."""
    sentences = []
    if estimates[metric].optimistic:
        sentences.append("The estimate is optimistic. It must come from rows that had no part in the model.")
    for bound in bounds:
        own = estimates[bound.metric]
        if not bound.is_met(own):
            span = "no interval" if own.low is None else f"{number(own.low)} to {number(own.high)}"
            sentences.append(
                f"It needs {bound} over the whole 95% interval, and has {number(own.value)} ({span})."
            )
    if not beats_baseline:
        scores = f"{number(estimates[metric].value)} against {number(baseline.value if baseline else None)}"
        sentences.append(f"It is not shown to beat the baseline: {metric_name(metric)} {scores}.")
    return sentences


def outcome(bounds: Sequence[Bound], failures: Sequence[str]) -> tuple[str, str]:
    """Return "Passed" or "Failed", and why."""
    if failures:
        return "Failed", " ".join(failures)
    if not bounds:
        return "Passed", "It beats the baseline."
    return (
        "Passed",
        f"It beats the baseline, and has {listed(list(map(str, bounds)))} over the whole 95% interval.",
    )
