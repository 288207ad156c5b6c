"""Scores, tests and warnings on new rows, against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from mlsel_plugin import MlselError
from mlsel_plugin.api.evaluation.model import positions
from mlsel_plugin.api.evaluation.scoring import agrees
from mlsel_plugin.api.evaluation.wording import render
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.stats.metrics.scorers import make_metric
from tests.evaluation.models import AB, NEW, OLD, judged, table, trained, warnings_of


@pytest.fixture(scope="module")
def regressors():
    return [trained(str(c), Ridge(), OLD[c], OLD["y"], metric="mae", metrics=["r2"]) for c in (AB, ["a"])]


@pytest.fixture(scope="module")
def classifier():
    others = ["f1", "roc_auc", "log_loss"]
    return trained("numbers", LogisticRegression(), OLD[AB], OLD["label"], metric="accuracy", metrics=others)


def test_scores_and_the_paired_test_match_outside_ones(regressors):
    found = judged(regressors, NEW)
    predictions = [model.estimator.predict(NEW) for model in regressors]
    for own, predicted in zip(found.answer.estimates, predictions, strict=True):
        assert own.value == pytest.approx(metrics.mean_absolute_error(NEW["y"], predicted))
        assert own.metrics["r2"].value == pytest.approx(metrics.r2_score(NEW["y"], predicted))
        assert own.low < own.value < own.high and own.agrees and own.matched_rows == 0
    (pair,), due = found.answer.comparisons, stats.ttest_rel(*(abs(NEW["y"] - p) for p in predictions))
    assert (pair.low, pair.high) == pytest.approx(tuple(due.confidence_interval()), rel=0.005)
    assert not warnings_of(judged(regressors[:1], NEW))


def test_copies_within_a_group_add_no_certainty(regressors):
    once, copied = judged(regressors, NEW), NEW.reset_index().loc[NEW.index.repeat(5)]
    a, b = once.answer.comparisons[0], judged(regressors, copied, groups="index").answer.comparisons[0]
    assert (a.low, a.high) == pytest.approx((b.low, b.high))


def test_weights_count_and_make_the_study_no_yardstick(regressors):
    (own,) = judged(regressors[:1], NEW, sample_weight="site").answer.estimates
    predicted = regressors[0].estimator.predict(NEW)
    assert own.value == pytest.approx(
        metrics.mean_absolute_error(NEW["y"], predicted, sample_weight=NEW["site"])
    )
    assert own.expected is None


def test_a_scorer_that_needs_the_model_gets_an_interval_and_a_test(regressors):
    found = judged(regressors, NEW, metric=lambda model, X, y: model.score(X, y)).answer
    own = found.estimates[0]
    assert own.low < own.value == pytest.approx(own.metrics["r2"].value) and own.value < own.high
    assert found.comparisons[0].winner == regressors[0].name


def test_agreement_allows_for_both_intervals():
    def around(value, arm):
        return Estimate(value=value, low=value - arm, high=value + arm)

    mae, own = make_metric("mae"), make_metric(metrics.make_scorer(lambda y, predicted: 0))
    assert agrees(mae, around(4.9, 3), around(0, 4)) and agrees(mae, around(-4.9, 4), around(0, 3))
    assert agrees(mae, around(5.1, 3), around(0, 4)) is False
    assert agrees(mae, Estimate(value=1, low=None, high=None), around(0, 4)) is None
    # An interval that is wider than the score itself gives no verdict.
    assert agrees(own, around(0, 0.3), around(0.6, 1.1)) is None and agrees(
        own, around(0.5, 0.3), around(0.6, 0.2)
    )


def test_a_change_in_the_world_is_named(regressors):
    said = warnings_of(judged(regressors[:1], NEW.assign(b=NEW["b"] + 2)))
    assert set(said) == {"worse_than_study", "moved_columns", "no_better_than_baseline"}
    assert '"b"' in said["moved_columns"] and '"a"' not in said["moved_columns"]
    assert not any("moved_columns" in warnings_of(judged(regressors[:1], table(k, 30))) for k in range(1, 21))


@pytest.mark.parametrize("kind", [str, float, bool, "category"])
def test_the_type_of_the_labels_does_not_matter(classifier, kind):
    due = judged([classifier], NEW).answer.estimates
    assert judged([classifier], NEW, NEW["label"].astype(kind)).answer.estimates == due
    assert judged([classifier], OLD, OLD["label"].astype(kind)).answer.estimates[0].matched_rows == len(OLD)


def test_a_label_that_fits_two_classes_is_refused():
    assert list(positions(["01", "1", "x"], ["1", "01"])) == [1, 0, -1]
    with pytest.raises(MlselError, match="could be"):
        positions([1], ["01", "001"])


def test_studies_that_differ_are_scored_in_one_way(classifier):
    text = trained("text", LinearSVC(), OLD[AB], OLD["label"].astype(str), metric="f1", positive="0")
    found, model = judged([classifier, text], NEW), text.estimator
    own = found.answer.estimates[1].metrics
    assert own["f1"].value == pytest.approx(metrics.f1_score(NEW["label"], model.predict(NEW).astype(int)))
    assert own["roc_auc"].value == pytest.approx(
        metrics.roc_auc_score(NEW["label"], model.decision_function(NEW))
    )
    assert own["f1"].expected is None and own["log_loss"].value is None
    assert set(warnings_of(found)) == {"studies_differ", "undefined_metric", "not_compared"}

    own = judged([text, classifier], NEW).answer.estimates[1].metrics
    proba = classifier.estimator.predict_proba(NEW)
    assert own["f1"].value == pytest.approx(metrics.f1_score(NEW["label"] == 0, proba[:, 0] > 0.5))
    assert own["roc_auc"].value == pytest.approx(metrics.roc_auc_score(NEW["label"] == 0, proba[:, 0]))
    assert own["log_loss"].value == pytest.approx(metrics.log_loss(NEW["label"], proba))


def test_one_class_and_a_new_class(classifier):
    found = judged([classifier], NEW[NEW["label"] == 1])
    assert "one_class" in warnings_of(found) and found.answer.estimates[0].metrics["roc_auc"].value is None

    labels = NEW["label"].astype(str).mask(NEW.index < 20, "<maybe>")
    found, predicted = judged([classifier], NEW, labels), classifier.estimator.predict(NEW)
    assert found.answer.estimates[0].value == pytest.approx((labels == predicted.astype(str)).mean())
    assert "20 rows" in warnings_of(found)["unseen_categories"]
    assert "&lt;maybe&gt;" in render(found.answer) and "<maybe>" not in render(found.answer)


@pytest.mark.filterwarnings("ignore:No value of")
def test_private_rows_are_not_quoted():
    old, new = OLD.assign(town=np.resize(["Oslo", "Rome"], 200)), NEW.assign(town="Secret")
    for log_rows in (True, False):
        model = trained("m", Ridge(), old[["a", "town"]], old["y"], log_rows=log_rows)
        found = judged([model], new, time="town")
        assert '"town"' in warnings_of(found)["unseen_categories"] and found.answer.estimates[0].approximate
        assert ("Secret" in found.answer.model_dump_json()) == log_rows


def test_arrays_and_several_targets():
    model = trained("m", Ridge(), OLD[AB].to_numpy(), OLD[["y", "a"]].to_numpy(), metric="mse")
    X, y = NEW[AB].to_numpy()[:60], NEW[["y", "a"]].to_numpy()[:60]
    (own,) = judged([model], X, y).answer.estimates
    assert own.low < own.value == pytest.approx(metrics.mean_squared_error(y, model.estimator.predict(X)))


def test_missing_targets_are_left_out_only_on_request(regressors):
    gappy = NEW.assign(y=NEW["y"].mask(NEW.index < 50))
    with pytest.raises(MlselError, match="missing in 50 rows"):
        judged(regressors, gappy)
    found = judged(regressors, gappy, drop_missing_target=True)
    assert found.answer.estimates == judged(regressors, NEW[50:]).answer.estimates
    assert found.answer.dropped_rows == len(NEW) - found.answer.rows > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.resize(["yes", "no"], 200)}, "write its labels as in training"),
        ({"y": "y"}, "holds fractions"),
        ({"y": [0, 1]}, "but y has 2"),
        ({"groups": "sight"}, 'Did you mean "site"'),
        ({"groups": pd.Series([None, *range(199)])}, "missing in data row 1"),
        ({"metric": "mae"}, "not for classification"),
        ({"positive": 2}, 'no class "2"'),
    ],
)
def test_rows_that_cannot_be_scored_are_refused(classifier, change, message):
    with pytest.raises(MlselError, match=message):
        judged([classifier], NEW, **change)


def test_a_feature_is_no_target(regressors):
    with pytest.raises(MlselError, match='"b" is a feature'):
        judged(regressors, NEW, "b")


def test_the_baseline_is_the_best_constant_on_the_new_rows(regressors, classifier):
    def baseline(model, metric):
        return judged([model], NEW, metric=metric).answer.baseline

    found, share = baseline(regressors[0], "mae"), NEW["label"].mean()
    assert found.value == pytest.approx((NEW["y"] - NEW["y"].median()).abs().mean())
    assert found.low < found.value < found.high
    assert baseline(regressors[0], "rmse").value == pytest.approx(NEW["y"].std(ddof=0))
    assert baseline(regressors[0], lambda model, X, y: model.score(X, y)).value == pytest.approx(0, abs=1e-9)
    assert baseline(classifier, "accuracy").value == max(share, 1 - share)
    assert baseline(classifier, lambda model, X, y: model.score(X, y)).value == max(share, 1 - share)
    assert baseline(classifier, "log_loss").value == pytest.approx(stats.entropy([share, 1 - share]))
    assert baseline(classifier, "roc_auc").value == 0.5


def test_every_metric_of_the_study_is_checked_and_none_is_said(regressors):
    noisy = NEW.assign(y=NEW["y"] + np.resize([-2, 2], 200))
    found = judged(regressors[:1], noisy, metric="rmse")
    assert "MAE" in warnings_of(found)["worse_than_study"]
    assert found.answer.estimates[0].standing == "worse than its study said"
    assert judged(regressors[:1], NEW).answer.estimates[0].standing == "as good as its study said"
    assert "not_compared" in warnings_of(judged(regressors[:1], NEW, sample_weight="site"))


def test_a_scorers_arguments_are_part_of_what_it_is():
    def pinball(alpha):
        return metrics.make_scorer(metrics.mean_pinball_loss, alpha=alpha, greater_is_better=False)

    model = trained("m", Ridge(), OLD[AB], OLD["y"], metric=pinball(0.95))
    assert judged([model], NEW, metric=pinball(0.95)).answer.estimates[0].expected is not None
    assert judged([model], NEW, metric=pinball(0.05)).answer.estimates[0].expected is None


def test_the_studys_subgroups_are_scored():
    old, new = (each.assign(town=np.resize(["Oslo", "<Rome>"], 200)) for each in (OLD, NEW))
    model = trained("m", Ridge(), old[[*AB, "town"]], old["y"], metric="mae", subgroups=["town"])
    new["y"] += np.resize([0, 4], 200)
    found = judged([model], new)
    due = (new["y"] - model.estimator.predict(new)).abs().groupby(new["town"]).mean()
    assert {own.group: own.value for own in found.answer.estimates[0].subgroups["town"]} == pytest.approx(
        dict(due)
    )
    assert "<Rome>" in warnings_of(found)["worse_subgroup"] and "<Rome>" not in render(found.answer)


def test_a_requirement_holds_for_the_whole_interval_of_an_honest_score(regressors):
    def answer(require, rows=NEW):
        return judged(regressors, rows, require=require).answer

    own = answer(None).estimates[0]
    assert answer(None).passed is None and answer({}).passed and answer({"mae": own.high}).passed
    assert answer({"r2": own.metrics["r2"].low, "rmse": 2}).passed
    between = answer({"mae": (own.value + own.high) / 2, "r2": own.metrics["r2"].value})
    assert between.passed is False and len(between.unmet) == 2
    assert answer({"mae": 9}, OLD).passed is False
    assert "beat the best constant" in answer({}, NEW.assign(y=-NEW["y"])).unmet[0]
    with pytest.raises(MlselError, match="never above 1"):
        answer({"r2": 80})
