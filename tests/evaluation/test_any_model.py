"""Models that other tools logged, against what their own libraries predict."""

import sys
from pathlib import Path

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from mlflow.models import infer_signature
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from mlsel_plugin import MlselError
from mlsel_plugin.api.evaluation.tracked import as_model
from mlsel_plugin.api.evaluation.wording import remarks
from mlsel_plugin.tracking.delivery.new_rows import open_tables
from mlsel_plugin.tracking.foreign import Foreign
from mlsel_plugin.tracking.models import StoredModel
from tests.commands import call, call_json
from tests.evaluation.models import AB, NEW, OLD, decision, judged, trained, warnings_of

pytestmark = pytest.mark.filterwarnings("ignore")
WORDS, THREE = np.array(["stay", "leave"]), np.array(["low", "mid", "high"])
CODES, NEW_CODES = (np.digitize(each["y"], [-1, 1]) for each in (OLD, NEW))
SHUFFLED = NEW[["site", "b", "y", "a", "label"]]  # in another order, with more columns
PROBA = LogisticRegression().fit(OLD[AB], OLD["label"]).predict_proba
AUC = metrics.roc_auc_score(NEW["label"], PROBA(NEW[AB])[:, 1])


def saved(flavor, model, **options):
    folder = Path(f"model{len(list(Path().glob('model*')))}").absolute()
    if flavor is mlflow.pyfunc:
        flavor.save_model(folder, python_model=model, pip_requirements=[], **options)
    else:
        flavor.save_model(model, str(folder), pip_requirements=[], **options)
    loaded = Foreign(folder)
    return as_model(folder.name, loaded, loaded)


def plain(function, **options):
    class Plain(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return function(model_input[["a", "b"]])

    return saved(mlflow.pyfunc, Plain(), **options)


def score(model, y, metric, X=SHUFFLED, **choices):
    return judged([model], X, y, metric=metric, **choices).answer.estimates[0].value


def light_booster(y, **params):
    return lightgbm.train(params | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(OLD[AB], y), 5)


def xg_booster(y, **params):
    return xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(OLD[AB], y), 5)


CLASSIFIERS = {
    "sklearn": lambda: (mlflow.sklearn, LogisticRegression(), {}),
    "proba": lambda: (mlflow.sklearn, LogisticRegression(), {"pyfunc_predict_fn": "predict_proba"}),
    "lightgbm": lambda: (
        mlflow.lightgbm,
        lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
        {"serialization_format": "cloudpickle"},
    ),
    "catboost": lambda: (
        mlflow.catboost,
        catboost.CatBoostClassifier(5, verbose=0, allow_writing_files=False, thread_count=1),
        {},
    ),
}


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_classifier_is_scored_as_its_library_scores_it(kind):
    for old, new in ((WORDS[OLD["label"]], WORDS[NEW["label"]]), (THREE[CODES], THREE[NEW_CODES])):
        flavor, estimator, options = CLASSIFIERS[kind]()
        model = saved(flavor, estimator.fit(OLD[AB], old), **options)
        due = metrics.log_loss(new, estimator.predict_proba(NEW[AB]))
        assert score(model, new, "log_loss") == pytest.approx(due)
        assert score(model, new, None) == pytest.approx((estimator.predict(NEW[AB]).ravel() == new).mean())


def test_boosters_give_numbers_or_probabilities_by_their_objective():
    for flavor, train, rows, objectives in (
        (mlflow.lightgbm, light_booster, NEW[AB], ("regression", "binary", "multiclass")),
        (
            mlflow.xgboost,
            xg_booster,
            xgboost.DMatrix(NEW[AB]),
            ("reg:squarederror", "binary:logistic", "multi:softprob"),
        ),
    ):
        booster = train(OLD["y"], objective=objectives[0])
        due = metrics.root_mean_squared_error(NEW["y"], booster.predict(rows))
        assert score(saved(flavor, booster), "y", None) == pytest.approx(due)

        booster = train(OLD["label"], objective=objectives[1])
        model, due = saved(flavor, booster), metrics.roc_auc_score(NEW["label"], booster.predict(rows))
        assert score(model, "label", "roc_auc") == pytest.approx(due)
        assert score(model, "label", "roc_auc", positive=0) == pytest.approx(due)
        assert score(model, WORDS[NEW["label"]], "roc_auc", classes=list(WORDS)) == pytest.approx(due)
        for labels in (WORDS[NEW["label"]], NEW["label"] + 1):
            with pytest.raises(MlselError, match="--classes"):
                score(model, labels, "roc_auc")

        booster = train(CODES, objective=objectives[2], num_class=3)
        model, due = saved(flavor, booster), metrics.log_loss(NEW_CODES, booster.predict(rows))
        assert score(model, NEW_CODES, "log_loss") == pytest.approx(due, rel=1e-5)
        assert score(model, THREE[NEW_CODES], "log_loss", classes=list(THREE)) == pytest.approx(due, rel=1e-5)
        with pytest.raises(MlselError, match="--classes"):
            score(model, THREE[NEW_CODES], "log_loss")


