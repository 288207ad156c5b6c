"""The checked rows of a study keep their ids and the labels of their groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from mlsel_plugin import Candidate, MlselError
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.data.fingerprints import data_digests

TABLE = pd.DataFrame({
    "code": ["007", "08", None, "007"],
    "x": [1.0, 2.0, 3.0, 4.0],
    "site": ["Oslo", "Bern", "Rome", "Oslo"],
})  # fmt: skip
Y = [0.5, np.nan, 1.5, 2.5]


def dataset(X=TABLE, **roles):
    return make_dataset(Inputs(X, Y, **roles), None, None, drop_missing_target=True)


def test_ids_are_no_feature_and_follow_their_rows():
    data, plain = dataset(ids="code"), dataset(TABLE.drop(columns="code"))
    assert list(data.X) == ["x", "site"] and data.names["id"] == "code"
    assert data.ids[[0, 2]].tolist() == ["007", "007"] and pd.isna(data.ids[1])
    assert plain.ids is None and "id" not in plain.names
    assert data_digests(data) == data_digests(plain)


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]"])
def test_a_long_id_keeps_its_digits_beside_a_gap(dtype):
    assert dataset(ids=pd.Series([2**60 + 1, 2, None, 4], dtype=dtype)).ids[0] == 2**60 + 1


def test_ids_of_another_length_are_refused():
    with pytest.raises(MlselError, match="X has 4 rows, but id has 2"):
        dataset(ids=[1, 2])


@pytest.mark.parametrize("dtype", [object, "category"])
def test_each_group_keeps_its_label(dtype):
    data = dataset(TABLE.astype({"site": dtype}), groups="site")
    assert data.group_labels.tolist() == ["Oslo", "Rome"]
    assert data.group_labels[data.groups].tolist() == ["Oslo", "Rome", "Oslo"]


def test_a_missing_group_is_named_by_its_row_before_any_were_dropped():
    with pytest.raises(MlselError, match='"code" is missing in data row 3'):
        dataset(groups="code")


def test_a_positive_class_whose_zeros_were_lost_gets_the_remedy():
    inputs = Inputs(TABLE, [1, 2, 1, 2])
    with pytest.raises(MlselError, match=r"data\.categorical"):
        make_dataset(inputs, "classification", "01", drop_missing_target=False)
    with pytest.raises(MlselError, match=r'no class "yes"(?!.*categorical)'):
        make_dataset(inputs, "classification", "yes", drop_missing_target=False)


LINE = pd.DataFrame({"a": np.random.default_rng(0).normal(size=100)})
TWICE = LINE.set_axis(np.arange(100) // 2)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (LINE.sort_values("a"), LINE["a"]),
        (TWICE.sort_values("a"), TWICE["a"]),
        (LINE.drop(0), LINE["a"].drop(99)),
    ],
)
def test_an_index_that_pairs_other_rows_is_refused(X, y):
    with pytest.raises(MlselError, match=r"y\.loc\[X\.index\].*y\.to_numpy\(\)"):
        make_dataset(Inputs(X, y), None, None, False)
    with pytest.raises(MlselError, match=r"groups\.loc\[X\.index\]"):
        make_dataset(Inputs(X, y.to_numpy(), groups=y), None, None, False)


@pytest.mark.parametrize(
    "index", [pd.date_range("2024-01-01", periods=100), pd.MultiIndex.from_product([range(10)] * 2)]
)
def test_indexes_with_nothing_in_common_pair_rows_by_position(index):
    data = make_dataset(Inputs(LINE.set_axis(index), LINE["a"]), None, None, False)
    assert data.y.tolist() == LINE["a"].tolist()


@pytest.mark.parametrize(
    ("labels", "named", "positive", "is_assumed"),
    [
        ([0, 1], None, 1, False),
        ([-1.0, 1.0], None, 1, False),
        ([False, True], None, True, False),
        (["YES", "no"], None, "YES", False),
        (["True", "other"], None, "True", False),
        (["fraud", "ok"], "fraud", "fraud", False),
        (["fraud", "ok"], None, "ok", True),
        ([1, 2], None, 1, True),
        (["a", "b", "yes"], None, None, False),
    ],
)
def test_the_positive_class_is_named_evident_or_assumed(labels, named, positive, is_assumed):
    data = make_dataset(Inputs(np.zeros((len(labels), 1)), labels), "classification", named, False)
    assert (data.positive, data.positive_is_assumed) == (positive, is_assumed)


def test_a_resumed_study_keeps_its_positive_class():
    X, y = np.arange(40.0)[:, None], ["YES", "no"] * 20
    begun = describe(study_of(X, y, positive="no"))
    assert study_of(X, y).plan.data.positive == "YES"
    assert study_of(X, y, begun=begun).plan.data.positive == "no"


def test_a_fit_parameter_must_have_the_index_of_the_features():
    X = pd.DataFrame({"a": np.random.default_rng(0).normal(size=40)})
    candidates = {"r": Candidate(Ridge(), fit_params={"sample_weight": X["a"].abs()})}
    assert study_of(X, X["a"], candidates=candidates).plan.recipes["r"].fit_params
    with pytest.raises(MlselError, match=r"r\.fit_params: X and sample_weight have different indexes"):
        study_of(X[::-1], X["a"][::-1], candidates=candidates)
