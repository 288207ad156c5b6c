"""A table as people save it gives the clean file's values, or a message that names the remedy."""

import re
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import MultinomialNB

from mlsel_plugin import Candidate, Holdout, MlselError
from mlsel_plugin.config.files.schema import DataSection
from mlsel_plugin.config.files.sources import read_inputs
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import make_dataset
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.models.preprocessing import Preprocessor
from tests.support import codes, conclusions_of, evidence_of, messy_table

CLEAN = "size,town,day,y\n1.5,Köln,2024-01-31,1\n,None,2024-02-01,2\n1200.25,NA,2024-02-13,3\n"
DUE = pd.DataFrame({
    "size": [1.5, np.nan, 1200.25],
    "town": ["Köln", "None", "NA"],
    "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-13"]),
})  # fmt: skip
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(content, name="t.csv", **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_inputs(DataSection(path=name, target="y", read=options), Path())


def assert_clean(inputs):
    pd.testing.assert_frame_equal(inputs.X.rename(columns=str.lower), DUE, check_dtype=False)
    assert list(inputs.y) == [1, 2, 3]


HARMLESS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "padding": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace("size,town,day,y", "Size,TOWN,Day, Y"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "gap words among numbers": CLEAN.replace("\n,", "\nN/A,"),
    "space before a quote": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Excel's line for the separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "title": "Sales in 2024\n\n" + CLEAN,
    "title and semicolons": "Sales\n" + GERMAN,
    "padded title": "Sales in 2024,,,\n" + CLEAN,
    "more notes than rows": "# Sales\nby Ann, Bo\nExported:,2024-03-01,,\nin euros\nnot final\n" + CLEAN,
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": GERMAN.replace("1200,25", "1.200,25"),
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15"),
    "thousands spaces": GERMAN.replace("1200,25", "1\u202f200,25"),
    **{
        form: re.sub(r"2024-..-..", lambda day, form=form: pd.Timestamp(day[0]).strftime(form), CLEAN)
        for form in ("%Y/%m/%d", "%d %b %Y", "%d-%b-%Y", '"%B %d, %Y"', "%d.%m.%Y", "%m/%d/%Y %I:%M %p")
    },
}
MENDABLE = {
    "spaces": (CLEAN.replace(",", " "), 'read.sep to " "', {"sep": " "}),
    "decimal commas and tabs": (GERMAN.replace(";", "\t"), 'read.decimal to ","', {"decimal": ","}),
    "a note as wide as the header": ("Made by Ann, Bo, Cy, Di\n" + CLEAN, "read.skip to 1", {"skip": 1}),
    "windows text": (CLEAN.encode("cp1252"), "read.encoding", {"encoding": "cp1252"}),
    "unicode text": (CLEAN.encode("utf-16"), "read.encoding", {"encoding": "utf-16"}),
    "own gap word": (
        CLEAN.replace("\n,", "\nn.a.,"),
        '"size", row 3: "n.a.".*read.missing',
        {"missing": ["n.a."]},
    ),
    "short years": (re.sub(r"2024-(..)-(..)", r"\2/\1/24", CLEAN), "read.dates", {"dates": "%d/%m/%y"}),
    "two kinds of date": (CLEAN.replace("2024-01-31", "31/01/2024"), "read.dates", {"dates": "%d/%m/%Y"}),
}
BROKEN = {
    '"size", row 2: "12,5".*read.decimal': CLEAN.replace("1.5", '"12,5"'),
    '"size", row 2: "3 kg"': CLEAN.replace("1.5", "3 kg"),
    "row 2 has 5 cells": CLEAN.replace("Köln", "Köln, Rhein"),
    "row 5 repeats the header": CLEAN * 2,
    '2 columns are named "size"': CLEAN.replace("town", "size"),
    'is a "Total" row': CLEAN + "1201.75,Total,,6\n",
    "no rows under a header": "size,y\n",
    'no column "y". Did you mean "yy"': CLEAN.replace(",y\n", ",yy\n"),
    '"#DIV/0!" is not a number. Correct': CLEAN.replace("1.5", "#DIV/0!"),
    '"1,234" is not a number': 'a,y\n1 400,1\n"1,234",2\n',
    "row 3 opens a quote": CLEAN.replace("None", '"None'),
    "row 3 repeats the header. The header may be missing": "1,a\n2,b\n1,a\n",
    '2 columns are named "1". The header may be missing': "1,1,a\n2,3,b\n",
    'no column "y".*The header may be missing': "5.1,3.5,setosa\n4.9,3.0,setosa\n",
    "holds numbers, not names. The header may be missing": "5.1,3.5\n4.9,3.0\n",
    '"PC 17599" is not a number. If the column holds labels': "a,y\n113803,1\nLINE,2\nPC 17599,3\n3,4\n",
    'row 2: "01/02/2024" may have the day or the month first': "a,y\n01/02/2024,1\n03/03/2024,2\n",
    'row 4: "02/13/2024" cannot be read as a date': "a,y\n01/02/2024,1\n13/02/2024,2\n02/13/2024,3\n",
    'row 3: "1.400" may have a decimal mark or grouped digits': "a;y\n3;1\n1.400;2\n",
    'row 3: "1.400" is not a number.*read.thousands': "a;y\n3;1,5\n1.400;2\n",
    'row 3: "1,400" is not a number.*read.thousands': 'a,y\n3,1\n"1,400",2\n',
    'row 2: "1,5" is not a number': "a;y\n1,5;1\n2.5;2\n",
}


@pytest.mark.parametrize("case", HARMLESS)
def test_harmless_variants(case):
    assert_clean(read(HARMLESS[case]))


@pytest.mark.parametrize("case", MENDABLE)
def test_variants_that_a_setting_mends(case):
    content, message, options = MENDABLE[case]
    with pytest.raises(MlselError, match=message):
        read(content)
    assert_clean(read(content, **options))


@pytest.mark.parametrize("message", BROKEN)
def test_broken_files(message):
    with pytest.raises(MlselError, match=message):
        read(BROKEN[message])


def test_a_setting_is_never_overruled():
    with pytest.raises(MlselError, match=r'read\.decimal to ","'):
        read(GERMAN, decimal=".")
    with pytest.raises(MlselError, match=r'read\.sep to ";"'):
        read(GERMAN, sep=",")
    assert list(read("a;y\n3;1\n1.400;2\n", decimal=",", thousands=".").X["a"]) == [3, 1400]
    assert list(read("a;y\n3;1\n1.400;2\n", sep=";").X["a"]) == [3, 1.4]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("\u22123.5", -3.5), ("1\u00a0400", 1400), ("1'400.5", 1400.5), ('"1,234,567"', 1234567)],
)
def test_a_number_with_one_reading_is_read(cell, value):
    assert list(read(f"a,y\n3,1\n{cell},2\n").X["a"]) == [3, value]