def test_numbered_classes_are_never_matched_to_labels_by_guess():
    estimator = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(OLD[AB], OLD["label"])
    model, words = saved(mlflow.xgboost, estimator), WORDS[NEW["label"]]
    for positive in (None, "stay", "leave"):
        with pytest.raises(MlselError, match='"leave": --classes stay,leave'):
            score(model, words, "accuracy", positive=positive)
    due = metrics.f1_score(NEW["label"], estimator.predict(NEW[AB]), pos_label=0)
    assert score(model, words, "f1", positive="stay", classes=list(WORDS)) == pytest.approx(due)


def test_given_classes_win_and_a_holder_that_may_be_misread_keeps_its_alias():
    estimator = LogisticRegression().fit(OLD[AB], CODES)
    ours = trained("ours", LogisticRegression(), OLD[["b"]], CODES + 1, metric="accuracy")
    rows, codes = NEW[NEW_CODES < 2], NEW_CODES[NEW_CODES < 2]
    for holder in (saved(mlflow.sklearn, estimator), plain(estimator.predict)):
        due = (estimator.predict(rows[AB]) == codes).mean()
        assert score(holder, codes + 1, None, rows, classes=[1, 2, 3]) == pytest.approx(due)
        assert "may be misread" in decision(holder, [ours], rows, y=codes + 1).reason


def test_the_answer_says_which_columns_a_model_got_by_position():
    holder = saved(mlflow.sklearn, Ridge().fit((OLD[AB] * [1, -1]).to_numpy(), OLD["y"]))
    rows, ours = NEW[["b", "a", "y"]], trained("ours", Ridge(), OLD[AB], OLD["y"])
    found = judged([holder], rows, "y", features=["b", "a"])
    assert 'It got "b" and "a", in this order.' in remarks(found.answer)[0]
    assert "another order" in decision(holder, [ours], rows, features=AB).reason


def test_the_order_of_unnamed_columns_is_asked_for_and_never_assumed(client):
    estimator = Ridge().fit(OLD[AB].to_numpy(), OLD["y"])
    due, rows = estimator.predict(NEW[AB].to_numpy()), NEW[["b", "a", "y"]]
    mae = pytest.approx(metrics.mean_absolute_error(NEW["y"], due))
    rows.to_csv("new.csv", index=False)

    class ByPosition(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return estimator.predict(np.asarray(model_input))

    for model in (saved(mlflow.pyfunc, ByPosition()), saved(mlflow.sklearn, estimator)):
        with pytest.raises(MlselError, match="order in which it was fitted"):
            score(model, "y", "mae", rows)
        assert score(model, "y", "mae", features=AB) == mae
        assert score(model, NEW["y"], "mae", NEW[AB].to_numpy()) == mae
    with pytest.raises(MlselError, match="cannot be the target"):
        score(model, "y", "mae", features=["a", "y"])

    evaluate = ["evaluate", model.name, "new.csv", "--target", "y", "--metric", "mae"]
    predict, in_order = ["predict", model.name, "new.csv", "--keep", "y"], "--set=data.features=[a, b]"
    for command in (evaluate, predict):
        assert "order in which it was fitted" in call(*command, status=2).stderr
    assert call_json(*evaluate, in_order)["estimates"][0]["value"] == mae
    assert [row["prediction"] for row in call_json(*predict, in_order)] == pytest.approx(due)


@pytest.mark.parametrize("words", [[" low", " mid ", "high"], ["N/A", "None", "x"]])
def test_a_model_gets_a_files_text_as_pandas_reads_it(words, client):
    OLD[["a"]].assign(size=np.array(words)[CODES], y=WORDS[OLD["label"]]).to_csv("new.csv", index=False)
    lines = Path("new.csv").read_text().replace(",stay", ", stay").splitlines()
    Path("new.csv").write_text("\n".join([*lines[:9], "", *lines[9:], ",,"]))
    rows = pd.read_csv("new.csv").dropna(how="all")
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["size"]), remainder="passthrough"
    )
    estimator = make_pipeline(encoder, LogisticRegression()).fit(rows[["a", "size"]], rows["y"])
    name = saved(mlflow.sklearn, estimator, serialization_format="cloudpickle").name
    due = estimator.predict_proba(rows)
    model = StoredModel.find(name, None)
    chunks = [model.respond(each.features, "proba") for each in model.read("new.csv", rows=70)]
    assert np.concatenate(chunks) == pytest.approx(due)
    found = call_json("evaluate", name, "new.csv", "--target", "y", "--metric", "log_loss")
    assert found["estimates"][0]["value"] == pytest.approx(metrics.log_loss(rows["y"], due))


