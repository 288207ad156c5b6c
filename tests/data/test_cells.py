"""Codes, spellings, dates, times and workbook cells keep their meaning, or get a question."""

from datetime import time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mlsel_plugin import MlselError
from mlsel_plugin.config.files.schema import DataSection
from mlsel_plugin.config.files.sources import read_inputs
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.models.preprocessing import Preprocessor

MONTHS = pd.date_range("2014-07-01", periods=30, freq="MS")
DAYS = pd.date_range("2015-09-20", periods=30, freq="5D")


def read(cells, name="t.csv", target="y", **data):
    """Return the inputs of a file whose column "a" holds these cells."""
    table = pd.DataFrame({"a": cells, "x": range(len(cells)), "y": range(len(cells))})
    save = {".csv": table.to_csv, ".parquet": table.to_parquet, ".xlsx": table.to_excel}[Path(name).suffix]
    save(name, index=False)
    return read_inputs(DataSection(path=name, target=target, **data), Path())


@pytest.mark.parametrize(
    "codes",
    [
        ["01", "1", "001", "2"],
        ["1.1", "1.10", "2.1", "2.10"],
        [f"{chapter}.{section}" for chapter in (1, 2) for section in range(22)],
        ["250.1", "250.10", "250.01"],
        ["1E3", "1000", "7"],
        ["12345678901234567890", "12345678901234567891"],
    ],
)
def test_codes_are_never_merged(codes):
    cells = codes * 3
    for target in ("a", "y"):
        with pytest.raises(MlselError, match="one number or two codes"):
            read(cells, target=target)
    assert list(read(cells, categorical=["a"]).X["a"]) == cells
    assert list(read(cells, target="a", categorical=["a"]).y) == cells
    for drop in ([], ["a"]):
        assert list(read(cells, subgroups=["a"], drop=drop).side["a"]) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "1.50", *(f"{value:.2f}" for value in np.random.default_rng(0).uniform(1, 9, 40))],
        [f"{value / 10:.{decimals}f}" for value in range(10, 60) for decimals in (1, 2)],
        ["1", "1.0", "+1", "2", "2.00", "0", "-0.0"] * 3,
        ["01", "02", "10"] * 3,
    ],
)
def test_measurements_are_numbers_however_they_are_written(cells):
    assert list(read(cells).X["a"]) == list(map(float, cells))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_labels_that_differ_only_in_case_get_a_question(name):
    cells = ["yes", "yes", "Yes", "no", "no", "No"] * 10
    for target in ("a", "y"):
        inputs = read(cells, name, target)
        with pytest.raises(MlselError, match='"a" holds "yes" and "Yes"'):
            study_of(inputs.X, inputs.y)
    inputs = read(cells, name, categorical=["a"])
    assert list(study_of(inputs.X, inputs.y, time=False).plan.data.X["a"]) == cells


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *((DAYS, form) for form in ("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M", "%d%b%Y")),
        *((DAYS, form) for form in ("%d.%m.%Y %H.%M.%S", "%A, %B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT")),
        *((MONTHS, form) for form in ("%b-%Y", "%B %Y", "%Y-%m", "%m/%Y", "%Y-%b")),
        (pd.date_range("2015-12-07", periods=9, freq="7D"), "%G-W%V"),
    ],
)
def test_dates_in_any_format_with_one_reading(dates, form):
    assert list(read(dates.strftime(form)).X["a"]) == list(dates)


@pytest.mark.parametrize("cells", [["2015Q4", "2016Q1"], ["Q4 2015", "Q1 2016"], ["2015-Q4", "2016-Q1"]])
def test_a_quarter_is_its_first_day(cells):
    assert list(read(cells).X["a"]) == list(pd.to_datetime(["2015-10-01", "2016-01-01"]))


def test_a_year_of_two_digits_gets_a_question():
    with pytest.raises(MlselError, match=r"as 1 July 2014:.*read\.dates=%b-%y"):
        read(MONTHS.strftime("%b-%y"))
    assert list(read(MONTHS.strftime("%b-%y"), read={"dates": "%b-%y"}).X["a"]) == list(MONTHS)


def test_each_column_has_its_own_format():
    Path("t.csv").write_text("a,b,y\nDec-2015,31.01.2020,1\nJan-2016,01.02.2020,2\n")
    inputs = read_inputs(DataSection(path="t.csv", target="y", read={"dates": "%b-%Y"}), Path())
    assert inputs.X.iloc[1].tolist() == [pd.Timestamp("2016-01-01"), pd.Timestamp("2020-02-01")]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{hour:02}.00.00" for hour in range(24)],
        ["10.05.11", "11.10.12", "09.45.30"],
        ["18:00:00", "09:30:00"],
        ["1.2.3", "1.10.0", "2.0.1"],
        ["10.0.0.1", "192.168.0.12"],
        [f"20{year:02}-{year + 1:02}" for year in range(16)],
        ["4711-03", "4712-11"],
    ],
)
def test_what_only_looks_like_a_date_is_text(cells):
    assert list(read(cells).X["a"]) == cells


