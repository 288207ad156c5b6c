"""Whether a threshold that was learned under a constraint met it: on the validation rows, and in the test."""

from collections.abc import Iterator

import numpy as np

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import number
from mlsel_plugin.features.feature import Feature, HeldRows, Section, Values
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import PROCEDURE, Summary
from mlsel_plugin.search.plan.jobs import BLEND
from mlsel_plugin.stats.metrics.constraints import Constraint

UNMET = "unmet_constraint"


class ConstraintResult(Part):
    """The `metric` that had to reach `bound`, and its `value` on all held-out rows with the 95% interval."""

    metric: str
    bound: float
    value: float
    low: float | None
    high: float | None
    met: bool | None
    """Whether the test rows reached the bound. None if there were none."""
    best_reached: float | None
    """If no threshold of the delivered model meets it on the validation rows, the most that one reaches."""


class ConstraintFeature(Feature[ConstraintResult]):
    name = "constraint"
    result_type = ConstraintResult
    warning_codes = (UNMET,)

    def is_on(self, settings: Values) -> bool:
        return Constraint.of(settings.get("threshold")) is not None

    def summarize(self, record: RawRecord, rows: HeldRows) -> ConstraintResult:
        constraint = Constraint.of(record.setup.settings["threshold"])
        assert constraint and record.summary.sums
        held_share = record.summary.assessment.held_share
        sums = record.summary.sums.metrics[constraint.metric]
        scores = sums.counted(PROCEDURE, rows.procedure.scores[constraint.metric])
        # The threshold met the bound on its validation rows together, so that is how the test rows judge it.
        pooled = sums.pooled.get(PROCEDURE)
        value = float(np.mean(scores)) if pooled is None else pooled
        low = high = None
        if PROCEDURE in sums.models:
            low, high = sums.models[PROCEDURE].interval(scores, "proportion", held_share)
        if low is not None and high is not None:
            low, high = min(low, value), max(high, value)
        searches = Searches(record)
        delivered = searches[BLEND if searches.weights else searches.delivered, record.folding.delivering]
        shortfall = delivered.chosen["shortfall"]
        return ConstraintResult(
            metric=constraint.metric,
            bound=constraint.bound,
            value=value,
            low=low,
            high=high,
            met=not constraint.shortfall(value) if record.folding.outer else None,
            best_reached=constraint.bound - shortfall if shortfall else None,
        )

    def describe(self, result: ConstraintResult, summary: Summary) -> Section:
        wanted, verdict = Constraint(result.metric, result.bound), _verdict(result)
        section = Section("The constraint", answer=[("Constraint", f"{wanted}: {verdict}")])
        section.methods.append(f"The threshold was to give {wanted}: {verdict}.")
        section.warnings.extend(Finding(UNMET, message) for message in unmet_constraint(result))
        return section


def unmet_constraint(result: ConstraintResult | None) -> Iterator[str]:
    """Say so if no threshold meets the constraint, or the test rows miss it by more than chance explains."""
    if result is None:
        return
    wanted = Constraint(result.metric, result.bound)
    if result.best_reached is not None:
        yield (
            f"No threshold gives {wanted} on enough validation rows. The best is "
            f"{number(result.best_reached)}, and the delivered model has that threshold. Ask for less, or "
            "find better features."
        )
    elif result.met is False and (result.high is None or result.high < result.bound):
        yield (
            f"The threshold gives {wanted} on the validation rows that set it, but the test rows have only "
            f"{_tested(result)}."
        )


def _tested(result: ConstraintResult) -> str:
    span = "no interval" if result.low is None else f"{number(result.low)} to {number(result.high)}"
    return f"{number(result.value)} ({span})"


def _verdict(result: ConstraintResult) -> str:
    if result.met is None:
        return "there were no test rows to check it"
    if not result.met:
        return f"all test rows together fell short, with {_tested(result)}"
    if result.low is not None and result.low >= result.bound:
        return f"all test rows together met it, with {_tested(result)}"
    return f"all test rows together met it, with {_tested(result)}, though new rows may not"
