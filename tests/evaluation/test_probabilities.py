"""What new rows show of a model's threshold, its probabilities, and its deviance by subgroup."""

import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import mean_tweedie_deviance, precision_score

from mlsel_plugin.api.evaluation.wording import as_text
from mlsel_plugin.tracking.delivery.profile import StudyNote
from tests.evaluation.models import AB, NEW, OLD, judged, table, trained, warnings_of

MANY = table(2, 600)
FEWER = MANY.assign(label=MANY["label"] * (np.arange(600) % 2))  # half of the positives are gone


@pytest.fixture(scope="module")
def precise():
    return trained("m", LogisticRegression(), OLD[AB], OLD["label"], threshold={"precision": 0.8})


def test_new_rows_that_clearly_miss_the_constraint_fail_the_gate(precise):
    assert StudyNote.model_validate_json(precise.study.model_dump_json()) == precise.study
    assert judged([precise], MANY, require={}).answer.passed
    found = judged([precise], FEWER, require={})
    due = precision_score(FEWER["label"], precise.estimator.predict(FEWER))
    assert f"precision {due:.4f}" in warnings_of(found)["unmet_constraint"]
    assert found.answer.passed is False and found.answer.estimates[0].standing == "short of its constraint"
    assert "unmet_constraint" not in warnings_of(judged([precise], FEWER, positive=0))


def test_the_constant_keeps_to_the_constraint(precise):
    answer = judged([precise], NEW, metric="recall", require={}).answer
    assert answer.baseline.value == 0 and answer.passed


def test_the_calibration_slope_is_that_of_a_logistic_regression(precise):
    answer = judged([precise], FEWER).answer
    logits = logit(precise.estimator.predict_proba(FEWER)[:, 1:])
    due = LogisticRegression(C=1e9, tol=1e-8).fit(logits, FEWER["label"]).coef_.item()
    assert answer.estimates[0].calibration.slope.value == pytest.approx(due, rel=0.01)
    assert "m: Calibration slope" in as_text(answer)


@pytest.mark.parametrize(("metric", "power"), [("poisson", 1), ("gamma", 2), ("tweedie@1.5", 1.5)])
def test_a_deviance_is_broken_down_by_subgroup(metric, power):
    old, new = (each.assign(y=np.exp(each["y"] / 3), side=each["a"] > 0) for each in (OLD, NEW))
    settings = {"metric": metric, "subgroups": {"side": old["side"]}}
    model = trained("m", PoissonRegressor(), old[AB], old["y"], **settings)
    for own in judged([model], new).answer.estimates[0].subgroups["side"]:
        rows = new[new["side"] == own.group]
        due = mean_tweedie_deviance(rows["y"], model.estimator.predict(rows), power=power)
        assert own.low < own.value == pytest.approx(due) and own.baseline > 0
