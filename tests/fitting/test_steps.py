"""What each step of a pipeline is given: columns, weights and fit_params."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.models.preprocessing import Preprocessor
from mlsel_plugin.search.plan.jobs import PREDICTIONS
from tests.estimators import Spy
from tests.support import conclusions_of, evidence_of, linear_data, messy_table, numbered_data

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
    "bagged": (lambda: BaggingRegressor(ridge(True), random_state=0), {}),
    "by another name": (lambda: make_pipeline(scaler("other"), ridge(True)), {"other": 1 / WEIGHTS}),
}


@pytest.mark.parametrize("case", ROUTED)
def test_a_step_gets_the_weights_that_it_asks_for(case):
    make, params = ROUTED[case]
    with sklearn.config_context(enable_metadata_routing=True):
        due = make().fit(X, Y, sample_weight=WEIGHTS, **params).predict(X)
        model = fitted(X, Y, Candidate(make(), fit_params=params), sample_weight=WEIGHTS)
    assert model.predict(X) == pytest.approx(due)


class Validated(RegressorMixin, BaseEstimator):
    """Predicts the mean of the validation rows that it is given."""

    def fit(self, X, y, X_val=None):
        self.level_ = np.mean(X_val)
        return self

    def predict(self, X):
        return np.full(len(X), self.level_)


@pytest.mark.parametrize("preprocess", ["none", "auto"])
def test_a_pipeline_that_transforms_its_fit_params_is_fitted_whole(preprocess):
    params = {"X_val": X[:7] + 5}
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (StandardScaler(), Validated().set_fit_request(X_val=True))
        pipeline = make_pipeline(*steps, transform_input=["X_val"])
        due = clone(pipeline).fit(X * 3, Y, **params).predict(X)
        model = fitted(X * 3, Y, Candidate(pipeline, fit_params=params, preprocess=preprocess))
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
    assert tested.n_held == len(split.held) == len(tested.outputs[PREDICTIONS]["prediction"])


RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame({
    "town": RANDOM.choice(["Oslo", "Rome", "Bonn"], 60),
    "weight": RANDOM.uniform(50, 100, 60),
    "height": RANDOM.uniform(1.5, 2, 60),
})  # fmt: skip
RATIO = (PEOPLE["weight"] / PEOPLE["height"]).to_numpy()
SCORE = RATIO + 5 * (PEOPLE["town"] == "Oslo").to_numpy()


def add_ratio(table):
    return table.assign(ratio=table["weight"] / table["height"])


class AddRatio(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return add_ratio(X)


def picker(*entries):
    return ColumnTransformer([(str(k), *entry) for k, entry in enumerate(entries)])


LINE = LinearRegression()
OWN = {
    "a class": Candidate(make_pipeline(AddRatio(), LINE)),
    "a function": Candidate(make_pipeline(FunctionTransformer(add_ratio), LINE)),
    "before a step that needs numbers": Candidate(make_pipeline(AddRatio(), PCA(), LINE)),
    "in a column transformer": Candidate(
        make_pipeline(picker((AddRatio(), ["weight", "height"]), ("passthrough", ["town"])), LINE)
    ),
    "before a column transformer": Candidate(
        make_pipeline(AddRatio(), picker(("passthrough", ["ratio", "town"])), LINE)
    ),
    "in a union": Candidate(make_pipeline(make_union(AddRatio()), LINE)),
    "in a wrapper": Candidate(TransformedTargetRegressor(make_pipeline(AddRatio(), LINE))),
    "nested": Candidate(make_pipeline(make_pipeline(AddRatio(), LINE))),
    "a choice": Candidate(Pipeline([("add", None), ("line", LINE)]), {"add": [None, AddRatio()]}),
}


@pytest.mark.parametrize("case", OWN)
def test_an_own_step_gets_the_table_as_given_and_preprocessing_follows(case):
    model = fitted(PEOPLE, SCORE, Candidate(OWN[case].model, OWN[case].space, preprocess="auto"))
    assert model.predict(PEOPLE) == pytest.approx(SCORE)


def test_an_own_step_in_a_study_file_gets_the_table_as_given():
    PEOPLE.assign(y=SCORE).to_csv("table.csv", index=False)
    Path("study.yaml").write_text(
        "data: {path: table.csv, target: y}\nprotocol: {kind: holdout}\nn_jobs: 1\ncandidates:\n  m:\n"
        f"    model: [{__name__}.AddRatio, sklearn.linear_model.LinearRegression]\n"
    )
    assert evidence_of(load_study(Origin("study.yaml", "."))).model.predict(PEOPLE) == pytest.approx(SCORE)


def test_a_baseline_has_its_own_steps_first_too():
    baseline = Candidate(make_pipeline(AddRatio(), LINE), preprocess="auto")
    candidates = {"m": Candidate(Ridge(), preprocess="auto")}
    found = conclusions_of(PEOPLE, SCORE, candidates=candidates, baseline=baseline, protocol=Holdout())
    assert found.baseline.estimate.value == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("edition", [1, 2])
def test_a_resumed_study_keeps_the_order_with_which_it_began(edition):
    candidates = {"m": Candidate(make_pipeline(AddRatio(), LINE), preprocess="auto")}
    begun = describe(study_of(PEOPLE, SCORE, candidates=candidates))
    begun = begun.model_copy(update={"preset_version": edition})
    model = study_of(PEOPLE, SCORE, candidates=candidates, begun=begun).plan.recipes["m"].model
    assert isinstance(model[1], Preprocessor) == (edition == 2)


def test_a_resampler_after_an_own_step_gets_numbers():
    pipeline = make_resampling_pipeline(AddRatio(), RandomOverSampler(), LogisticRegression(C=1e4))
    model = fitted(PEOPLE, RATIO > 50, Candidate(pipeline, preprocess="auto"))
    assert list(model.predict(PEOPLE)) == list(RATIO > 50)


NUMBERS = PEOPLE[["weight", "height"]]
READING = {
    "a threshold": (Binarizer(threshold=70), NUMBERS),
    "an imputer": (SimpleImputer(strategy="constant"), NUMBERS.mask(NUMBERS > 90)),
    "an encoder": (OrdinalEncoder(), PEOPLE[["town"]]),
    "positions": (picker(("passthrough", [1])), PEOPLE),
}


@pytest.mark.parametrize("case", READING)
def test_a_step_of_scikit_learn_that_reads_the_values_gives_what_it_gives_there(case):
    step, table = READING[case]
    pipeline = make_pipeline(step, LINE)
    model = fitted(table, SCORE, Candidate(pipeline, preprocess="auto"))
    assert model.predict(table) == pytest.approx(clone(pipeline).fit(table, SCORE).predict(table))


@pytest.mark.parametrize("step", [PCA(2), SimpleImputer()], ids=str)
def test_any_other_step_gets_preprocessed_numbers(step):
    table, y = messy_table()
    due = make_pipeline(Preprocessor(), clone(step), Ridge()).fit(table, y).predict(table)
    model = fitted(table, y, Candidate(make_pipeline(step, Ridge()), preprocess="auto"))
    assert model.predict(table) == pytest.approx(due)


@pytest.mark.parametrize(
    ("model", "space"),
    [
        (VotingRegressor([("a", make_pipeline(AddRatio(), LINE)), ("b", Ridge())]), None),
        (Pipeline([("last", LINE)]), {"last": [make_pipeline(AddRatio(), LINE)]}),
    ],
)
def test_own_steps_that_preprocessing_cannot_follow_are_refused(model, space):
    with pytest.raises(MlselError, match="comes after your own steps"):
        study_of(PEOPLE, SCORE, candidates={"m": Candidate(model, space, preprocess="auto")})
