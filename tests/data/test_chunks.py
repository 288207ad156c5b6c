"""A file read in chunks gives a model the values and the refusals of the whole file."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from mlsel_plugin import MlselError
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.data.files.tables import read_chunks, read_table
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.tracking.delivery.new_rows import features_of

OPTIONS = ReadOptions(missing=[-999])
FEBRUARY = list(pd.to_datetime(["2024-02-01", "2024-02-03", "2024-02-13"]))


def read_for(trained, path):
    """Return the column "a" for a model that was trained on these values, without its gaps."""
    inputs = InputDescription.learn(pd.DataFrame({"a": trained}))
    chunks, whole = list(read_chunks(Path(path), OPTIONS, 2)), read_table(Path(path), OPTIONS)
    assert max(len(chunk.cells) for chunk in chunks) <= 2
    assert [row for chunk in chunks for row in chunk.cells.index] == list(whole.cells.index)
    values = pd.concat([features_of(chunk, inputs)["a"] for chunk in chunks]).dropna().tolist()
    assert values == features_of(whole, inputs)["a"].dropna().tolist()
    return values


def write(cells):
    Path("t.csv").write_text("a,b\n" + "\n\n".join(f"{cell},x" for cell in cells))


@pytest.mark.parametrize(
    ("cells", "due"),
    [
        (["1", "2", "", "NA", "5.5", "-999.0"], [1, 2, 5.5]),
        (["true", "false", "", "", "true"], [True, False, True]),
        (["01", "NA", "a", "b"], ["01", "NA", "a", "b"]),
        (["01/02/2024", "03/02/2024", "", "", "13/02/2024"], FEBRUARY),
        (['"1,400"', "2", "3", "4", '"1,200.5"'], [1400.0, 2, 3, 4, 1200.5]),
    ],
)
def test_the_last_cells_tell_how_to_read_the_first(cells, due):
    write(cells)
    assert read_for(due, "t.csv") == due
    # With no model to give the type, the whole file gives it.
    parts = [chunk.column("a") for chunk in read_chunks(Path("t.csv"), OPTIONS, 2)]
    whole = read_table(Path("t.csv"), OPTIONS).column("a")
    assert {part.dtype for part in parts} == {whole.dtype}
    assert pd.concat(parts, ignore_index=True).equals(whole)


@pytest.mark.parametrize(
    ("trained", "cells", "message"),
    [([1], ["1", "2", "3", "5 kg"], 'row 8 holds "5 kg"'), (FEBRUARY, ["01/02/2024"] * 3, "month first")],
)
def test_a_cell_without_one_reading_is_refused(trained, cells, message):
    write(cells)
    with pytest.raises(MlselError, match=message):
        read_for(trained, "t.csv")


def test_a_late_decimal_comma():
    Path("t.csv").write_text("a;b\n1,250;1\n2;2\n3;3\n4;4\n5;5,5\n")
    assert read_for([0.5], "t.csv") == [1.25, 2, 3, 4, 5]


def test_rows_keep_their_numbers_in_a_file_of_many_blocks():
    lines = [f'{number},"{"x" * 500}\n."' if number % 7 else " " for number in range(2, 6000)]
    Path("t.csv").write_text("row,text\n" + "\n".join(lines))
    cells = pd.concat(chunk.cells for chunk in read_chunks(Path("t.csv"), OPTIONS, 1000))
    assert list(cells.index) == list(cells["row"].astype(int)) == [k for k in range(2, 6000) if k % 7]


def test_parquet():
    columns = {"id": [2**60 + 1, 2, 3, 4, None], "a": [1, 2, 3, 4, -999]}
    parquet.write_table(pa.table(columns), "t.parquet", row_group_size=4)
    assert read_for([1], "t.parquet") == [1, 2, 3, 4]
    whole, first = read_table(Path("t.parquet"), OPTIONS), next(read_chunks(Path("t.parquet"), OPTIONS, 2))
    assert whole.verbatim("id")[0] == first.verbatim("id")[0] == 2**60 + 1
    assert whole.column("id").dtype == float and whole.column("a").hasnans


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 20, 2), pd.Index(list("abcde"))], ids=["range", "text"])
def test_the_named_index_of_a_parquet_file_is_a_column(index):
    pd.DataFrame({"x": pd.Categorical(list("uuvvw"))}, index.rename("a")).to_parquet("t.parquet")
    assert read_for(index, "t.parquet") == list(index)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("a,b", "row 7 repeats"),
        ("Total,5", 'row 7 is a "Total"'),
        ("1", "row 7 has 1 cell"),
        ('1,"', "row 7 opens"),
        ('1,"' + "x,1\n" * 900_000, "row 7 opens"),
    ],
    ids=["header", "total", "short", "quote", "quote in a long file"],
)
def test_a_fault_at_the_end_is_refused_before_the_first_chunk(last, message):
    Path("t.csv").write_text("a,b\n" + "x,1\n" * 5 + last)
    with pytest.raises(MlselError, match=message):
        next(read_chunks(Path("t.csv"), OPTIONS, 2))