def test_the_stored_settings_read_the_file_again():
    assert_clean(read(GERMAN, **ReadOptions().model_dump()))


@pytest.mark.parametrize(
    ("cells", "dates", "date_format"),
    [
        (["2024/01/02", "2024/03/04"], ["2024-01-02", "2024-03-04"], "%Y/%m/%d"),
        (["1/2/2024", "1/13/2024"], ["2024-01-02", "2024-01-13"], "%m/%d/%Y"),
        (["01.01.2023", "01.01.2024"], ["2023-01-01", "2024-01-01"], "%d.%m.%Y"),
        (["5 May 2024", "6 JUN 2024"], ["2024-05-05", "2024-06-06"], "%d %b %Y"),
        (
            ["1/31/2024 1:05 PM", "2/1/2024 12:05 AM"],
            ["2024-01-31 13:05", "2024-02-01 00:05"],
            "%m/%d/%Y %I:%M %p",
        ),
    ],
)
def test_the_only_date_format_that_fits_is_used_and_kept(cells, dates, date_format):
    inputs = read("a,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert list(inputs.X["a"]) == list(pd.to_datetime(dates))
    assert inputs.file_format.dates == {"a": date_format}


@pytest.mark.parametrize("name", ["heart.data", "export"])
def test_a_file_of_any_name_is_read_as_csv(name):
    assert_clean(read(CLEAN, name))


def test_ids_are_read_as_they_are_written():
    Path("t.csv").write_text("key,x,y\n007,1,1\nNA,2,2\n-999,3,3\n1.10,4,4\n")
    section = DataSection(path="t.csv", target="y", id="Key", read={"missing": [-999]})
    inputs = read_inputs(section, Path())
    assert (list(inputs.X), inputs.ids.name, list(inputs.ids)) == (
        ["x"],
        "key",
        ["007", "NA", "-999", "1.10"],
    )
    with pytest.raises(MlselError, match='"key" is the id'):
        read_inputs(section.model_copy(update={"features": ["key", "x"]}), Path())


def test_groups_named_by_dates_keep_the_order_of_their_text():
    Path("t.csv").write_text("day,x,y\n31.01.2024,1,1\n01.02.2024,2,2\n")
    inputs = read_inputs(DataSection(path="t.csv", target="y", groups="day"), Path())
    assert list(make_dataset(inputs, None, None, False).groups) == [1, 0]


def test_a_cover_sheet_is_named_with_the_other_sheets():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Exported from the shop": ["on Monday"]}).to_excel(
            book, sheet_name="Cover", index=False
        )
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        DUE.assign(y=[1, 2, 3]).to_excel(book, sheet_name="2024", index=False)
    for sheet in (0, "Empty", "Sales"):
        with pytest.raises(MlselError, match=r"read\.sheet.*2024"):
            read(None, "t.xlsx", sheet=sheet)
    assert_clean(read(None, "t.xlsx", sheet=2024))