@pytest.mark.parametrize("last", ["9999-12-31", "9999-12-31 23:59:59.9999999"])
def test_the_last_date_of_a_database(last):
    X = read(["1970-01-02", last]).X[["a"]]
    days = Preprocessor("unscaled").fit_transform(X)[:, 0]
    assert list(days) == pytest.approx([1, 2_932_896], abs=1)


def test_times_that_spark_wrote_do_not_wrap_around():
    table = pd.DataFrame({"a": pd.Series(["2020-01-01", "9999-12-31"], dtype="datetime64[us]"), "y": [1, 2]})
    table.to_parquet("t.parquet", use_deprecated_int96_timestamps=True)
    assert list(read_inputs(DataSection(path="t.parquet", target="y"), Path()).X["a"]) == list(table["a"])


IN_ORDER = {
    "year.month": [f"{month.year}.{month.month}" for month in MONTHS],
    "year.week": [f"{year}.{week}" for year in (2015, 2016) for week in range(1, 53)],
    "year.last month": ["2015.3", "2015.6", "2015.9", "2015.12", "2016.3"],
    "year and week": [f"{year}{week}" for year in (2015, 2016) for week in range(1, 53)],
    "year and month": [int(f"{year}{month}") for year in (2010, 2011) for month in range(1, 13)],
    "quarter.year": [float(f"{quarter}.{year}") for year in range(1998, 2012) for quarter in range(1, 5)],
    "month.year": [float(f"{month}.{year}") for year in (2009, 2010) for month in range(1, 13)],
    "fractions": ["2015.0", "2015.25", "2015.5", "2015.75", "2016.0"],
    "steps": [str(step) for step in range(102_190, 102_400)],
    "day first, as numbers": list(DAYS.strftime("%d%m%Y").astype(int)),
    **{form: DAYS.strftime(form) for form in ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%d%m%Y%H%M", "%Y%m%dT%H%M%S")},
    **{form: MONTHS.strftime(form) for form in ("%Y%m", "%m%Y", "%m.%Y", "%Y.%m", "%b-%Y")},
}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("case", IN_ORDER)
def test_time_has_its_true_order(case, name):
    ranks = make_dataset(read(IN_ORDER[case], name, time="a"), None, None, False).time
    assert list(ranks) == list(range(len(ranks)))
    from_python = Inputs(ranks[:, None], ranks, time=list(IN_ORDER[case]))
    assert list(make_dataset(from_python, None, None, False).time) == list(ranks)


def test_time_in_two_possible_orders_gets_a_question():
    with pytest.raises(MlselError, match="without its zeros"):
        read([f"2015{month}{day}" for month in range(1, 13) for day in (1, 11, 21)], time="a")
    with pytest.raises(MlselError, match="whose zero is lost"):
        read(list(map(float, IN_ORDER["year.month"])), time="a")
    for form, dates in {"%d%m%Y": MONTHS, "%d%m%y": DAYS}.items():
        with pytest.raises(MlselError, match=f"read.dates={form}"):
            read(dates.strftime(form), time="a")
        assert list(read(dates.strftime(form), time="a", read={"dates": form}).time) == list(dates)


def test_durations():
    assert list(read(["26:30:00", "0:00:05"]).X["a"].dt.total_seconds()) == [95_400, 5]
    assert list(read(pd.to_timedelta([-1, 3], "h")).X["a"].dt.total_seconds()) == [-3600, 10_800]


def test_a_workbook_is_read_as_it_is_shown():
    book = openpyxl.Workbook()
    book.active.append(["key", "y"])
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("Laps")
    sheet.append(["Laps of 2024"])
    sheet.append(["key", "team", "total", "lap", "y"])
    for k, team in enumerate(["red", None, "blue"]):
        sheet.append([k, team, timedelta(hours=12 * k), time(0, k, 30), k])
        sheet.cell(sheet.max_row, 1).number_format = "000"
        sheet.cell(sheet.max_row, 4).number_format = "mm:ss"
    sheet.merge_cells("A1:E1")
    sheet.merge_cells("B3:B4")
    book.active = sheet
    book.save("t.xlsx")
    inputs = read_inputs(DataSection(path="t.xlsx", target="y", id="key"), Path())
    assert list(inputs.ids) == ["000", "001", "002"]
    assert list(inputs.X["team"]) == ["red", "red", "blue"]
    assert list(inputs.X["total"].dt.total_seconds()) == [0, 43_200, 86_400]
    assert list(inputs.X["lap"].dt.total_seconds()) == [30, 90, 150]
