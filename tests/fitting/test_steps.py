"""What each step of a pipeline is given: columns, weights and fit_params."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mlsel_plugin import Candidate, KFoldCV
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from tests.estimators import Spy
from tests.support import evidence_of, linear_data, messy_table, numbered_data

X, Y = linear_data()
WEIGHTS = np.exp(2 * X[:, 0])


def fitted(X, y, candidate, **more):
    return evidence_of(
        study_of(X, y, candidates={"m": candidate}, protocol=KFoldCV(2), n_jobs=1, **more)
    ).model


def scaler(request):
    return StandardScaler().set_fit_request(sample_weight=request)


def ridge(request):
    return Ridge(50).set_fit_request(sample_weight=request)


ROUTED = {
    "both": (lambda: make_pipeline(scaler(True), ridge(True)), {}),
    "the first alone": (lambda: make_pipeline(scaler(True), ridge(False)), {}),
    "the last alone": (lambda: make_pipeline(scaler(False), ridge(True)), {}),
    "nested": (lambda: make_pipeline(make_pipeline(scaler(True)), make_pipeline(ridge(True))), {}),
    "in columns": (lambda: make_pipeline(ColumnTransformer([("s", scaler(True), [0, 1])]), ridge(True)), {}),
    "by another name": (lambda: make_pipeline(scaler("other"), ridge(True)), {"other": 1 / WEIGHTS}),
}


@pytest.mark.parametrize("case", ROUTED)
def test_a_step_gets_the_weights_that_it_asks_for(case):
    make, params = ROUTED[case]
    with sklearn.config_context(enable_metadata_routing=True):
        due = make().fit(X, Y, sample_weight=WEIGHTS, **params).predict(X)
        model = fitted(X, Y, Candidate(make(), fit_params=params), sample_weight=WEIGHTS)
    assert model.predict(X) == pytest.approx(due)


def test_fit_params_lose_the_rows_that_have_no_target():
    rows, y = numbered_data()
    y[[0, 11]] = np.nan
    Spy.fits.clear()
    fitted(rows, y, Candidate(Spy(), fit_params={"note": pd.Series(np.arange(30))}), drop_missing_target=True)
    assert Spy.fits and all(list(seen["note"]) == list(seen["rows"]) for seen in Spy.fits)


def test_columns_keep_their_names_through_automatic_preprocessing():
    table, y = messy_table()
    model = fitted(
        table.assign(day_month=1), y, Candidate(make_pipeline(StandardScaler(), Ridge()), preprocess="auto")
    )
    names = list(model[:-1].get_feature_names_out())
    assert len(set(names)) == len(model[-1].coef_)
    assert {"size", "size_missing", "day", "day_weekday", "town_Oslo", "note_good"} <= set(names)
    made = pd.DataFrame(model[0].transform(table.assign(day_month=1)), columns=names)
    assert list(made["town_Oslo"] == 1) == list(table["town"] == "Oslo") and made["day_month"].nunique() == 1


@pytest.mark.parametrize("step", [OneHotEncoder(handle_unknown="ignore"), "passthrough"], ids=str)
def test_a_column_transformer_picks_columns_by_name(step):
    table, y = messy_table()
    picker = ColumnTransformer([("n", StandardScaler(), ["size"]), ("c", step, ["town"])])
    model = fitted(table, y, Candidate(make_pipeline(picker, Ridge()), preprocess="auto"))
    effects = dict(zip(model[:-1].get_feature_names_out(), model[-1].coef_, strict=True))
    assert effects["c__town_Oslo"] - effects["c__town_Köln"] == pytest.approx(4, abs=1)
    assert "n__size" in effects and not any("rooms" in name for name in effects)


def test_a_study_file_oversamples_training_rows_only():
    labels = (np.arange(60) % 4 == 0).astype(int)
    pd.DataFrame(X, columns=list("abc")).assign(y=labels).to_csv("table.csv", index=False)
    Path("study.yaml").write_text(
        "data: {path: table.csv, target: y}\nprotocol: {kind: holdout}\nn_jobs: 1\ncandidates:\n  m:\n"
        "    model: [imblearn.over_sampling.SMOTE, sklearn.naive_bayes.GaussianNB]\n"
    )
    study = load_study(Origin("study.yaml", "."))
    evidence = evidence_of(study)
    (split,) = study.plan.folding.assessed_splits
    assert list(evidence.model[-1][-1].class_count_) == [(labels[split.train] == 0).sum()] * 2
    (tested,) = evidence.assessed["m"]
    assert tested.n_held == len(split.held) == len(tested.responses["prediction"])
