"""Leaving out one site at a time, where the sites differ in size."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from mlsel_plugin import KFoldCV, MlselError, NestedCV
from mlsel_plugin.conclusions.conclude import compare_candidates
from mlsel_plugin.report import wording
from mlsel_plugin.report.page import render
from tests.support import linear_data, record_of

X, Y = linear_data(200, noise=3)
SITES = pd.Series(np.repeat(["Aarau", "Basel", "Chur", "Davos"], [130, 55, 12, 3]), name="site")
LABELS = np.where(SITES == "Davos", 0, Y > 0)
SETTINGS = {"candidates": {"l": LogisticRegression()}, "groups": SITES, "protocol": NestedCV("loo", 2)}


@pytest.fixture(scope="module")
def record():
    return record_of(X, LABELS, metrics=["roc_auc"], **SETTINGS)


def messages(record):
    return {warning.code: warning.message for warning in record.conclusions.warnings}


def test_the_pooled_value_stands_beside_the_mean(record):
    estimate, rows = record.conclusions.estimate, record.predictions
    assert estimate.pooled == pytest.approx(log_loss(rows["y"], rows["proba_1"]))
    assert estimate.pooled != pytest.approx(estimate.value, rel=0.01)
    message = messages(record)["uneven_folds"]
    assert 'site "Davos", with 3 of 200 rows, carries 25%' in message and f"{estimate.pooled:.4f}" in message


def test_a_side_metric_that_one_site_lacks_is_the_mean_of_the_others(record):
    auc, rows = record.conclusions.estimates["roc_auc"], record.predictions
    due = [roc_auc_score(own["y"], own["proba_1"]) for _, own in rows.groupby("fold") if len(own) > 3]
    assert auc.value == pytest.approx(np.mean(due))
    assert auc.pooled == pytest.approx(roc_auc_score(rows["y"], rows["proba_1"]))
    assert 'site "Davos"' in messages(record)["undefined_metric"]


def test_a_side_metric_that_no_split_has_is_given_pooled():
    record = record_of(
        X[:40], LABELS[:40], metrics=["roc_auc"], **SETTINGS | {"groups": None, "protocol": KFoldCV("loo")}
    )
    auc, rows = record.conclusions.estimates["roc_auc"], record.predictions
    assert (auc.value, auc.pooled) == (None, pytest.approx(roc_auc_score(rows["y"], rows["proba_1"])))
    assert f"{auc.pooled:.4f}   over all rows at once" in wording.as_text(record.summary)
    with pytest.raises(MlselError, match="no value in some split"):
        compare_candidates(record, "roc_auc")


def test_it_cannot_choose_and_the_site_is_named():
    with pytest.raises(MlselError, match='site "Davos" has no "1"'):
        record_of(X, LABELS, metric="roc_auc", **SETTINGS)


def test_folds_are_named_by_their_group_unless_rows_are_private(record):
    assert [fold.group for fold in record.conclusions.candidates["l"].folds] == list(SITES.unique())
    assert "<small>Davos</small>" in render(record)
    assert "Davos" not in record_of(X, LABELS, log_rows=False, **SETTINGS).summary.model_dump_json()
