"""scikit-learn's own nested search is the oracle."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, chi2, f_classif, f_regression, r_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_validate
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from xgboost import XGBRegressor

from mlsel_plugin import Candidate, KFoldCV, NestedCV
from mlsel_plugin.data.fingerprints import label
from tests.support import conclusions_of, linear_data, record_of

OUTER, INNER = KFold(3, shuffle=True, random_state=1), KFold(3, shuffle=True, random_state=2)
X, Y = linear_data(90, 4, noise=2)
BINARY, THREE = np.where(Y > 1, "yes", "no"), np.digitize(Y, [-1.5, 1.5])
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.resize(list("uvwxy"), 90))
TEXTS = [f"{'good fine' if y > 0 else 'bad poor'} w{i % 7} w{i % 11}" for i, y in enumerate(Y + X[:, 0] * 3)]
MSE, ALPHAS = "neg_mean_squared_error", [0.01, 3, 100]


def encoded(encoder):
    return make_pipeline(make_column_transformer((encoder, ["kind"]), remainder="passthrough"), Ridge())


CASES = {
    "ridge": (X, Y, Ridge(), {"alpha": ALPHAS, "fit_intercept": [True, False]}, MSE),
    "forest": (X, Y, RandomForestRegressor(), {"n_estimators": [3, 8], "max_depth": [2, None]}, "r2"),
    "forest of labels": (X, BINARY, RandomForestClassifier(5), {"max_depth": [1, 3]}, "roc_auc"),
    "ties": (X, THREE, KNeighborsClassifier(), {"n_neighbors": [3, 4, 5], "p": [1, 2]}, "accuracy"),
    "shared steps": (
        X, BINARY, make_pipeline(StandardScaler(), PCA(), SVC()),
        {"pca__n_components": [1, 3], "svc__C": [0.1, 10]}, "balanced_accuracy",
    ),
    "branches and estimators": (
        X, Y, Pipeline([("scale", StandardScaler()), ("model", Ridge())]),
        [
            {"model__alpha": ALPHAS, "scale": ["passthrough", StandardScaler()]},
            {"model": [KNeighborsRegressor()], "model__n_neighbors": [2, 9]},
        ],
        "neg_mean_absolute_error",
    ),
    "decorated functions as choices": (
        X + 5, THREE, make_pipeline(SelectKBest(k=1), KNeighborsClassifier()),
        {"selectkbest__score_func": [f_regression, r_regression, chi2, f_classif]}, "accuracy",
    ),
    "pandas": (FRAME, Y, encoded(OneHotEncoder()), {"ridge__alpha": ALPHAS}, MSE),
    "polars": (pl.from_pandas(FRAME), pl.Series(Y), encoded(OneHotEncoder()), {"ridge__alpha": ALPHAS}, MSE),
    "target encoder": (FRAME, Y, encoded(TargetEncoder(cv=KFold(3))), {"ridge__alpha": ALPHAS}, MSE),
    "sparse": (sparse.coo_matrix(X), Y, Ridge(), {"alpha": ALPHAS}, "neg_root_mean_squared_error"),
    "lists": (X.tolist(), Y.tolist(), Ridge(), {"alpha": ALPHAS}, "neg_median_absolute_error"),
    "text": (
        TEXTS, BINARY, make_pipeline(CountVectorizer(), MultinomialNB()),
        {"countvectorizer__ngram_range": [(1, 1), (1, 2)]}, "neg_log_loss",
    ),
    "kernel": (X @ X.T, BINARY, SVC(kernel="precomputed"), {"C": [0.01, 1]}, "roc_auc"),
    "two targets": (X, np.column_stack([Y, X[:, 0]]), Ridge(), {"alpha": ALPHAS}, MSE),
    "two labels": (X, 1 * (X[:, :2] > 0), KNeighborsClassifier(), {"n_neighbors": [1, 7]}, "f1_macro"),
    "resampling": (
        X, BINARY, make_resampling_pipeline(StandardScaler(), RandomUnderSampler(), LogisticRegression()),
        {"logisticregression__C": [0.01, 1]}, "neg_log_loss",
    ),
    "multiclass": (X, THREE, LogisticRegression(), {"C": [0.01, 1]}, "roc_auc_ovr"),
    "scorer": (
        X, BINARY, LogisticRegression(), {"C": [0.01, 1]},
        metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="no"),
    ),
    "function": (X, Y, Ridge(), {"alpha": ALPHAS}, lambda model, X, y: -np.ptp(model.predict(X) - y)),
    "xgboost": (X, Y, XGBRegressor(n_estimators=5, n_jobs=1), {"max_depth": [1, 3]}, "r2"),
    "lightgbm": (
        X, BINARY, LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
        {"min_data_in_leaf": [2, 9]}, "accuracy",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_each_fold_matches_a_nested_grid_search(case):
    X, y, model, grid, scoring = CASES[case]
    found = conclusions_of(
        X,
        y,
        candidates={"m": Candidate(model, grid)},
        protocol=NestedCV(OUTER, INNER),
        metric=scoring,
        seed=7,
    )
    seeded = clone(model).set_params(
        **{name: 7 for name in model.get_params() if name.endswith("random_state")}
    )
    search = GridSearchCV(seeded, grid, cv=INNER, scoring=scoring)
    theirs = cross_validate(search, X, y, cv=OUTER, scoring=scoring, return_estimator=True)
    sign, folds = 1 if found.greater_is_better else -1, found.candidates["m"].folds
    tolerance = 1e-6 if case == "xgboost" else 1e-9  # scikit-learn scores its single precision as such
    assert [sign * fold.test for fold in folds] == pytest.approx(theirs["test_score"], abs=tolerance)
    chosen = [
        {k: label(v) for k, v in own.best_params_.items()} for own in [*theirs["estimator"], search.fit(X, y)]
    ]
    assert [*(fold.params for fold in folds), found.selected.params] == chosen


@pytest.mark.slow
def test_iris_gives_the_published_flat_and_nested_scores():
    X, y = load_iris(return_X_y=True)
    candidates, gaps = {"svc": Candidate(SVC(), {"C": [1, 10, 100], "gamma": [0.01, 0.1]})}, []
    for seed in range(30):
        folds = KFold(4, shuffle=True, random_state=seed)
        found = conclusions_of(X, y, candidates=candidates, protocol=NestedCV(folds, folds))
        gaps.append(found.selected.validation - found.estimate.value)
        if seed == 0:
            assert (found.selected.validation, found.estimate.value) == pytest.approx(
                (0.960349, 0.946835), abs=1e-6
            )
    assert np.mean(gaps) == pytest.approx(0.007581, abs=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_every_built_in_metric_is_sklearns(weighted):
    X, y = load_breast_cancer(return_X_y=True)
    X, weights = StandardScaler().fit_transform(X[:, :3]), np.linspace(0.1, 3, len(y)) if weighted else None
    theirs = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced_accuracy",
        "log_loss": "neg_log_loss",
        "brier": "neg_brier_score",
        "roc_auc": "roc_auc",
        "f1": "f1",
        "average_precision": "average_precision",
    }
    folds = StratifiedKFold(3)
    record = record_of(
        X,
        y,
        candidates={"m": LogisticRegression()},
        protocol=KFoldCV(folds),
        metrics=[*theirs, "error_rate"],
        sample_weight=weights,
    )
    found, scores = record.conclusions.estimates, []
    for train, test in folds.split(X, y):
        fit, held = (None, None) if weights is None else (weights[train], weights[test])
        model = LogisticRegression().fit(X[train], y[train], fit)
        scores.append(
            [abs(metrics.get_scorer(n)(model, X[test], y[test], sample_weight=held)) for n in theirs.values()]
        )
    assert [found[name].value for name in theirs] == pytest.approx(np.mean(scores, axis=0), abs=1e-9)
    assert found["error_rate"].value == pytest.approx(1 - found["accuracy"].value)