def test_a_model_gets_a_workbooks_text_as_pandas_reads_it(client):
    OLD[["a", "y"]].assign(size=np.array([" low", "mid ", "None"])[CODES]).to_excel("new.xlsx", index=False)
    rows = pd.read_excel("new.xlsx")
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["size"]), remainder="passthrough"
    )
    estimator = make_pipeline(encoder, Ridge()).fit(rows[["a", "size"]], rows["y"])
    model = StoredModel.find(saved(mlflow.sklearn, estimator, serialization_format="cloudpickle").name, None)
    chunks = [model.respond(each.features) for each in model.read("new.xlsx", rows=70)]
    assert np.concatenate(chunks) == pytest.approx(estimator.predict(rows))


def test_a_plain_pyfunc_is_asked_about_what_it_does_not_say():
    one, two = plain(lambda X: PROBA(X)[:, 1]), plain(lambda X: PROBA(X)[:, ::-1])
    with pytest.raises(MlselError, match="--classes"):
        score(one, "label", "roc_auc")
    with pytest.raises(MlselError, match="--classes"):
        score(one, "label", "roc_auc", positive=0)
    assert score(one, "label", "roc_auc", positive=0, classes=[0, 1]) == pytest.approx(AUC)
    assert score(one, "label", "roc_auc", positive=1) == pytest.approx(AUC)
    with pytest.raises(MlselError, match="--classes"):
        score(two, "label", "roc_auc", positive=1)
    assert score(two, "label", "roc_auc", classes=["1", "0"]) == pytest.approx(AUC)
    with pytest.raises(MlselError, match="neither labels nor probabilities"):
        score(plain(lambda X: X["b"] * 3), "label", None)


def test_a_plain_pyfunc_may_give_labels_named_columns_or_numbers(client):
    words = WORDS[NEW["label"]]
    named = plain(lambda X: pd.DataFrame(PROBA(X), columns=["stay", "leave"]))
    assert score(named, words, "roc_auc") == pytest.approx(AUC)
    single = plain(lambda X: pd.DataFrame({"stay": PROBA(X)[:, 0]}))
    assert score(single, words, "roc_auc", positive="leave") == pytest.approx(AUC)
    both = plain(lambda X: pd.DataFrame(PROBA(X), columns=["stay", "leave"]).assign(prediction="stay"))
    assert score(both, words, "roc_auc") == pytest.approx(AUC)
    assert score(both, words, None) == pytest.approx((words == "stay").mean())
    NEW.to_csv("new.csv", index=False)
    for model, labels in ((named, WORDS[PROBA(NEW[AB]).argmax(axis=1)]), (both, "stay")):
        made = pd.DataFrame(call_json("predict", model.name, "new.csv", "--proba"))
        assert (made["prediction"] == labels).all()
        assert made[["proba_stay", "proba_leave"]].to_numpy() == pytest.approx(PROBA(NEW[AB]))
    labelled = plain(lambda X: pd.DataFrame({"prediction": np.where(X["b"] > 0, "leave", "stay"), "p": 0.5}))
    assert score(labelled, words, None) == pytest.approx(((NEW["b"] > 0) == NEW["label"]).mean())
    assert score(labelled, words, "log_loss") is None
    with pytest.raises(MlselError, match="which class is the positive"):
        score(labelled, words, "f1")
    numbers = plain(lambda X: list(X["b"] * 2))
    assert score(numbers, "y", None) == pytest.approx(metrics.root_mean_squared_error(NEW["y"], NEW["b"] * 2))
    by_scorer = score(numbers, "y", lambda model, X, y: model.score(X, y))
    assert by_scorer == pytest.approx(metrics.r2_score(NEW["y"], NEW["b"] * 2))