def test_other_formats():
    table = DUE.assign(y=[1, 2, 3])
    table.to_parquet("t.parquet")
    table.to_csv("t.tsv", sep="\t", index=False)
    with pd.ExcelWriter("t.xlsx") as book:
        table.to_excel(book, sheet_name="first", index=False)
        table.to_excel(book, sheet_name="titled", index=False, startrow=2)
        book.sheets["titled"]["A1"] = "Sales"
    for name in ("t.parquet", "t.tsv", "t.xlsx"):
        assert_clean(read(None, name))
    assert_clean(read(None, "t.xlsx", sheet="titled"))
    assert_clean(read(None, "t.xlsx", sheet="titled", skip=2))
    with pytest.raises(MlselError, match="cannot be read as"):
        read(CLEAN, "text.xlsx")


def test_a_row_number_in_a_file_sorted_by_class_is_named():
    table = pd.DataFrame({"Unnamed: 0": range(60), "x": np.random.default_rng(0).normal(size=60)})
    with pytest.raises(MlselError, match='id="Unnamed: 0"'):
        study_of(table, np.repeat(["a", "b"], 30))


@pytest.mark.parametrize("model", [Ridge(), ExtraTreesRegressor(20), "ridge_polynomial"], ids=str)
def test_automatic_preprocessing_takes_raw_rows(model):
    table, y = messy_table()
    candidates = {
        "m": Candidate(model, {"degree": [1]} if isinstance(model, str) else None, preprocess="auto")
    }
    found = conclusions_of(table, y, candidates=candidates)
    assert found.baseline.skill > 0.5 and "failed_fits" not in codes(found)
    delivered = evidence_of(study_of(table, y, candidates=candidates, protocol=Holdout(), n_jobs=1)).model
    strange = table.head(2).assign(town=["unseen", None], size=np.nan, day=pd.NaT, note=["new words", None])
    assert np.isfinite(delivered.predict(strange[strange.columns[::-1]])).all()


def test_preprocessing_suits_the_model_and_the_data():
    table, y = messy_table()
    bayes = {"m": Candidate(MultinomialNB(), preprocess="auto")}
    assert conclusions_of(table, y > np.median(y), candidates=bayes, metric="accuracy").estimate.value > 0.7
    plan = study_of(sparse.random(50, 9, 0.3, random_state=0), np.arange(50.0)).plan
    assert list(plan.recipes) == ["linear", "forest"]


@pytest.mark.parametrize("gap", [-999, "-999"])
def test_a_number_that_marks_a_gap_does_so_in_any_spelling(gap):
    assert_clean(read(CLEAN.replace("\n,", "\n-999.0,"), missing=[gap]))
    assert_clean(read(GERMAN.replace("\n;", "\n-999,00;"), missing=[gap], sep=";", decimal=","))


def test_a_gap_word_in_most_rows_does_not_make_numbers_categories():
    with pytest.raises(MlselError, match=r"read\.missing"):
        read("size,y\n" + "".join(f"{k / 7 if k % 3 == 0 else 'n.a.'},{k}\n" for k in range(60)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, np.arange(59) / 7), "n.a."], '"n.a." among its numbers'),
        ([*np.arange(59) / 7, "?"], "among its numbers"),
        (list(map(str, np.arange(60) / 7)), "numbers as text"),
        ([[k] for k in range(60)], "lists or dicts"),
    ],
)
def test_a_typed_column_that_would_be_misread_is_refused(cells, message):
    with pytest.raises(MlselError, match=f'"odd" holds .*{message}'):
        study_of(pd.DataFrame({"odd": cells}), np.arange(60.0))


