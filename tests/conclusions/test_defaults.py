"""With no option set, a study gives the right number or asks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss, precision_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.stats.metrics.scorers import make_metric
from tests.estimators import Moody
from tests.support import codes, conclusions_of, evidence_of, linear_data, record_of

X, Y = linear_data(200)
SMALL = {"protocol": NestedCV(3, 2)}
LOGISTIC = SMALL | {"candidates": {"m": LogisticRegression()}}
FRAUD = np.where(np.quantile(Y, 0.8) < Y, "fraud", "ok")


def pinball(alpha):
    return make_scorer(mean_pinball_loss, alpha=alpha, greater_is_better=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "f1"},
        {"metrics": ["recall"]},
        {"metrics": ["average_precision"]},
        {"metric": make_scorer(precision_score)},
        {"costs": {"fp": 1, "fn": 5}},
        {"threshold": 0.3},
    ],
)
def test_it_asks_for_the_positive_class_where_that_matters_and_the_labels_do_not_say(settings):
    with pytest.raises(MlselError, match=r'Which class is the positive one.*"fraud" or "ok"'):
        study_of(X, FRAUD, **LOGISTIC | settings)
    assert study_of(X, FRAUD, positive="fraud", **LOGISTIC | settings).plan.data.positive == "fraud"
    for yes, no in ((1, 0), (True, False), ("yes", "no")):
        assert (
            study_of(X, np.where(FRAUD == "fraud", yes, no), **LOGISTIC | settings).plan.data.positive == yes
        )


def test_it_does_not_ask_where_either_class_gives_the_same():
    settings = LOGISTIC | {"metrics": ["roc_auc", "brier", "f1_macro", "balanced_accuracy"]}
    assumed, other = (conclusions_of(X, FRAUD, positive=each, **settings) for each in (None, "fraud"))
    for name, estimate in assumed.estimates.items():
        assert estimate.value == pytest.approx(other.estimates[name].value)


def test_a_site_with_one_class_is_left_out_of_the_mean_and_named():
    sites = np.repeat(["a", "b", "c", "tiny"], [66, 66, 65, 3])
    y = np.where(sites == "tiny", True, Y + np.random.default_rng(1).normal(0, 2, 200) > 0)
    record = record_of(X, y, groups=sites, metrics=["roc_auc"], **LOGISTIC | {"protocol": NestedCV("loo", 2)})
    rows, found = record.predictions, record.conclusions
    due = [roc_auc_score(own["y"], own["score"]) for _, own in rows.groupby("fold") if len(own) > 3]
    auc = found.estimates["roc_auc"]
    assert len(due) == 3 and auc.value == pytest.approx(np.mean(due)) and auc.low < auc.value < auc.high
    (message,) = (each.message for each in found.warnings if each.code == "undefined_metric")
    assert 'group "tiny"' in message and "the other 3 folds" in message


def by_model(model, X, y):
    return -mean_pinball_loss(y, model.predict(X), alpha=0.9)


@pytest.mark.parametrize(("metric", "quantile"), [(pinball(0.9), 0.9), (by_model, 0.9), ("mae", 0.5)])
def test_the_baseline_is_the_best_constant_under_the_metric(metric, quantile):
    constant = DummyRegressor(strategy="quantile", quantile=quantile)
    found = conclusions_of(X, np.exp(Y / 2), metric=metric, candidates={"m": constant}, **SMALL)
    assert found.baseline.estimate.value == pytest.approx(found.estimate.value, rel=0.01)
    assert "no_better_than_baseline" in codes(found)


def test_no_quantile_beats_the_baseline_under_the_median_absolute_error():
    y, metric = np.exp(Y), "neg_median_absolute_error"
    constants = {"m": Candidate(DummyRegressor(strategy="quantile"), {"quantile": [0.2, 0.3, 0.4, 0.5]})}
    assert "no_better_than_baseline" in codes(
        conclusions_of(X, y, metric=metric, candidates=constants, **SMALL)
    )


def test_an_interval_keeps_within_known_bounds_and_has_a_width():
    y, few = np.arange(24) % 2, X[:24]
    sure = {"m": KNeighborsClassifier(1)}
    found = conclusions_of(few, y, metric="brier", candidates=sure, protocol=Holdout(0.3, 0.2))
    assert found.estimate.high == 1
    flat = conclusions_of(X, Y, metric=make_scorer(lambda y, p: 0.0), candidates={"m": Ridge()}, **SMALL)
    assert (flat.estimate.value, flat.estimate.low, flat.estimate.high) == (0, None, None)
    precise = make_scorer(precision_score, zero_division=1)
    settings = {"candidates": {"m": DummyClassifier(strategy="constant", constant=1)}, "time": np.arange(24)}
    found = conclusions_of(
        few, (np.arange(24) % 17 < 6) * 1, metric=precise, protocol=NestedCV(3, 2), **settings
    )
    assert (found.estimate.low, found.estimate.high) == (0, 1)


def test_each_subgroup_is_judged_against_the_baseline_on_its_own_rows():
    random = np.random.default_rng(0)
    site, x = np.arange(900) % 3, random.normal(size=900)
    scale = np.array([100, 1, 1])[site]
    y = scale * (x + random.normal(0, 0.3, 900))
    claimed = scale * x * np.where(site == 2, -4, 1)  # the third site's predictions are wrong
    copy = {"m": make_pipeline(FunctionTransformer(), Fixed())}
    found = conclusions_of(claimed[:, None], y - y.mean(), subgroups={"site": site}, candidates=copy, **SMALL)
    large, sound, wrong = found.subgroups["site"]
    assert [each.clearly_worse for each in (large, sound, wrong)] == [False, False, True]
    assert wrong.skill == pytest.approx(1 - wrong.value / wrong.baseline) and wrong.skill < 0 < large.skill
    (message,) = (each.message for each in found.warnings if each.code == "worse_subgroup")
    assert 'is "2"' in message and 'is "0"' not in message


class Fixed(LinearRegression):
    def predict(self, X):
        return X[:, 0]


class GoodOnlyOnFewRows(Ridge):
    """Wins on the inner splits and in the last search, and is poor on an outer fold's training rows."""

    def fit(self, X, y):
        return super().fit(X, y if len(X) < 120 else y / 2)


