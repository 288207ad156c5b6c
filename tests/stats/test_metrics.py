"""The metrics for rare classes, amounts, counts and quantiles. scikit-learn is the oracle."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import mlsel_plugin as mlsel
from mlsel_plugin import Holdout, MlselError, NestedCV
from mlsel_plugin.conclusions.comparing import compare_studies
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.stats.influences import influences
from mlsel_plugin.stats.intervals import clopper_pearson
from mlsel_plugin.stats.metrics.constants import best_number
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import Responses, Truth
from mlsel_plugin.stats.metrics.scorers import make_metric
from mlsel_plugin.stats.rows import RowMethod
from tests.api.search_cv.untracked import Untracked
from tests.commands import call, call_json
from tests.evaluation.models import judged, trained
from tests.support import conclusions_of, linear_data, record_of

RANDOM = np.random.default_rng(0)
X, VALUES = linear_data(200, noise=2)
AMOUNTS = RANDOM.gamma(3, np.exp(X[:, 0]))
LABELS = (VALUES > 1).astype(int)
WEIGHTS = RANDOM.integers(0, 4, 200).astype(float)
SMALL = NestedCV(3, 2)
POISSON, LOGISTIC = {"m": PoissonRegressor(alpha=0.01)}, {"m": LogisticRegression()}
LOSSES = {
    "mape": sk.mean_absolute_percentage_error,
    "poisson": sk.mean_poisson_deviance,
    "gamma": sk.mean_gamma_deviance,
    "tweedie@1.5": partial(sk.mean_tweedie_deviance, power=1.5),
    "tweedie@3": partial(sk.mean_tweedie_deviance, power=3),
    "pinball@0.9": partial(sk.mean_pinball_loss, alpha=0.9),
}
loss_scorer = partial(sk.make_scorer, greater_is_better=False)


def classified(classes, weights=WEIGHTS, rows=200, decimals=1):
    """Rounding makes scores tie."""
    random = np.random.default_rng(classes)
    y = random.integers(classes, size=rows)
    proba = (random.random((rows, classes)) + 0.4 * np.eye(classes)[y]).round(decimals)
    truth = Truth(y, weights, np.arange(classes), 0 if classes == 2 else None)
    return truth, Responses({"prediction": proba.argmax(axis=1), "proba": proba})


def held_out(metric, truth, responses):
    split = HeldSplit(np.arange(len(truth.y)), truth, responses)
    return HeldOut([split], scores={metric.name: [metric(truth, responses)]})


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_scikit_learns_and_no_constant_beats_its_baseline(name, weights):
    metric, truth, guess = make_metric(name), Truth(AMOUNTS, weights), np.exp(X[:, 1])
    oracle = partial(LOSSES[name], AMOUNTS, sample_weight=weights)
    assert metric(truth, Responses({"prediction": guess})) == pytest.approx(oracle(guess))
    best = best_number(metric, truth)
    others = [0.99 * best, 1.01 * best, *AMOUNTS[:10]]
    assert oracle(np.full(200, best)) <= min(oracle(np.full(200, each)) for each in others) + 1e-12


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_shares_are_scikit_learns(classes, weights):
    truth, responses = classified(classes, weights)
    y, called, proba = truth.y, responses["prediction"], responses["proba"]
    counted = [0] if classes == 2 else range(3)
    oracles = {
        "precision": lambda k: (sk.precision_score, y == k, called == k),
        "recall": lambda k: (sk.recall_score, y == k, called == k),
        "specificity": lambda k: (sk.recall_score, y != k, called != k),
        "average_precision": lambda k: (sk.average_precision_score, y == k, proba[:, k]),
    }
    for name, oracle in oracles.items():
        due = np.mean([function(*given, sample_weight=weights) for function, *given in map(oracle, counted)])
        assert make_metric(name)(truth, responses) == pytest.approx(due)


def test_the_top_rows_precision_counts_weights_as_copies_and_shares_ties():
    metric = make_metric("precision@0.05")
    truth, responses = classified(2, None, decimals=9)
    scores = responses["proba"][:, 0]
    top = scores >= np.sort(scores)[-40]
    assert make_metric("precision@0.2")(truth, responses) == sk.precision_score(truth.y == 0, top)
    copies = np.repeat(np.arange(200), WEIGHTS.astype(int))
    assert metric(replace(truth, weights=WEIGHTS), responses) == pytest.approx(
        metric(truth.at(copies), responses.at(copies))
    )
    assert metric(truth, Responses({"score": np.zeros(200)})) == pytest.approx(np.mean(truth.y == 0))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["precision", "recall", "specificity", "average_precision"])
def test_a_rows_influence_is_the_derivative_by_its_weight(name, classes):
    metric, (truth, responses) = make_metric(name), classified(classes)
    pulls = influences(metric, held_out(metric, truth, responses))
    for row in range(5):
        nudged = replace(truth, weights=WEIGHTS + 1e-5 * (np.arange(200) == row))
        slope = (metric(nudged, responses) - metric(truth, responses)) / 1e-5 * WEIGHTS.sum()
        assert pulls[row] == pytest.approx(slope, abs=1e-4)


@pytest.mark.parametrize(("found", "positives"), [(8, 8), (7, 8), (0, 8), (1, 30), (150, 300)])
def test_recall_has_the_exact_interval_of_its_positive_rows_alone(found, positives):
    rows, metric = np.arange(2000), make_metric("recall")
    truth = Truth((rows < positives).astype(int), None, np.arange(2), 1)
    held = held_out(metric, truth, Responses({"prediction": (rows < found).astype(int)}))
    interval = RowMethod(metric).of_model(held).interval(held.scores["recall"], "proportion", 0)
    assert interval == pytest.approx(tuple(stats.binomtest(found, positives).proportion_ci()), abs=1e-3)


def test_less_than_half_a_miss_does_not_rule_out_a_perfect_share():
    assert clopper_pearson(0.996, 100, 1.96)[1] == 1 and clopper_pearson(0.004, 100, 1.96)[0] == 0
    assert clopper_pearson(0.99, 100, 1.96)[1] < 1


@pytest.mark.parametrize("time", [None, np.arange(200)])
def test_precision_rests_on_the_rows_that_are_called_positive(time):
    y = (X[:, 0] > 0).astype(int)
    settings = {"candidates": LOGISTIC, "protocol": SMALL, "time": time, "require": {"precision": 0.9}}
    record = record_of(X, y, threshold=0.9999, **settings)
    few = record.conclusions.estimates["precision"]
    assert 0 < record.predictions["prediction"].sum() < 15 and few.low < 0.75
    assert record.summary.sums.metrics["precision"].models["procedure"].is_exact
    assert conclusions_of(X, y, threshold=1, **settings).estimates["precision"].low is None


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("poisson", "neg_mean_poisson_deviance"),
        ("gamma", loss_scorer(sk.mean_gamma_deviance)),
        ("mape", "neg_mean_absolute_percentage_error"),
        ("pinball@0.9", loss_scorer(sk.mean_pinball_loss, alpha=0.9)),
        ("tweedie@1.5", loss_scorer(sk.mean_tweedie_deviance, power=np.float64(1.5))),
        ("precision", sk.make_scorer(sk.precision_score, zero_division=0)),
        ("specificity", sk.make_scorer(sk.recall_score, pos_label=0)),
        ("balanced_accuracy", "recall_macro"),
        ("average_precision", sk.make_scorer(sk.average_precision_score, response_method="predict_proba")),
    ],
)
def test_scikit_learns_forms_get_the_same_interval(name, given):
    y, candidates = (AMOUNTS, POISSON) if name in LOSSES else (LABELS, LOGISTIC)
    settings = {"candidates": candidates, "protocol": Holdout(), "sample_weight": WEIGHTS}
    record = record_of(X, y, metric=given, metrics={"own": name}, **settings)
    theirs, ours = record.conclusions.estimates.values()
    assert theirs.method == "rows" and theirs.value == pytest.approx(ours.value)
    room = 0.03 if name == "balanced_accuracy" else 1e-9  # which has Wilson's interval
    assert (theirs.low, theirs.high) == pytest.approx((ours.low, ours.high), abs=room)
    assert compare_studies({"a": record, "b": record})[0][0].method == "rows"


def test_a_scorer_that_differs_from_the_built_in_metric_is_not_taken_for_it():
    others = [
        sk.make_scorer(sk.mean_pinball_loss),
        sk.make_scorer(sk.precision_score, average="weighted"),
        sk.make_scorer(sk.precision_score, zero_division=1),
        sk.make_scorer(sk.average_precision_score),
        loss_scorer(sk.mean_tweedie_deviance),
    ]
    assert not any(make_metric(each).has_row_values for each in others)


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie@1.5", "pinball@0.9"])
def test_the_default_candidates_fit_the_loss(name):
    plan = study_of(X, AMOUNTS, metric=name).plan
    plain = study_of(X, AMOUNTS).plan
    assert [repr(each.model) for each in plan.recipes.values()] != [
        repr(each.model) for each in plain.recipes.values()
    ]
    objectives = {"poisson": ("tweedie", 1), "gamma": ("tweedie", 2), "tweedie@1.5": ("tweedie", 1.5)}
    assert plan.metric.objective == objectives.get(name, ("quantile", 0.9))


@pytest.mark.parametrize(
    ("metric", "y", "message"),
    [
        ("poisson", VALUES, "no meaning for a target below 0"),
        ("neg_mean_gamma_deviance", AMOUNTS.round(), "target of 0 or less"),
        ("mape", AMOUNTS.round(), "target of 0, as in"),
        ("pinball", AMOUNTS, 'needs a quantile between 0 and 1 after an "@"'),
        ("pinball@90", AMOUNTS, "needs a quantile"),
        ("tweedie@0.5", AMOUNTS, "needs a power of 1 or more"),
        ("precision@5%", LABELS, "needs a share of the rows"),
        ("precision@0.1", np.digitize(VALUES, [-1, 1]), "for a target with two classes"),
        ("poisson", np.c_[AMOUNTS, AMOUNTS], "for one target"),
    ],
)
def test_what_a_metric_cannot_take_is_refused(metric, y, message):
    with pytest.raises(MlselError, match=message):
        study_of(X, y, metric=metric, candidates=LOGISTIC if y.dtype.kind == "i" else {"m": Ridge()})


def test_a_deviance_of_predictions_below_0_is_no_mean_over_the_other_folds():
    x = np.append(np.linspace(0, 1, 59), -5)[:, None]
    y, settings = 1 + abs(x[:, 0]) * (x[:, 0] > 0), {"candidates": {"m": Ridge()}, "protocol": SMALL}
    found = conclusions_of(x, y, metrics=["poisson"], **settings)
    assert found.estimates["poisson"].value is None
    assert any("predicts 0 or less" in warning.message for warning in found.warnings)
    with pytest.raises(mlsel.StudyFailed, match="needs predictions above 0"):
        conclusions_of(x, y, metric="poisson", **settings)
    model = trained("m", Ridge(), x[:-1], y[:-1])
    with pytest.raises(MlselError, match="needs predictions above 0"):
        judged([model], x - 9, y, metric="poisson")
    with pytest.raises(MlselError, match="target below 0"):
        judged([model], x, -y, metric="poisson")


def test_several_targets_have_their_own_best_quantiles():
    y, folds = np.c_[AMOUNTS, VALUES], KFold(3)
    found = conclusions_of(X, y, metric="pinball@0.9", candidates={"m": Ridge()}, protocol=NestedCV(folds, 2))
    scorer = loss_scorer(sk.mean_pinball_loss, alpha=0.9)
    assert found.estimate.value == pytest.approx(
        -cross_val_score(Ridge(), X, y, scoring=scorer, cv=folds).mean()
    )
    best = np.tile(np.quantile(y, 0.9, axis=0), (200, 1))
    assert found.baseline.estimate.value == pytest.approx(sk.mean_pinball_loss(y, best, alpha=0.9), rel=0.1)


def test_a_search_takes_mlsels_names():
    space, folds = {"alpha": [1, 100]}, KFold(2)
    ours = Untracked(Ridge(), space, scoring="pinball@0.9", cv=folds).fit(X, AMOUNTS)
    scorer = loss_scorer(sk.mean_pinball_loss, alpha=0.9)
    theirs = GridSearchCV(Ridge(), space, scoring=scorer, cv=folds).fit(X, AMOUNTS)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.score(X, AMOUNTS) == pytest.approx(theirs.score(X, AMOUNTS))
    y, names = np.where(LABELS, "yes", "no"), ["precision@0.5", "specificity"]
    search = Untracked(LogisticRegression(), {"C": [1]}, scoring=names, refit=names[0], cv=folds).fit(X, y)
    scores = search.decision_function(X)
    assert search.score(X, y) == pytest.approx(sk.precision_score(LABELS, scores > np.median(scores)))
    assert search.scorer_["specificity"](search, X, y) == sk.recall_score(
        y, search.predict(X), pos_label="no"
    )


@pytest.mark.slow
def test_a_name_with_an_argument_works_in_every_command(client):
    table = pd.DataFrame(X, columns=list("abc")).assign(y=AMOUNTS)
    table[:120].to_csv("table.csv", index=False)
    table[120:].to_csv("new.csv", index=False)
    Path("study.yaml").write_text(
        "data: {path: table.csv, target: y}\nprotocol: {outer: 2, inner: 2}\nn_jobs: 1\n"
        "metric: pinball@0.90\ncandidates: {m: {model: sklearn.linear_model.PoissonRegressor}}\n"
    )
    bounds = "--require", "pinball@0.9=0.001", "--set", "require.tweedie@1.5=9"
    found = call_json("run", "study.yaml", *bounds, status=4)
    run_id, estimate = found["run_id"], found["estimates"]["pinball@0.9"]
    assert list(found["estimates"]) == ["pinball@0.9", "tweedie@1.5"] and "pinball@0.9" in found["unmet"][0]
    logged = client.get_run(run_id).data
    assert logged.metrics["test_pinball_at_0.9_high"] == estimate["high"]
    assert logged.params["mlsel.metric"] == "pinball@0.9"
    assert call_json("list")[0]["estimate"]["value"] == estimate["value"]
    call("verify", run_id, "--data", "table.csv")
    call("show", run_id, "--html", "report.html")
    assert "pinball@0.9" in Path("report.html").read_text()
    assert "pinball@0.9" in call("show", run_id, "--table", "latex").stdout
    other = call_json("run", "study.yaml", "--set", "metrics=[tweedie@1.5]", "--set", "report=false")
    assert mlsel.compare([run_id, other["run_id"]], metric="tweedie@1.5")[0].metric == "tweedie@1.5"
    new = call_json("evaluate", run_id, "new.csv", "--require", "pinball@0.5=0.001", status=4)
    assert "pinball@0.5" in new["unmet"][0] and new["estimates"][0]["expected"]["value"] == estimate["value"]
