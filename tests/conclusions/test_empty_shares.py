"""A share of no rows, such as the recall of a fold without a positive row, has no value."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
from sklearn.tree import DecisionTreeClassifier

import mlsel_plugin as mlsel
from tests.commands import call_json
from tests.support import linear_data

SITES = np.arange(120) // 20
LABELS = ((SITES < 3) & (np.arange(120) % 2 == 0)).astype(int)
X = (LABELS + np.random.default_rng(0).uniform(0, 0.5, 120))[:, None]
QUICK = {"n_jobs": 1, "report": False, "log_model": False, "detail": "fold"}
BY_SITE = {
    "groups": SITES,
    "protocol": mlsel.NestedCV("loo", 2),
    "candidates": {"m": DecisionTreeClassifier()},
}


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_a_model_without_mistakes_is_perfect(metric, uri):
    settings = {"metrics": ["recall", "precision", "f1"], "require": {"recall": 0.3}, "learning_curve": True}
    result = mlsel.run(X, LABELS, metric=metric, **BY_SITE, **QUICK, **settings)
    assert {each.value for each in result.estimates.values()} == {1}
    assert result.learning_curve["value"].iloc[-1] == 1
    assert any(
        "recall has no value" in each.message and "other 3" in each.message for each in result.warnings
    )
    assert not any("recall" in each for each in result.unmet)
    assert call_json("verify", result.run_id)["ok"]
    never = {"candidates": {"m": DummyClassifier(strategy="constant", constant=0)}}
    other = mlsel.run(X, LABELS, metric="accuracy", metrics=["recall"], **BY_SITE | never, **QUICK)
    assert mlsel.compare([result.run_id, other.run_id], "recall")[0].difference == 1


def test_false_alarms_count_where_no_row_is_positive(uri):
    alarming = np.where(np.arange(120)[:, None] == 119, 1.2, X)
    result = mlsel.run(alarming, LABELS, metric="accuracy", metrics=["precision"], **BY_SITE, **QUICK)
    rows = result.predictions
    called = [own for _, own in rows.groupby("fold") if own["prediction"].any()]
    due = [precision_score(own["y"], own["prediction"]) for own in called]
    assert len(due) == 4 and result.estimates["precision"].value == pytest.approx(np.mean(due))


@pytest.mark.parametrize("outer", [8, "loo"])
def test_a_constraint_is_judged_on_all_test_rows_together(outer, uri):
    features, y = linear_data(40, noise=2)
    settings = {"protocol": mlsel.NestedCV(outer, 2), "metric": "log_loss", "threshold": {"precision": 0.8}}
    result = mlsel.run(
        features, (y > 0).astype(int), candidates={"m": LogisticRegression()}, **settings, **QUICK
    )
    due = precision_score(result.predictions["y"], result.predictions["prediction"])
    assert result.constraint.value == pytest.approx(due) and result.constraint.met is bool(due >= 0.8)
