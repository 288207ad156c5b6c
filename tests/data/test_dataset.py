"""The checked rows of a study keep their ids and the labels of their groups."""

import numpy as np
import pandas as pd
import pytest

from mlsel_plugin import MlselError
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