def test_a_selected_candidate_that_the_test_rows_rule_out_is_warned_of():
    found = conclusions_of(X, Y, candidates={"a": GoodOnlyOnFewRows(), "b": Ridge(20)}, **SMALL)
    assert (found.selected.candidate, found.contenders) == ("a", ["b"])
    assert "selected_ruled_out" in codes(found)


def test_a_scorers_arguments_are_part_of_its_identity():
    identities = [make_metric(each).identity for each in (pinball(0.95), pinball(0.95), pinball(0.05))]
    assert identities[0] == identities[1] != identities[2]
    assert make_metric("neg_mean_absolute_error").identity == make_metric("mae").identity


def test_counts_under_a_poisson_metric_are_regression_with_candidates_that_suit_it():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] - 1)).clip(max=4)
    found = conclusions_of(X, counts, metric="neg_mean_poisson_deviance", protocol=NestedCV(3), trials=2)
    assert found.task == "regression" and all(own.estimate for own in found.candidates.values())
    assert found.baseline.skill > 0.2 and "failed_fits" not in codes(found)


def test_the_simplest_rule_runs_on_shared_folds_in_time():
    ridge = {"m": Candidate(Ridge(), {"alpha": [0.001, 0.01, 1000]}, complexity=["-alpha"])}
    settings = {"time": np.arange(200), "rule": "one_se", "protocol": NestedCV(4, "shared")}
    assert conclusions_of(X, Y, candidates=ridge, **settings).selected.params == {"alpha": 0.01}


def test_a_step_that_drops_rows_is_named_as_the_cause():
    class Dropping(Ridge):
        def predict(self, X):
            return super().predict(X[4:])

    with pytest.raises(MlselError, match="40 rows gave 36 predictions"):
        record_of(X, Y, candidates={"m": Dropping()}, protocol=KFoldCV(5))


def test_a_scorer_gets_the_target_with_its_index():
    y = pd.Series(Y, index=np.arange(200)[::-1] + 1000)
    weights = pd.Series(np.arange(200.0), index=y.index)

    def weighted_error(y_true, predicted):
        return np.average(abs(y_true - predicted), weights=weights[y_true.index])

    metric = make_scorer(weighted_error, greater_is_better=False)
    record = record_of(X, y, metric=metric, candidates={"m": Ridge()}, protocol=Holdout())
    rows, estimate = record.predictions, record.conclusions.estimate
    assert estimate.value == pytest.approx(
        np.average(abs(rows["y"] - rows["prediction"]), weights=rows["row"])
    )
    assert estimate.low < estimate.value < estimate.high


@pytest.mark.parametrize("final", ["refit", "average", "best_fold"])
@pytest.mark.parametrize("oracle", [False, True])
@pytest.mark.parametrize(
    "protocol", [NestedCV(3, 2), NestedCV(3, "shared"), NestedCV(3, "shared", 2), Holdout()]
)
def test_the_plan_counts_every_fit_that_is_made(protocol, oracle, final):
    candidates = {"m": Candidate(Moody(diary="."), {"alpha": [1, 2, 3]})}
    study = study_of(X, Y, candidates=candidates, protocol=protocol, oracle=oracle, final=final, n_jobs=1)
    evidence_of(study)
    assert len(list(Path().glob("fit-*"))) == study.plan.n_fits
