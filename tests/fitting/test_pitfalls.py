"""Faults that users of other tools have met. Those of tracking are in test_run_tree.py and test_tables.py."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from optuna.distributions import FloatDistribution
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer, roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from xgboost import XGBClassifier, XGBRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.config.planning import study_of
from tests.estimators import Moody, Spy
from tests.support import (
    codes,
    conclusions_of,
    evidence_of,
    linear_data,
    numbered_data,
    numbers_of,
    record_of,
)

X, Y = linear_data()
LABELS = np.where(Y + X[:, 0] * 2 > 2, "benign", "malignant")


def test_groups_hold_in_every_split():
    groups = np.repeat(list("abcdef"), 5)
    Spy.fits.clear()
    record = record_of(*numbered_data(), candidates={"spy": Spy()}, groups=groups, protocol=NestedCV(3, 2))
    assert len(Spy.fits) == len(record.fits) == 12
    for seen in Spy.fits:
        assert not set(groups[seen["rows"]]) & set(groups[list(seen["asked"] - set(seen["rows"]))])


def test_weights_and_fit_params_are_sliced_with_the_rows():
    weights = np.arange(1.0, 31)
    Spy.fits.clear()
    spy = Candidate(
        make_pipeline(FunctionTransformer(), make_pipeline(Spy())),
        fit_params={"pipeline__spy__note": -weights},
    )
    record = record_of(*numbered_data(), candidates={"spy": spy}, sample_weight=weights, metric="mse")
    assert len(Spy.fits) == 36
    assert all(list(seen["weights"]) == list(-seen["note"]) == list(seen["rows"] + 1) for seen in Spy.fits)
    rows = record.predictions.query("fold == 0")
    due = np.average((rows["y"] - rows["prediction"]) ** 2, weights=weights[rows["row"]])
    assert record.conclusions.candidates["spy"].folds[0].test == pytest.approx(due)


@pytest.mark.parametrize("index", [np.arange(60)[::-1], np.zeros(60)], ids=["shuffled", "duplicated"])
def test_an_index_changes_nothing(index):
    def run(index):
        table = pd.DataFrame(X, index, list("abc")).assign(kind=np.resize(list("uvw"), 60))
        y, groups = pd.Series(Y, index), pd.Series(np.arange(60) // 2, index)
        return record_of(table, y, groups=groups, candidates={"r": Candidate(Ridge(), preprocess="auto")})

    assert numbers_of(run(index)) == numbers_of(run(range(60)))


def test_a_class_with_one_row_keeps_its_column():
    y = np.where(np.arange(60) == 0, "alone", LABELS)
    study = study_of(X, y, candidates={"m": LogisticRegression()})
    assert '"alone" (1 row)' in study.findings[0].message
    rows = record_of(X, y, candidates={"m": LogisticRegression()}).predictions.set_index("row")
    assert rows.loc[0, "proba_alone"] == 0
    assert (rows.filter(like="proba_").idxmax(axis=1) == "proba_" + rows["prediction"]).all()


@pytest.mark.parametrize("model", [LogisticRegression(), SVC()], ids=str)
@pytest.mark.parametrize("positive", ["malignant", "benign"])
def test_the_positive_class(model, positive):
    record = record_of(
        X,
        LABELS,
        candidates={"m": model},
        protocol=Holdout(),
        metric="f1",
        metrics=["roc_auc"],
        positive=positive,
    )
    found, rows = record.conclusions.estimates, record.predictions
    assert found["f1"].value == pytest.approx(f1_score(rows["y"], rows["prediction"], pos_label=positive))
    assert found["roc_auc"].value == pytest.approx(roc_auc_score(rows["y"] == positive, rows["score"]))
    assert found["roc_auc"].value > 0.8


@pytest.mark.parametrize("mood", ["raise with row 0", "nan"])
def test_a_theta_that_fails_somewhere_cannot_win(mood):
    space = [{"mood": [mood], "alpha": [1]}, {"alpha": [1e6]}]
    record = record_of(*numbered_data(), candidates={"m": Candidate(Moody(), space)}, protocol=KFoldCV(3))
    assert list(record.trials["status"]) == ["failed", "complete"]
    assert (record.fits["status"] == "failed").sum() == (3 if mood == "nan" else 2)
    assert record.conclusions.selected.params == {"alpha": 1e6}


def test_a_winner_that_cannot_be_refitted_fails_the_study():
    candidates = {"m": Moody(mood="raise", rows=48), "runner-up": Ridge(1e6)}
    with pytest.raises(MlselError, match=r'"m" won fold 0.*It will not fit'):
        record_of(X, Y, candidates=candidates)


def test_a_failed_candidate_is_left_out_and_the_others_finish():
    found = conclusions_of(X, Y, candidates={"bad": Moody(mood="nan"), "good": Ridge()})
    assert (found.selected.candidate, found.candidates["bad"].estimate, found.comparisons) == (
        "good",
        None,
        [],
    )
    assert "failed_fits" in codes(found) and "NaN" in found.candidates["bad"].error
    with pytest.raises(MlselError, match=r"(?s)Every candidate failed.*6 x bad: ValueError"):
        record_of(X, Y, candidates={"bad": Moody(mood="nan")})


@pytest.mark.parametrize("booster", [XGBRegressor, LGBMRegressor, HistGradientBoostingRegressor])
@pytest.mark.parametrize("role", ["groups", "time"])
def test_early_stopping_rows_come_from_each_fits_own_training_rows(booster, role, monkeypatch):
    seen, fit = [], booster.fit

    def watched(self, X, y, **more):
        stop = more["eval_set"][0][0] if "eval_set" in more else more["X_val"]
        seen.append((X[:, 0].astype(int), stop[:, 0].astype(int)))
        return fit(self, X, y, **more)

    monkeypatch.setattr(booster, "fit", watched)
    units = np.arange(120) // 3
    candidates = {"m": Candidate(booster(), early_stopping={"fraction": 0.2, "rounds": 2})}
    record = record_of(*numbered_data(120), candidates=candidates, protocol=NestedCV(2, 2), **{role: units})
    trained_on = {frozenset(split.train) for _, _, split in record.folding} | {frozenset(range(120))}
    assert len(seen) == 9
    for fitted, stop in seen:
        assert frozenset([*fitted, *stop]) in trained_on
        assert not set(units[fitted]) & set(units[stop])
        assert role == "groups" or fitted.max() < stop.min()


@pytest.mark.parametrize("booster", [XGBClassifier, LGBMClassifier])
def test_boosters_take_text_labels_and_stop_early(booster):
    X, y = linear_data(300)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    candidates = {"m": Candidate(booster(n_estimators=5000, learning_rate=0.5), early_stopping=3)}
    model = evidence_of(study_of(X, labels, candidates=candidates, protocol=Holdout(), n_jobs=1)).model
    assert (model.predict(X) == labels).mean() > 0.8
    assert (model.model_.best_iteration if booster is XGBClassifier else model.best_iteration_) < 100


def test_splits_are_drawn_once():
    spy = {"spy": Candidate(Spy(), {"shift": [0, 1, 2]})}
    for folds in (ShuffleSplit(2), KFold(2, shuffle=True), KFold(2).split(np.arange(30))):
        Spy.fits.clear()
        record_of(*numbered_data(), candidates=spy, protocol=KFoldCV(folds))
        assert len({tuple(seen["rows"]) for seen in Spy.fits}) == 2 + 1


def test_each_search_has_its_own_optuna_study():
    studies = []

    def space(trial):
        studies.append(trial.study)
        return {"alpha": trial.suggest_float("alpha", 0.1, 10)}

    record = record_of(X, Y, candidates={"r": Candidate(Ridge(), space)}, protocol=NestedCV(2, 2), trials=3)
    assert [len(study.trials) for study in dict.fromkeys(studies[-9:])] == [3, 3, 3]
    assert record.trials["param_alpha"].nunique() == 9


@pytest.mark.filterwarnings("ignore")
def test_estimators_tuples_and_none_as_choices():
    scaler = StandardScaler()
    model = Pipeline([("scale", None), ("net", MLPRegressor(max_iter=5))])
    space = {"scale": [None, scaler], "net__hidden_layer_sizes": [(2,), (2, 2)]}
    record = record_of(
        X, Y, candidates={"m": Candidate(model, space)}, protocol=Holdout(), sampler="tpe", trials=12
    )
    assert set(record.trials["status"]) == {"complete"}
    assert {tuple(theta.values()) for theta in record.trials["params"]} >= {
        ("StandardScaler()", "(2, 2)"),
        (None, "(2,)"),
    }
    assert not hasattr(scaler, "mean_")


def test_candidates_that_share_a_name_in_theta_stay_apart():
    candidates = {
        "a": Candidate(Ridge(), {"solver": ["svd", "lsqr"]}),
        "b": Candidate(Ridge(), {"solver": ["sag"]}),
    }
    trials = record_of(X, Y, candidates=candidates, protocol=Holdout()).trials
    assert list(trials["param_solver"]) == ["svd", "lsqr", "sag"]


def test_the_callers_generator_is_left_alone():
    np.random.seed(5)
    record_of(X, Y, candidates={"r": Ridge()}, protocol=KFoldCV(ShuffleSplit(2)))
    assert np.random.random() == np.random.RandomState(5).random()


def ridge(space=None, **more):
    return {"candidates": {"r": Candidate(Ridge(), space, **more)}}


CLASSES = {"y": LABELS, "candidates": {"m": LogisticRegression()}}
REFUSED = [
    ({"protocol": KFoldCV("loo"), "metric": "r2"}, 'means nothing on one row.*"mse"'),
    (CLASSES | {"protocol": KFoldCV("loo"), "metric": "roc_auc"}, "means nothing on one row"),
    (CLASSES | {"y": np.arange(60) < 3, "metric": "roc_auc"}, "undefined where a class is absent"),
    ({"protocol": NestedCV(61)}, "60 rows are too few for 61 folds"),
    ({"groups": np.arange(60) % 3, "protocol": NestedCV(5)}, "3 groups are too few for 5 folds"),
    ({"groups": np.arange(60) % 10, "protocol": NestedCV(KFold(3))}, "cuts a group"),
    ({"time": np.arange(60), "protocol": NestedCV(KFold(3))}, "trains on the future"),
    ({"time": np.arange(60), "protocol": NestedCV(TimeSeriesSplit(2), gap=2)}, "sets its own gap"),
    ({"time": np.arange(60), "permutations": 5}, "cannot be shuffled"),
    (ridge({"alpha": [1, 2]}) | {"rule": "one_se"}, "Give it a complexity"),
    (
        ridge({"alpha": [1, 2]}, complexity=["-alpha"]) | {"rule": "one_se", "protocol": Holdout()},
        "two inner splits",
    ),
    ({"oracle": True, "protocol": KFoldCV()}, "this protocol has none"),
    (
        {"candidates": {"svr": Candidate(SVR(), {"gama": [1]})}},
        'candidates.svr.space: SVR has no parameter "gama". Did you mean "gamma"',
    ),
    ({"candidates": {"m": Candidate(make_pipeline(SVR()), {"C": [1]})}}, 'Did you mean "svr__C"'),
    ({"candidates": {"m": Candidate(LGBMRegressor(), {"num_leavs": [4]})}}, 'Did you mean "num_leaves"'),
    (ridge(lambda trial: {"alfa": 1}), 'Did you mean "alpha"'),
    (ridge({"alpha": 1}), "no set of values"),
    (ridge({"alpha": [1, 2]}, complexity=["alpa"]), 'Did you mean "alpha"'),
    (ridge({"alpha": FloatDistribution(0, 1)}) | {"sampler": "grid"}, "A grid needs lists"),
    (ridge(early_stopping=True), "It is for XGBoost"),
    ({"candidates": {"m": Candidate("polynomal")}}, 'Did you mean "polynomial"'),
    ({"candidates": {"m": Ridge}}, "Give an instance"),
    ({"candidates": {}}, "Give at least one"),
    ({"candidates": {"a": Ridge(), "b": SVC()}}, "SVC is for classification"),
    ({"candidates": {"m": KNeighborsRegressor()}, "sample_weight": np.ones(60)}, "takes no sample_weight"),
    ({"metric": make_scorer(lambda y, guess: 0), "sample_weight": np.ones(60)}, "takes no sample_weight"),
    (CLASSES | {"candidates": {"m": SVC()}, "metric": "log_loss"}, "gives no probabilities"),
    (CLASSES | {"positive": "benig"}, 'Did you mean "benign"'),
    ({"metric": "accuracy"}, "is for classification"),
    ({"metric": "rmsee"}, 'Did you mean "rmse"'),
    ({"y": np.where(Y > 3, np.nan, Y)}, "drop_missing_target"),
    ({"y": Y[:-1]}, "60 rows, but y has 59"),
    ({"trials": 0}, "trials: 0 cannot be used"),
    ({"final": "mean"}, "'refit', 'best_fold' or 'average'"),
    ({"protocol": NestedCV(repeats=10**9)}, "raise max_fits"),
    (ridge(preprocess="auto") | {"max_width": 2}, "raise max_width"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_cannot_work_is_refused_before_any_fit(changes, message):
    with pytest.raises(MlselError, match=message):
        study_of(**{"X": X, "y": Y} | ridge() | changes)


def test_a_scorer_keeps_the_positive_label_that_its_function_names():
    def own(y, prediction, pos_label="benign"):
        return f1_score(y, prediction, pos_label=pos_label)

    settings = {"candidates": {"m": LogisticRegression()}, "metrics": ["f1"]}
    by_default = conclusions_of(
        X, LABELS, metric=make_scorer(own), positive="malignant", **settings
    ).estimates
    declared = conclusions_of(X, LABELS, positive="benign", **settings).estimates
    assert by_default["own"].value == declared["f1"].value != by_default["f1"].value


REFUSED = {
    "gives no probabilities": (np.arange(60) % 3, SVC(decision_function_shape="ovo"), {"metric": "roc_auc"}),
    "cannot be averaged": (Y, SVR(kernel="precomputed"), {"final": "average"}),
    "takes no sample_weight": (Y, TransformedTargetRegressor(KNeighborsRegressor()), {"sample_weight": Y**2}),
    '"gamma" have no order': (
        Y,
        Candidate(SVR(), [{"gamma": ["scale"]}, {"gamma": FloatDistribution(0.1, 1)}], complexity="gamma"),
        {},
    ),
    '"kernel" have no order': (
        Y, Candidate(SVR(), lambda trial: {"kernel": "rbf"}, complexity="kernel"), {},
    ),
    "Drop those rows first": (
        np.r_[np.nan, Y[1:]], Ridge(),
        {"drop_missing_target": True, "protocol": KFoldCV([(range(30), range(30, 50))])},
    ),
}  # fmt: skip


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_be_misread_or_fail_late_is_refused_at_once(message):
    y, candidate, settings = REFUSED[message]
    with pytest.raises(MlselError, match=message):
        study_of(X, y, candidates={"m": candidate}, **settings)
