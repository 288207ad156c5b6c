"""Each formula against SciPy, and each warning against a case that earns it and one that does not."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.report import wording
from mlsel_plugin.stats.comparisons import holm
from tests.estimators import Moody
from tests.support import codes, conclusions_of, linear_data, record_of

X, Y = linear_data(200, noise=1)
LABELS = (Y > 1).astype(int)
RIDGE, LOGISTIC = {"ridge": Ridge()}, {"logistic": LogisticRegression()}
ROOT = Path(__file__).parents[2]


def half_width(scores):
    return stats.t.ppf(0.975, 4) * np.std(scores, ddof=1) * np.sqrt(1 / 5 + 1 / 4)


def wilson(p, n, q):
    return sorted(np.roots([1 + q**2 / n, -2 * p - q**2 / n, p**2]).real)


def ends(estimate):
    return [estimate.low, estimate.high]


def test_intervals_over_folds():
    record = record_of(X, Y, candidates=RIDGE, metrics=["r2", "explained_variance"])
    found, scores = record.conclusions.estimates, record.summary.assessment.scores
    mean = np.mean(scores["rmse"])
    assert ends(found["rmse"]) == pytest.approx(
        mean * np.exp(np.array([-1, 1]) * half_width(scores["rmse"]) / mean)
    )
    for name in ("r2", "explained_variance"):
        assert ends(found[name]) == pytest.approx(
            np.mean(scores[name]) + np.array([-1, 1]) * half_width(scores[name])
        )


def test_stratified_folds_do_not_hide_the_luck_of_a_rare_class():
    """Ignoring the features, every fold has the same loss, but another sample would have other shares."""
    rare, share = (np.arange(200) < 10).astype(int), 0.05
    found = conclusions_of(X, rare, candidates={"prior": DummyClassifier()}).estimate
    losses = -np.log(np.where(rare, share, 1 - share))
    half = stats.t.ppf(0.975, 4) * stats.sem(losses, ddof=0)
    assert ends(found) == pytest.approx(losses.mean() * np.exp(np.array([-half, half]) / losses.mean()))


def test_wilson_intervals_over_folds():
    record = record_of(X, LABELS, candidates=LOGISTIC, metrics=["accuracy", "roc_auc"])
    q = stats.t.ppf(0.975, 4)
    for name, most in (("accuracy", 200), ("roc_auc", np.bincount(LABELS).min())):
        scores = record.summary.assessment.scores[name]
        mean, se = np.mean(scores), half_width(scores) / q
        due = wilson(mean, min(most, mean * (1 - mean) / se**2), q)
        assert ends(record.conclusions.estimates[name]) == pytest.approx(due)


@pytest.mark.parametrize("protocol", [NestedCV(), Holdout()], ids=str)
def test_a_perfect_score_still_has_an_interval(protocol):
    found = conclusions_of(
        X + 20 * LABELS[:, None], LABELS, candidates=LOGISTIC, protocol=protocol, metrics=["accuracy", "f1"]
    )
    for name in ("accuracy", "f1"):
        assert found.estimates[name].low < found.estimates[name].value == found.estimates[name].high == 1


def test_intervals_on_one_split():
    found = conclusions_of(X, LABELS, candidates=LOGISTIC, protocol=Holdout(), metric="accuracy").estimate
    assert ends(found) == pytest.approx(
        stats.binomtest(round(found.value * 40), 40).proportion_ci(method="wilson")
    )

    record = record_of(X, Y, candidates=RIDGE, protocol=Holdout(), metric="mse", metrics=["rmse", "r2"])
    found, (y, guess) = record.conclusions.estimates, record.predictions[["y", "prediction"]].to_numpy().T
    losses = (y - guess) ** 2
    due = losses.mean() * np.exp(
        np.array([-1, 1]) * stats.t.ppf(0.975, 39) * stats.sem(losses) / losses.mean()
    )
    assert ends(found["mse"]) == pytest.approx(due)
    assert ends(found["rmse"]) == pytest.approx(np.sqrt(due))
    resampled = stats.bootstrap(
        (y, losses),
        lambda y, losses: 1 - losses.mean() / y.var(),
        paired=True,
        method="percentile",
        rng=0,
        n_resamples=2000,
    )
    assert ends(found["r2"]) == pytest.approx(resampled.confidence_interval, abs=0.02)


def test_one_split_resamples_whole_groups():
    copies = np.repeat(np.arange(200), 10)
    alone, grouped = (
        conclusions_of(X[rows], Y[rows], candidates=RIDGE, protocol=Holdout(), groups=rows).estimate
        for rows in (np.arange(200), copies)
    )
    assert ends(grouped) == pytest.approx(ends(alone), rel=0.02)


def test_time_makes_the_interval_approximate():
    assert conclusions_of(X, Y, candidates=RIDGE, time=np.arange(200)).estimate.approximate


def test_paired_comparisons():
    candidates = RIDGE | {"twin": Ridge(1.5), "mean": DummyRegressor()}
    found = conclusions_of(X, Y, candidates=candidates, margin=0.05)
    tests = {name: np.array([fold.test for fold in own.folds]) for name, own in found.candidates.items()}
    for pair in found.comparisons:
        differences = tests[pair.a] - tests[pair.b]
        posterior = stats.t(4, differences.mean(), half_width(differences) / stats.t.ppf(0.975, 4))
        assert ends(pair) == pytest.approx(posterior.interval(0.95))
        assert pair.p_value == pytest.approx(2 * min(posterior.cdf(0), posterior.sf(0)))
        assert (pair.p_better, pair.p_worse) == pytest.approx((posterior.cdf(-0.05), posterior.sf(0.05)))
    assert [pair.p_holm for pair in found.comparisons] == holm([pair.p_value for pair in found.comparisons])
    twins, clear, _ = wording.verdicts(found)
    assert twins.startswith("The data cannot tell ridge and twin apart")
    assert clear.startswith("ridge is better than mean")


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


@pytest.mark.parametrize(
    ("model", "space", "is_edge"),
    [
        (Ridge(), {"alpha": [1, 1e3, 1e4]}, True),
        (ElasticNet(0.01), {"l1_ratio": [1.0, 1.0 - 1e-16, 1.0 - 2e-16]}, False),
        ("polynomial", {"degree": [1, 4, 5]}, False),
    ],
)
def test_only_a_parameters_own_bound_is_no_edge(model, space, is_edge):
    found = conclusions_of(X, Y, candidates={"m": Candidate(model, space)}, protocol=Holdout())
    assert list(found.selected.params.values()) == [1] and ("edge_of_range" in codes(found)) == is_edge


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


def frame(**columns):
    return pd.DataFrame(X, columns=list("abc")).assign(**columns)


KNN = {"knn": Candidate(KNeighborsRegressor(), {"n_neighbors": [1, 2, 3]})}
EARNED = {
    "no_better_than_baseline": (X, Y[::-1], {}),
    "edge_of_range": (X, Y, {"candidates": {"r": Candidate(Ridge(), {"alpha": [300.0, 1e3, 1e4]})}}),
    "unstable_choice": (X, Y[::-1], {"candidates": {f"k{k}": KNeighborsRegressor(k) for k in range(60, 70)}}),
    "few_rows_dominate": (X, Y + 50 * (np.arange(200) == 7), {}),
    "few_rows": (X[:25], Y[:25], {}),
    "r2_small_folds": (X, Y, {"metric": "r2", "protocol": NestedCV(10, 2)}),
    "rare_class": (X, np.arange(200) < 6, {"candidates": LOGISTIC}),
    "failed_fits": (X, Y, {"candidates": {"m": Candidate(Moody(), {"mood": ["fine", "raise"]})}}),
    "unconverged_fits": (X, LABELS, {"candidates": {"m": LogisticRegression(max_iter=1)}}),
    "optimistic_estimate": (X, Y, {"candidates": KNN, "protocol": KFoldCV()}),
    "unweighted_scores": (X[:30], Y[:30], {"protocol": KFoldCV("loo"), "sample_weight": np.arange(1, 31)}),
    "misaligned_index": (frame(), pd.Series(Y)[::-1], {}),
    "dropped_rows": (X, np.where(Y > 4, np.nan, Y), {"drop_missing_target": True}),
    "id_feature": (frame(number=range(200)), Y, {}),
    "target_leak": (frame(copy=Y * 2 + 1), Y, {}),
    "undeclared_group": (frame(customer_id=np.arange(200) // 4), Y, {}),
    "duplicate_rows": (np.vstack([X, X[:40]]), np.append(Y, Y[:40]), {}),
}


@pytest.mark.parametrize("code", EARNED)
def test_each_warning_is_given_where_it_is_earned(code):
    X, y, settings = EARNED[code]
    assert code in codes(conclusions_of(X, y, **{"candidates": RIDGE} | settings))


def test_a_sound_study_has_no_warning():
    assert conclusions_of(X, Y, candidates={"r": Candidate(Ridge(), {"alpha": [0, 1, 300]})}).warnings == []


def test_the_manual_explains_every_code():
    source = "".join(file.read_text() for file in (ROOT / "mlsel_plugin").rglob("*.py"))
    explained = set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/warnings.md").read_text(), re.MULTILINE))
    assert set(re.findall(r'Finding\(\s*"(\w+)"', source)) == explained == {*EARNED, "lost_fits"}
