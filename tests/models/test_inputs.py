"""What the description of a model's input accepts, and what it refuses to guess."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.parsing import TextFormat

GERMAN = TextFormat(",", ".", (-999, "k.A."), "%d.%m.%Y")
TOKYO = pd.Series(["2024-01-31 09:00"], dtype="datetime64[s, Asia/Tokyo]")


def conformed(trained, given, text_format=None, **more):
    inputs = InputDescription.learn(pd.DataFrame({"c": trained}), **more)
    return replace(inputs, text_format=text_format or TextFormat()).conform(pd.DataFrame({"c": given}))["c"]


@pytest.mark.parametrize(
    ("trained", "given", "due"),
    [
        ([1, 2], [1.5, None], [1.5, np.nan]),
        ([1.0], ["1.234,5", "k.A.", "-999,0"], [1234.5, np.nan, np.nan]),
        ([1.0], ["1.5", "1.234"], [1.5, 1.234]),
        ([1.0], [-999.0, 2.0], [np.nan, 2]),
        ([True], ["TRUE", ""], [1, np.nan]),
        (np.int8([1]), [300], [300]),
        (pd.to_datetime(["2024-01-01"]), ["03.04.2024", "2024-04-03"], pd.to_datetime(["2024-04-03"] * 2)),
        (TOKYO, ["2024-01-31T00:00Z"], TOKYO),
        (pd.to_timedelta([1], "D"), ["P1DT2H30M", "P-1DT19H0M0S"], pd.to_timedelta([26.5, -5], "h")),
        (["007", "x"], [7.0, 8.0], ["007", "8"]),
        (["1.1", "x"], ["1.10"], ["1.10"]),
        (pd.Categorical([20, 10]), ["30", "10"], [30, 10]),
        (pd.period_range("2024-01", periods=1, freq="M"), ["2025-03"], [pd.Period("2025-03")]),
    ],
)
def test_new_values_keep_their_meaning(trained, given, due):
    found = conformed(trained, given, GERMAN)
    assert list(found.isna()) == list(pd.isna(due))
    assert list(found.dropna()) == list(pd.Series(due).dropna())


@pytest.mark.parametrize(
    ("trained", "given", "remedy"),
    [
        ([1.0], ["big"], "Write it as 1234,5"),
        ([1.0], ["1.234"], "may group digits"),
        ([1.0], pd.to_timedelta([1], "D"), "Give a number"),
        (pd.to_timedelta([1], "D"), [86400], "with its unit"),
        (pd.to_timedelta([1], "D"), ["86400"], "with its unit"),
        (pd.to_datetime(["2024-01-01"]), [1706659200000], "Write it as 2024-01-31"),
        (pd.to_datetime(["2024-01-01"]), ["01/02/2024"], "Write it as 2024-01-31"),
        (TOKYO, ["2024-01-31 09:00"], "Give its zone"),
        (["2", "02"], [2], "Give it as text"),
        (pd.cut([1, 5], [0, 2, 6]), [1.5], "Interval"),
        (["a"], [["a", "b"]], "Give one label"),
        ([[1, 2]], ["[1, 2]"], "JSON or Parquet"),
    ],
)
def test_what_could_be_misread_is_refused_by_its_column(trained, given, remedy):
    with pytest.raises(ValueError, match=f'The column "c" .*{remedy}'):
        conformed(trained, given, GERMAN)


def test_a_label_that_was_not_stored_is_not_guessed():
    assert list(conformed(["007", "008", "008"], [8], keeps_rare=False)) == ["008"]
    with pytest.raises(ValueError, match='The column "c"'):
        conformed(["007", "008", "008"], [7], keeps_rare=False)


def test_labels_that_a_file_would_merge_are_refused():
    assert list(conformed([" a", "b"], ["a"], TextFormat(is_certain=True))) == [" a"]
    with pytest.raises(ValueError, match='The column "c"'):
        conformed([" a", "a"], ["a"], TextFormat(is_certain=True))


def test_columns_are_found_by_name_and_the_index_is_kept():
    inputs = InputDescription.learn(pd.DataFrame({"a": [1], "b": ["x"]}))
    new = pd.DataFrame({"b": ["x", "y"], "more": 0, "a": [1, 2]}, [5, 5])
    pd.testing.assert_frame_equal(inputs.conform(new), new[["a", "b"]])
    with pytest.raises(ValueError, match='needs: "a"'):
        inputs.conform(new[["b"]])
    with pytest.raises(ValueError, match='Two columns are named "a"'):
        inputs.conform(new[["a", "b", "a"]])
