"""Learn each fold's ranges from the inner predictions of its model, and put them around its test rows."""

from dataclasses import replace

import numpy as np

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.models.ranges import RangeRule
from mlsel_plugin.search.blending import inner_rows, pooled
from mlsel_plugin.search.plan.jobs import PREDICTIONS, SAMPLE, Evidence, Search
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.ranges import learn_rule


def with_ranges(plan: Plan, evidence: Evidence, level: float) -> Evidence:
    """Return the evidence with the ranges of the test rows, and the delivered model's rule."""
    ranges, rule = [], None
    for fold, (split, winner) in enumerate(zip(plan.folding.outer, evidence.winners, strict=True)):
        raise_if_stopped()
        search = evidence.blends[fold] if evidence.blends else evidence.searches[winner, fold]
        data, rule = _learn(plan, search, level)
        prediction = evidence.outcome(winner, fold).outputs[PREDICTIONS]["prediction"]
        ends = rule.around(data.features(split.held), prediction)
        ranges.append({end: values.to_numpy() for end, values in ends.items()})
    if evidence.final is not search:  # with one test split, the tested model is the delivered one
        _, rule = _learn(plan, evidence.final, level)
    return replace(evidence, ranges=ranges, range_rule=rule)


def _learn(plan: Plan, search: Search, level: float) -> tuple[Dataset, RangeRule]:
    """The rule reads only the columns that the model does."""
    trial = search.chosen
    assert trial is not None
    data = plan.data.only(plan.features_of(list(trial.theta.values) if plan.blend else [search.candidate]))
    rows = np.concatenate(inner_rows(plan, search.fold))
    prediction = pooled([fit.outputs[SAMPLE] for fit in trial.fits])["prediction"]
    return data, learn_rule(data, rows, prediction, level, plan.seed)
