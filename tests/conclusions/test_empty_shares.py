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
    settings = {"metrics": ["recall", "precision", "f1"], "learning_curve": True}
    result = mlsel.run(X, LABELS, metric=metric, **BY_SITE, **QUICK, **settings)
    assert {each.value for each in result.estimates.values()} == {1}
    assert result.learning_curve["value"].iloc[-1] == 1
    assert any("recall is 0/0" in each.message for each in result.warnings)
    assert call_json("verify", result.run_id)["ok"]
    never = {"candidates": {"m": DummyClassifier(strategy="constant", constant=0)}}
    other = mlsel.run(X, LABELS, metric="accuracy", metrics=["recall"], **BY_SITE | never, **QUICK)
    assert mlsel.compare([result.run_id, other.run_id], "recall")[0].difference == 1


def test_each_candidate_keeps_its_own_false_alarms(uri):
    both = np.column_stack([X, np.where((SITES > 2) & (np.arange(120) % 20 == 0), 1.2, X[:, 0])])
    pair = {
        name: mlsel.Candidate(LogisticRegression(), features=[k]) for k, name in enumerate(["clean", "noisy"])
    }
    result = mlsel.run(
        both, LABELS, metric="accuracy", metrics=["precision"], **BY_SITE | {"candidates": pair}, **QUICK
    )
    due = {
        name: precision_score(own["y"], own["prediction"])
        for name, own in result.predictions.groupby("candidate")
    }
    assert due["clean"] == 1 > due["noisy"]
    assert abs(result.compare("precision")[0].difference) == pytest.approx(1 - due["noisy"])


@pytest.mark.parametrize("outer", [8, "loo"])
def test_a_constraint_is_judged_on_all_test_rows_together(outer, uri):
    features, y = linear_data(40, noise=2)
    settings = {"protocol": mlsel.NestedCV(outer, 2), "metric": "log_loss", "threshold": {"precision": 0.8}}
    result = mlsel.run(
        features, (y > 0).astype(int), candidates={"m": LogisticRegression()}, **settings, **QUICK
    )
    due = precision_score(result.predictions["y"], result.predictions["prediction"])
    assert result.constraint.value == pytest.approx(due) and result.constraint.met is bool(due >= 0.8)