def test_time_keeps_its_order_when_it_is_also_a_category():
    Path("t.csv").write_text("week,y\n" + "".join(f"{week},{week}\n" for week in range(1, 13)))
    section = DataSection(path="t.csv", target="y", time="week", categorical="week", features="week")
    inputs = read_inputs(section, Path())
    assert list(inputs.time) == list(range(1, 13)) and inputs.X["week"].dtype == "category"
    ranks = make_dataset(replace(inputs, time=inputs.X["week"]), None, None, False).time
    assert list(ranks) == list(range(12))
    with pytest.raises(MlselError, match="no certain order"):
        study_of(inputs.X, inputs.y, time=["early", "late"] * 6)


def test_a_code_is_known_again_after_it_was_taken_for_a_number():
    encode = Preprocessor().fit(pd.DataFrame({"zip": ["01234", "2", "02", "x"] * 2})).transform
    due = encode(pd.DataFrame({"zip": ["01234", "2", "02"]}))
    assert len(np.unique(due, axis=0)) == 3
    for cells in ([1234, 2], [1234.0, 2.0], ["1234.0", "2.0"]):
        assert (encode(pd.DataFrame({"zip": cells})) == due[:2]).all()
    with pytest.warns(UserWarning, match='No value of "zip"'):
        encode(pd.DataFrame({"zip": ["X"]}))


def test_a_model_names_the_column_that_it_cannot_read():
    with pytest.raises(ValueError, match='"day" must hold dates'):
        Preprocessor().fit(DUE).transform(DUE.assign(day="08/03/2023"))


@pytest.mark.parametrize(
    ("key", "value"), [("dates", "%d/%m/%Y"), ("decimal", ","), ("sep", "|"), ("sep", ";")]
)
def test_a_remedy_can_be_typed_on_the_command_line_as_it_is(key, value):
    assert getattr(Origin("t.csv", ".", "y", [f"data.read.{key}={value}"]).read().data.read, key) == value


@pytest.mark.parametrize(
    "content",
    [
        'a\ty\n"big\t1\nx\t2\n3"\t3\nz\t4\n',
        'a,y\n"big,1\nx,2\n"small,3\nz,4\n',
        'y|a\n1|"b\n\n2|c\n3|a "d\n4|z\n',
    ],
)
def test_stray_quotes_never_swallow_rows(content):
    with pytest.raises(MlselError, match="row 2 opens a quote"):
        read(content)


@pytest.mark.parametrize("sep", ",;\t")
def test_a_cell_may_hold_several_lines(sep):
    table = pd.DataFrame({"a": ["Hello, you\nbye", 'one; "two"\nthree', "x"], "y": [1, 2, 3]})
    assert list(read(table.to_csv(sep=sep, index=False), sep=sep).X["a"]) == list(table["a"])


def test_a_separator_that_fits_too_is_named():
    with pytest.raises(MlselError, match=r'If ";" separates the cells, set read\.sep'):
        read("size, kg;y\n1,5;1\n2,5;2\n")


def test_a_folder_and_a_renamed_workbook_are_called_that():
    Path("parts.parquet").mkdir()
    with pytest.raises(MlselError, match="It is a folder"):
        read(None, "parts.parquet")
    DUE.to_excel("t.xlsx")
    with pytest.raises(MlselError, match="It is a workbook"):
        read(Path("t.xlsx").read_bytes())


def test_a_formula_without_a_saved_value_is_no_gap():
    pd.DataFrame({"a": [1, 2, None], "b": [2, "=B3*2", 6], "y": [1, 2, 3]}).to_excel(
        "t.xlsx", index=False, startrow=1, startcol=1, engine="openpyxl"
    )
    with pytest.raises(MlselError, match='column "b": The formula in C4 has no saved value'):
        read(None, "t.xlsx")
    assert list(read_inputs(DataSection(path="t.xlsx", target="y", drop=["b"]), Path()).X) == ["a"]

    # As a spreadsheet saves a formula whose result is empty text.
    with ZipFile("t.xlsx") as source, ZipFile("saved.xlsx", "w") as saved:
        for name in source.namelist():
            saved.writestr(name, source.read(name).replace(b'<c r="C4">', b'<c r="C4" t="str">'))
    np.testing.assert_array_equal(read(None, "saved.xlsx").X["b"], [2, np.nan, 6])
