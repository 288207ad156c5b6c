import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from mlsel_plugin import Candidate, Holdout, MlselError, NestedCV
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.models.enriching import EXTRAS, PRIOR_ROWS, RichPreprocessor
from mlsel_plugin.models.kernels import KernelFeatures
from mlsel_plugin.search.fitting.preprocessing import encoding_folds
from mlsel_plugin.search.fitting.stages import Stager
from mlsel_plugin.search.plan.jobs import Theta
from tests.support import linear_data, messy_table, record_of

RANDOM = np.random.default_rng(0)
SHOP = RANDOM.integers(40, size=400)
SHOPS = pd.DataFrame({"shop": [f"s{each}" for each in SHOP]})
SALES = RANDOM.normal(size=40)[SHOP] + RANDOM.normal(size=400)


def column(name, preprocessor, values):
    return values[:, list(preprocessor.get_feature_names_out()).index(name)]


def test_new_rows_are_encoded_as_by_scikit_learn():
    rows = pd.DataFrame({"shop": ["s3", "new", "s17"]})
    ours = RichPreprocessor().fit(SHOPS, SALES)
    theirs = TargetEncoder(smooth=PRIOR_ROWS).fit(SHOPS, (SALES - SALES.mean()) / SALES.std())
    assert column("shop_mean", ours, ours.transform(rows)) == pytest.approx(theirs.transform(rows).ravel())


def test_a_training_row_is_encoded_by_the_other_folds_and_their_weights():
    weights = np.where(np.arange(400) % 4, 4 / 3, 0)
    splits = PredefinedSplit(np.arange(400) % 3).split()
    folds = [(np.isin(np.arange(400), train), np.isin(np.arange(400), held)) for train, held in splits]
    ours = RichPreprocessor()
    encoded = column("shop_mean", ours.fit(SHOPS, SALES), ours.fit_transform(SHOPS, SALES, weights, folds))
    source, held = folds[1]
    source = source & (weights > 0)
    theirs = TargetEncoder(smooth=PRIOR_ROWS * 3 / 4).fit(SHOPS[source], SALES[source])
    assert encoded[held] == pytest.approx(
        (theirs.transform(SHOPS[held]).ravel() - theirs.target_mean_) / SALES.std()
    )


@pytest.mark.parametrize("roles", [["groups"], ["time"], ["groups", "time"]])
def test_rows_are_encoded_only_by_other_groups_and_earlier_times(roles):
    given = {"groups": SHOP, "time": np.arange(400) % 37}
    data = make_dataset(Inputs(SHOPS, SALES, **{role: given[role] for role in roles}), None, None, False)
    rows = np.arange(50, 400)
    folds = encoding_folds(data, rows)
    assert (sum(held for _, held in folds) == 1).all() and max(source.mean() for source, _ in folds) > 0.6
    for source, held in folds:
        if "groups" in roles:
            assert not set(SHOP[rows][source]) & set(SHOP[rows][held])
        if "time" in roles and source.any() and held.any():
            assert given["time"][rows][source].max() < given["time"][rows][held].min()


@pytest.mark.filterwarnings("ignore:No value")
def test_a_model_for_new_groups_does_not_lean_on_the_groups_own_mean():
    X = SHOPS.assign(noise=RANDOM.normal(size=400))
    study = study_of(X, SALES, groups=SHOP, candidates={"m": Candidate(Ridge(), preprocess="targets")})
    stager = Stager(study.plan)
    stage = stager.stage(stager.chain("m", study.plan.recipes["m"], Theta.of({})), (0, 0))
    assert not column("shop_mean", stage.steps[0][1], stage.features["fit"]).any()


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_targets_of_test_rows_change_nothing_that_is_learned(extra):
    settings = {"candidates": {"m": Candidate(Ridge(), {"alpha": [1, 9]}, preprocess=extra)}, "groups": False}
    X, held = SHOPS.assign(size=np.arange(400) % 7), np.arange(400) < 100
    protocol = NestedCV([(np.flatnonzero(~held), np.flatnonzero(held))], 2)
    plain, changed = (record_of(X, y, protocol=protocol, **settings) for y in (SALES, SALES + 9 * held))
    assert list(plain.predictions["prediction"]) == list(changed.predictions["prediction"])


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("style", ["standard", "trees"])
def test_every_column_has_a_name_and_each_row_stands_alone(extra, style):
    X = messy_table(400)[0].assign(shop=SHOPS["shop"])
    fitted = RichPreprocessor(style, extra, has_classes=True).fit(X, np.digitize(SALES, [-1, 1]))
    values, names = fitted.transform(X), list(fitted.get_feature_names_out())
    assert len(set(names)) == values.shape[1] and {"shop_mean_3", "shop_count"} <= set(names)
    assert fitted.transform(X[7:8])[0] == pytest.approx(values[7])


def test_a_category_of_one_row_can_be_forgotten():
    X = SHOPS.copy()
    X.loc[0, "shop"] = "a secret"
    fitted = RichPreprocessor().fit(X, SALES)
    before = fitted.transform(X[1:])
    fitted.forget_rare()
    assert b"a secret" not in pickle.dumps(fitted) and np.array_equal(fitted.transform(X[1:]), before)


def test_splines_and_a_kernel_let_a_linear_model_bend():
    X = linear_data(400)[0]
    for step, y in [
        (RichPreprocessor(extra="splines"), np.sin(2 * X[:, 0])),
        (KernelFeatures(100, random_state=0), np.tanh(X[:, 0]) * np.tanh(X[:, 1])),
    ]:
        assert make_pipeline(step, Ridge(0.001)).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9


def test_the_trend_is_a_ridge_regressions_prediction():
    X, y = linear_data(200)
    values = RichPreprocessor(extra="trend").fit_transform(X, y)
    due = Ridge(0.9).fit(values[:, :3], (y - y.mean()) / y.std()).predict(values[:, :3])
    assert values[:, 3] == pytest.approx(due)


def test_added_columns_are_refused_in_front_of_steps_that_read_the_table():
    own = Candidate(make_pipeline(FunctionTransformer(np.abs), Ridge()), preprocess="splines")
    with pytest.raises(MlselError, match=r'candidates\.m\.preprocess: "splines" adds columns'):
        study_of(*linear_data(), candidates={"m": own}, protocol=Holdout())
