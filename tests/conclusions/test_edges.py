"""Intervals, paired tests and their audit, on input at the edge of what they can use."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from mlsel_plugin import Holdout, NestedCV
from mlsel_plugin.api.verify.conclusions import check_conclusions
from mlsel_plugin.conclusions.comparing import compare_studies
from mlsel_plugin.conclusions.conclude import compare_candidates
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import Summary
from tests.support import linear_data, record_of

X, Y = linear_data(90)


class Column(ClassifierMixin, BaseEstimator):
    """Predicts the label that stands in one column."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.asarray(X)[:, self.column].astype(int)

    def predict_proba(self, X):
        return np.array([[0.9, 0.1], [0.1, 0.9]])[self.predict(X)]


def study(y=Y, **settings):
    return record_of(X, y, **{"candidates": {"ridge": Ridge()}, "protocol": NestedCV(2, 2)} | settings)


def test_three_rows_prove_nothing_by_any_metric_that_falls_back_to_folds():
    rows = np.arange(60)
    y, metrics = rows % 2, ["matthews_corrcoef", "roc_auc", "brier", "log_loss"]
    answers = np.column_stack([y * (rows % 20 != 1), y * ~np.isin(rows % 20, [1, 3])])
    record = record_of(
        answers, y, groups=rows // 20, candidates={"a": Column(0), "b": Column(1)},
        protocol=NestedCV("loo", 2), metric="accuracy", metrics=metrics,
    )  # fmt: skip
    for metric in metrics:
        (pair,) = compare_candidates(record, metric)
        assert pair.method == "folds" and pair.p_value > 0.05 and pair.low < 0 < pair.high


def test_groups_of_weight_0_do_not_count_as_groups():
    groups = np.arange(90) % 30
    estimates = [
        study(groups=groups, sample_weight=1.0 * (groups < n)).conclusions.estimate for n in (19, 20)
    ]
    assert [estimate.method for estimate in estimates] == ["folds", "rows"]


def test_the_unit_of_the_weights_does_not_matter():
    weights, candidates = np.linspace(1, 2, 90), {"mean": DummyRegressor()}
    usual, tiny = (study(sample_weight=unit * weights, candidates=candidates) for unit in (1, 1e-200))
    assert tiny.conclusions.estimate.high == pytest.approx(usual.conclusions.estimate.high)


def test_a_loss_too_large_to_square_gets_no_interval_and_its_study_still_opens():
    candidates = {"ridge": Ridge(), "wild": DummyRegressor(strategy="constant", constant=1e90)}
    summary = study(candidates=candidates, metric="mse").summary
    wild = Summary.model_validate_json(summary.model_dump_json()).conclusions.candidates["wild"].estimate
    assert (wild.value, wild.low, wild.high) == (pytest.approx(1e180), None, None)


@pytest.mark.parametrize("log_rows", [(True, True), (True, False), (False, True)])
def test_one_model_equals_itself_on_one_split_whatever_the_studies_intervals(log_rows):
    studies = {
        interval: study(protocol=Holdout(), interval=interval, log_rows=has_rows).shared()
        for interval, has_rows in zip(["auto", "folds"], log_rows, strict=True)
    }
    (pair,), _ = compare_studies(studies)
    assert (pair.low, pair.high) == pytest.approx((0, 0), abs=1e-12)


def test_a_metric_can_be_compared_by_the_name_that_it_was_given():
    name = "neg_mean_absolute_error"
    record = study(candidates={"a": Ridge(), "b": Ridge(50)}, metrics=[name])
    assert compare_candidates(record, name) == compare_candidates(record, "mae")
    assert compare_studies({"a": record, "b": record}, name)[0][0].metric == "mae"


def test_verify_names_an_edit_of_what_the_intervals_rest_on():
    record = study(groups=np.arange(90) % 30)
    edits = {
        "assessment.held_share": lambda stored: stored["assessment"].update(held_share=0.01),
        "assessment.units": lambda stored: stored["assessment"].update(units=90),
        "the sums of rmse": lambda stored: stored["sums"]["metrics"].clear(),
    }
    assert not list(check_conclusions(record, print))
    for words, edit in edits.items():
        edit(stored := record.summary.model_dump())
        (problem,) = check_conclusions(Record(Summary.model_validate(stored), record.table), print)
        assert words in problem.message
