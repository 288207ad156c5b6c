"""Check that each predicted label follows from its fold's decision, and that the stored ones agree."""

from collections.abc import Iterator

import numpy as np

from mlsel_plugin.api.verify.problems import Problem
from mlsel_plugin.data.splitting.splits import FINAL, Fold
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.decisions import read_decisions
from mlsel_plugin.record.held_out import read_splits
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.stats.metrics.costs import Costs, cost_matrix
from mlsel_plugin.stats.metrics.held_out import HeldSplit
from mlsel_plugin.stats.metrics.responses import ranking
from mlsel_plugin.tracking.layout.runs import key_of


def check_thresholds(searches: Searches) -> Iterator[Problem]:
    """Yield a problem for each split whose labels are not those that the chosen trial's decision gives."""
    record = searches.record
    if (setting := record.setup.settings.get("threshold")) is None:
        return
    yield from _check_table(searches)
    for (name, fold, _), split in read_splits(record, "predictions").items():
        key, threshold = key_of(str(name), fold), searches[str(name), _fold(fold)].chosen.get("threshold")
        if split.truth.positive is None:
            if not _has_least_cost(split, record.setup.settings["costs"]):
                yield Problem(key, "The predictions are not those of least expected cost.")
            continue
        values = ranking(split.truth, split.responses, ("proba", "score")).astype(float)
        is_positive = split.responses["prediction"] == split.truth.positive
        is_known = threshold is not None and setting in ("tune", threshold)
        if not is_known or not np.array_equal(is_positive, values >= threshold):
            yield Problem(key, f"The predictions do not follow from the threshold {threshold}.")


def _check_table(searches: Searches) -> Iterator[Problem]:
    """A later study takes its decisions from this table."""
    for (name, fold, number), decision in read_decisions(searches.record).items():
        trials = searches[name, _fold(fold)].trials
        if [trial["threshold"] for trial in trials if trial["trial"] == number] != [decision.threshold]:
            yield Problem(key_of(name, fold, number), "The table of decisions has another threshold.")


def _fold(name: str) -> Fold:
    return FINAL if name == FINAL else int(name)


def _has_least_cost(split: HeldSplit, costs: Costs) -> bool:
    assert split.truth.classes is not None
    expected = split.responses["proba"] @ np.array(cost_matrix(costs, split.truth.classes))
    given = expected[np.arange(len(expected)), split.truth.column_of(split.responses["prediction"])]
    return np.allclose(given, expected.min(axis=1), rtol=1e-6, atol=0)


def same_decision(a: Decision, b: Decision, tolerance: float) -> bool:
    """Return whether two decisions agree. Isotonic curves may differ in knots that change nothing."""
    if (a.source, a.costs, bool(a.lines), bool(a.knots)) != (b.source, b.costs, bool(b.lines), bool(b.knots)):
        return False
    values = [[*np.ravel(each.lines or []), each.threshold or 0] for each in (a, b)]
    for (x, y), (other_x, other_y) in zip(a.knots or [], b.knots or [], strict=False):
        values[0].append(np.mean(y))
        values[1].append(np.mean(np.interp(x, other_x, other_y)))
    return len(values[0]) == len(values[1]) and np.allclose(values[0], values[1], tolerance, tolerance)
