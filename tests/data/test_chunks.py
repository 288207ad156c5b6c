"""A file read in chunks gives the values, the types and the refusals of the whole file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from mlsel_plugin import MlselError
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.files.tables import read_chunks, read_table

OPTIONS = ReadOptions(missing=[-999])
# In each column, the last cells change how the first two must be read.
COLUMNS = {
    "whole": ["1", "2", "3", "4", "5"],
    "fraction": ["1", "2", "3", "4", "5.5"],
    "gap": ["1", "2", "", "NA", "5"],
    "marked gap": ["1", "2", "3", "4", "-999.0"],
    "flag": ["true", "false", "", "", "true"],
    "label": ["01", "NA", "a", "b", "c"],
    "day": ["01/02/2024", "03/02/2024", "", "", "13/02/2024"],
    "grouped": ['"1,400"', "2", "3", "4", '"1,200.5"'],
    "": ["", "", "", "", "late"],
    "two readings": ["01/02/2024"] * 5,
    "dirty": ["1", "2", "3", "4", "5 kg"],
}


def outcome(tables, name):
    try:
        parts = [table.column(name) for table in tables]
    except MlselError as refusal:
        return str(refusal)
    return {part.dtype.name for part in parts}, [repr(value) for part in parts for value in part]


def assert_as_whole(path):
    whole, chunks = read_table(path, OPTIONS), list(read_chunks(path, OPTIONS, 2))
    assert [len(chunk.cells) for chunk in chunks] == [2, 2, 1]
    assert [row for chunk in chunks for row in chunk.cells.index] == list(whole.cells.index)
    assert all(chunk.names == whole.names for chunk in chunks)
    for name in whole.names:
        assert outcome(chunks, name) == outcome([whole], name), name
    return whole, chunks


def test_text():
    lines = [",".join(row) for row in (COLUMNS, *zip(*COLUMNS.values(), strict=True))]
    Path("t.csv").write_text("\n\n".join(lines))
    _, chunks = assert_as_whole(Path("t.csv"))
    assert chunks[0].column("day")[0] == pd.Timestamp("2024-02-01")
    assert chunks[0].column("label").tolist() == ["01", "NA"]
    assert 'row 11: "5 kg"' in outcome(chunks, "dirty")


def test_a_late_decimal_comma():
    Path("t.csv").write_text("a;b\n1,250;1\n2;2\n3;3\n4;4\n5;5,5\n")
    assert assert_as_whole(Path("t.csv"))[1][0].column("a").tolist() == [1.25, 2]


def test_parquet():
    columns = {
        "id": [2**60 + 1, 2, 3, 4, None],
        "flag": [True, False, None, None, True],
        "n": [1, 2, 3, 4, -999],
    }
    parquet.write_table(pa.table(columns), "t.parquet", row_group_size=4)
    whole, chunks = assert_as_whole(Path("t.parquet"))
    assert whole.verbatim("id")[0] == chunks[0].verbatim("id")[0] == 2**60 + 1
    assert whole.column("id").dtype == float and np.isnan(whole.column("n")[4])


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 20, 2), pd.Index(list("abcde"))], ids=["range", "text"])
def test_the_named_index_of_a_parquet_file_is_a_column(index):
    pd.DataFrame({"x": pd.Categorical(list("uuvvw"))}, index.rename("key")).to_parquet("t.parquet")
    assert assert_as_whole(Path("t.parquet"))[0].column("key").tolist() == list(index)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("a,b", "row 7 repeats"),
        ("Total,5", 'row 7 is a "Total"'),
        ("1", "row 7 has 1 cell"),
        ('1,"', "row 7 opens"),
    ],
)
def test_a_fault_at_the_end_is_refused_before_the_first_chunk(last, message):
    Path("t.csv").write_text("a,b\n" + "x,1\n" * 5 + last)
    with pytest.raises(MlselError, match=message):
        next(read_chunks(Path("t.csv"), OPTIONS, 2))
