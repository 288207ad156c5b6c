"""Verdicts and contenders within a study, and paired tests between studies."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB

from mlsel_plugin import Holdout, MlselError, NestedCV
from mlsel_plugin.conclusions.comparing import compare_studies
from mlsel_plugin.conclusions.conclude import compare_candidates, conclude
from mlsel_plugin.report import wording
from tests.support import linear_data, record_of

X, Y = linear_data(200, noise=1)
RIVALS = {"ridge": Ridge(), "twin": Ridge(1.5), "rough": Ridge(12), "mean": DummyRegressor()}
CLASSIFIERS = {"a": LogisticRegression(C=0.01), "b": GaussianNB()}


def numbers(pair):
    return pair.difference, pair.low, pair.high, pair.p_value


@pytest.fixture(scope="module")
def record():
    return record_of(X, Y, candidates=RIVALS, metrics=["mae"])


def test_every_verdict_gives_the_size(record):
    said = {pair.b: wording.verdict(pair) for pair in record.conclusions.comparisons if pair.a == "ridge"}
    clear = record.conclusions.comparisons[2]
    assert said["mean"] == (
        f"ridge beats mean by {-clear.difference:#.4g} RMSE "
        f"(95% interval {-clear.high:#.4g} to {-clear.low:#.4g}, p < 0.001)."
    )
    assert "are practically equal" in said["twin"] and said["rough"].startswith("The data cannot tell")
    assert all("RMSE (95% interval" in sentence for sentence in said.values())


def test_the_contenders_are_those_that_nothing_beats(record):
    assert record.conclusions.contenders == ["ridge", "twin", "rough"]
    assert "ridge, twin, rough: these cannot be ruled out as the best" in wording.as_text(record.summary)


def test_any_reported_metric_can_be_compared(record):
    values = {name: own.estimates["mae"].value for name, own in record.conclusions.candidates.items()}
    pairs = compare_candidates(record, "mae")
    assert [pair.difference for pair in pairs] == pytest.approx([values[p.a] - values[p.b] for p in pairs])
    assert len(pairs) == 6 and {pair.metric for pair in pairs} == {"mae"}
    with pytest.raises(MlselError, match='Did you mean "mae"'):
        compare_candidates(record, "MAE")


@pytest.mark.parametrize("protocol", [NestedCV(3, 2), Holdout()], ids=["nested", "holdout"])
def test_two_studies_compare_as_their_candidates_would_in_one(protocol):
    def study(names, **settings):
        candidates = {name: CLASSIFIERS[name] for name in names}
        settings = {"protocol": protocol, "metrics": ["roc_auc"]} | settings
        return record_of(X, Y > 1, candidates=candidates, **settings)

    both, apart = study("ab"), {name: study(name) for name in "ab"}
    for metric in ("log_loss", "roc_auc"):
        ((between,), unpaired), (within,) = compare_studies(apart, metric), compare_candidates(both, metric)
        assert numbers(between) == pytest.approx(numbers(within))
        assert (between.method, unpaired) == ("rows", [])

    private = study("ab", log_rows=False).shared()
    of_rows = {"subgroups": {}, "calibration": private.conclusions.calibration}
    assert private.predictions is None and conclude(private, of_rows) == both.conclusions
    assert compare_candidates(private, "roc_auc") == compare_candidates(both, "roc_auc")

    (without_rows,), _ = compare_studies(apart | {"b": study("b", log_rows=False).shared()})
    (due,) = study("ab", interval="folds", metrics=None).conclusions.comparisons
    assert without_rows.method == "folds" and numbers(without_rows) == pytest.approx(numbers(due))


def test_studies_on_other_splits_or_by_another_metric_of_the_same_name_are_not_paired():
    def study(scorer, seed=0):
        settings = {"protocol": NestedCV(2, 2), "metrics": {"error": scorer}, "seed": seed}
        return record_of(X, Y, candidates={"ridge": Ridge()}, **settings)

    paired, unpaired = compare_studies({"a": study("mae"), "b": study("mse"), "c": study("mae", 1)}, "error")
    assert not paired
    assert [each.differs for each in unpaired] == [["metric"], ["outer splits"], ["outer splits", "metric"]]


def test_a_margin_is_of_the_metric_that_chooses():
    record = record_of(X, Y, candidates=RIVALS, metrics=["mae"], margin=5, protocol=Holdout())
    assert {(pair.margin, pair.practically_equal) for pair in record.conclusions.comparisons} == {(5, True)}
    due = 0.01 * record.conclusions.estimates["mae"].value
    assert np.allclose([pair.margin for pair in compare_candidates(record, "mae")], due)