def test_the_signature_holds_and_takes_whole_numbers_for_fractions():
    estimator = LogisticRegression().fit(OLD[AB], OLD["label"])
    model = saved(mlflow.sklearn, estimator, signature=infer_signature(OLD[AB]))
    whole = NEW.assign(a=NEW["a"].round().astype(int))
    due = metrics.log_loss(NEW["label"], estimator.predict_proba(whole[AB]))
    assert score(model, "label", "log_loss", whole) == pytest.approx(due)
    with pytest.raises(MlselError, match="do not fit its signature: Incompatible"):
        score(model, "label", "log_loss", NEW.assign(a="text"))
    with pytest.raises(MlselError, match='needs: "b"'):
        score(model, "label", "log_loss", NEW.drop(columns="b"))


def test_a_model_of_an_array_never_gets_the_target():
    rows = OLD[AB].to_numpy(np.float32)
    estimator = Ridge().fit(rows, OLD["y"])
    due = metrics.mean_absolute_error(NEW["y"], estimator.predict(NEW[AB].to_numpy()))
    for signature in (False, infer_signature(rows)):
        model = saved(mlflow.sklearn, estimator, signature=signature)
        assert score(model, "y", "mae", NEW[["y", *AB]], features=AB) == pytest.approx(due, rel=1e-5)
        with pytest.raises(MlselError, match="signature"):
            score(model, "y", "mae", NEW)


def test_two_models_keep_their_own_modules_of_one_name(monkeypatch):
    models = []
    for factor in (1, 2):
        Path("shipped.py").write_text(f"FACTOR = {factor}")
        models.append(plain(lambda X: X["b"] * __import__("shipped").FACTOR, code_paths=["shipped.py"]))
    Path("shipped.py").unlink()
    values = [own.value for own in judged(models, NEW, "y", metric="mae").answer.estimates]
    assert values == pytest.approx([(NEW["y"] - NEW["b"] * factor).abs().mean() for factor in (1, 2)])
    assert "shipped" not in sys.modules


def test_unknown_rows_stop_only_a_challenger_and_only_until_they_are_vouched_for():
    weak, good = (saved(mlflow.sklearn, Ridge().fit(OLD[c], OLD["y"])) for c in (["a"], AB))
    ours = trained("ours", Ridge(), OLD[AB], OLD["y"], metric="mae")
    found = judged([ours, weak], NEW, holder=weak)
    assert found.answer.metric == "mae" and set(warnings_of(found)) == {
        "unknown_overlap",
        "no_better_than_baseline",
    }
    assert decision(weak, [ours], NEW).winner == "ours"
    refused = decision(weak, [good], NEW, y="y")
    assert refused.winner is None and "--assume-new" in refused.reason
    allowed = decision(weak, [good], NEW, y="y", assume_new=True)
    assert allowed.winner == good.name and "assumed to be new" in allowed.reason


def test_lightgbm_gets_a_files_text_as_its_categories():
    old = OLD[["a"]].assign(size=pd.Categorical(THREE[CODES], THREE))
    estimator = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(old, OLD["y"])
    model, new = saved(mlflow.lightgbm, estimator.booster_).predictor, old[old["size"] != "low"]
    new.to_csv("new.csv", index=False)
    rows = model.features_of(next(open_tables("new.csv", {}, [], None)), [])
    assert model.respond(rows, "prediction") == pytest.approx(estimator.predict(new))
