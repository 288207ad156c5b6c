"""A candidate with its own columns is the candidate on a table of those columns alone."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from mlsel_plugin import Candidate, MlselError, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.describing import describe, differences
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.tracking.delivery.shipping import deliver
from tests.support import conclusions_of, linear_data

X, y = linear_data(90, 4)
TABLE = pd.DataFrame(X, columns=list("abcd"))
FORMS = {"array": X, "sparse": sparse.csr_matrix(X), "pandas": TABLE, "polars": pl.from_pandas(TABLE)}
SMALL = {"protocol": NestedCV(3, 2), "n_jobs": 1}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("final", ["refit", "average"])
def test_a_feature_set_scores_and_predicts_as_its_columns_alone(form, final):
    def run(rows, **columns):
        tree = Candidate(DecisionTreeRegressor(max_features=1), {"max_depth": [2, 4]}, **columns)
        study = study_of(rows, y, candidates={"tree": tree}, final=final, **SMALL)
        done = run_study(study)
        return done.record.conclusions, deliver(done.evidence.model, study.plan.data, done.record.summary)

    whole, is_named = FORMS[form], form in ("pandas", "polars")
    own = whole[["d", "b"]] if is_named else whole[:, [3, 1]]
    (found, model), (due, plain) = run(whole, features=["d", "b"] if is_named else [3, 1]), run(own)
    assert found == due
    for rows in (own, whole, X, X[:, [3, 1]], X.tolist()):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), plain.predict(own))
    with pytest.raises(ValueError, match=r"\b3\b"):
        model.predict(X[:, :3])


def test_a_block_of_columns_gets_a_paired_test():
    candidates = {"without": Candidate(Ridge(), drop=["c", "d"]), "with": Candidate(Ridge())}
    (pair,) = conclusions_of(TABLE, y, candidates=candidates, **SMALL).comparisons
    assert pair.winner == "with"


def test_a_column_that_no_candidate_uses_is_no_leak_but_may_be_a_group():
    table = TABLE.assign(copy=y, endless=np.inf, patient=np.arange(90) // 3)
    study = study_of(table, y, candidates={"ridge": Candidate(Ridge(), features=["a"], preprocess="auto")})
    assert not study.findings and [check.column for check in study.shuffle_checks] == ["patient"]


def test_resuming_sees_other_columns():
    a, b = (describe(study_of(TABLE, y, candidates={"r": Candidate(Ridge(), drop=name)})) for name in "ab")
    assert differences(a, b) == {"candidates": 'the features of "r"'}


@pytest.mark.parametrize(
    ("features", "columns", "message"),
    [
        (TABLE, {"features": ["A"]}, 'candidates.r.features: "A" is not one of .* Did you mean "a"'),
        (TABLE, {"drop": list("abcd")}, "No column is left"),
        (TABLE, {"features": []}, "No column is left"),
        (X, {"drop": ["a"]}, "Give positions from 0 to 3"),
        (X, {"features": [True, False, True, True]}, "True cannot be used"),
        (X, {"features": [3, 2, 1, 0]}, "only changes the order"),
        (X.tolist(), {"features": [0]}, "not from a list"),
    ],
)
def test_bad_columns_are_refused(features, columns, message):
    with pytest.raises(MlselError, match=message):
        study_of(features, y, candidates={"r": Candidate(Ridge(), **columns)})


def test_rows_without_names_are_refused_where_they_could_be_in_either_order():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    candidates = {"m": Candidate(Ridge(1e-6), features=["b", "a"])}
    study = study_of(table, table["a"].to_numpy(), candidates=candidates, protocol=NestedCV(2, 2), n_jobs=1)
    done = run_study(study)
    model = deliver(done.evidence.model, study.plan.data, done.record.summary)
    assert model.predict(table) == pytest.approx(table["a"], abs=1e-3)
    with pytest.raises(ValueError, match="could be in either"):
        model.predict(table.to_numpy())
