"""The baseline, the stability, the permutation test and what holds for every interval."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Holdout, KFoldCV, NestedCV
from mlsel_plugin.stats.comparisons import holm
from tests.support import codes, conclusions_of, linear_data

X, Y = linear_data(200, noise=1)
LABELS = (Y > 1).astype(int)
RIDGE, LOGISTIC = {"ridge": Ridge()}, {"logistic": LogisticRegression()}


def test_time_makes_the_interval_approximate():
    assert conclusions_of(X, Y, candidates=RIDGE, time=np.arange(200)).estimate.approximate
    assert not conclusions_of(X, Y, candidates=RIDGE).estimate.approximate


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_identical_candidates_are_not_called_different():
    for protocol in (NestedCV(), Holdout()):
        (pair,) = conclusions_of(X, Y, candidates={"a": Ridge(), "b": Ridge()}, protocol=protocol).comparisons
        assert (pair.difference, pair.p_value, pair.p_equal) == (0, 1, 1)


def test_the_baseline_is_scored_on_the_same_folds():
    found = conclusions_of(X, Y, candidates=RIDGE | {"mean": DummyRegressor()}, metric="r2", metrics=["mse"])
    assert found.baseline.estimate.value == pytest.approx(found.candidates["mean"].estimate.value)
    ours, theirs = found.estimates["mse"].value, found.candidates["mean"].estimates["mse"].value
    assert found.baseline.skill == pytest.approx(1 - ours / theirs)


def test_leaving_one_out_does_not_set_the_baseline_up_to_fail():
    found = conclusions_of(
        X[:40], np.arange(40) % 2, candidates=LOGISTIC, protocol=KFoldCV("loo"), metric="accuracy"
    )
    assert found.baseline.estimate.value == 0.5


def test_one_row_with_all_the_weight_gives_no_interval():
    weights = 30.0 ** np.arange(200) / 30.0**100
    found = conclusions_of(
        X, Y, candidates={"m": DummyRegressor()}, protocol=Holdout(), sample_weight=weights
    )
    assert found.estimate.low is None and "few_rows" in codes(found)


def test_wins_are_those_on_validation_also_where_the_outer_loop_selects():
    rivals = {f"k{k}": KNeighborsRegressor(k) for k in range(60, 66)}
    inner, outer = (
        conclusions_of(X, Y[::-1], candidates=rivals, protocol=NestedCV(select=s)) for s in ("inner", "outer")
    )
    assert [own.wins for own in outer.candidates.values()] == [own.wins for own in inner.candidates.values()]
    assert outer.stability.candidate == outer.candidates[outer.selected.candidate].wins / 5 < 1


def test_the_permutation_test_tells_signal_from_noise():
    settings = {"candidates": RIDGE, "protocol": NestedCV(3, 2), "permutations": 19}
    signal = conclusions_of(X, Y, **settings).permutation
    assert (signal.p_value, len(set(signal.scores))) == (1 / 20, 19)
    assert conclusions_of(X, Y[::-1], **settings).permutation.p_value > 0.1


def test_permutations_keep_what_the_groups_explain():
    groups = np.repeat(np.arange(20), 10)
    level = groups + np.random.default_rng(0).normal(0, 0.1, 200)
    found = conclusions_of(groups[:, None] * 1.0, level, candidates=RIDGE, groups=groups, permutations=9)
    assert found.permutation.scores == pytest.approx([found.estimate.value] * 9)
