"""A table as people save it gives the clean file's values, or a message that names the remedy."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import MultinomialNB

from mlsel_plugin import Candidate, Holdout, MlselError
from mlsel_plugin.config.call import study_of
from mlsel_plugin.config.schema import DataSection
from mlsel_plugin.config.sources import read_inputs
from mlsel_plugin.config.studyfile import Origin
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
}
MENDABLE = {
    "semicolons": (CLEAN.replace(",", ";"), 'read.sep to ";"', {"sep": ";"}),
    "tabs": (CLEAN.replace(",", "\t"), "read.sep", {"sep": "\\t"}),
    "decimal commas": (GERMAN, 'read.sep to ";"', {"sep": ";", "decimal": ","}),
    "title": ("Sales in 2024\n\n" + CLEAN, "read.skip to 2", {"skip": 2}),
    "padded title": ("Sales in 2024,,,\n" + CLEAN, "read.skip to 1", {"skip": 1}),
    "windows text": (CLEAN.encode("cp1252"), "read.encoding", {"encoding": "cp1252"}),
    "unicode text": (CLEAN.encode("utf-16"), "read.encoding", {"encoding": "utf-16"}),
    "own gap word": (
        CLEAN.replace("\n,", "\nn.a.,"),
        '"size", row 3: "n.a.".*read.missing',
        {"missing": ["n.a."]},
    ),
    "thousands": (CLEAN.replace("1200.25", '"1,200.25"'), "read.thousands", {"thousands": ","}),
    "day first": (re.sub(r"2024-(..)-(..)", r"\2/\1/2024", CLEAN), "read.dates", {"dates": "%d/%m/%Y"}),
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


def test_decimal_commas_are_never_categories():
    with pytest.raises(MlselError, match=r'read\.decimal to ","'):
        read(GERMAN, sep=";")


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
    with pytest.raises(MlselError, match=r"read\.skip to 2"):
        read(None, "t.xlsx", sheet="titled")
    assert_clean(read(None, "t.xlsx", sheet="titled", skip=2))
    with pytest.raises(MlselError, match="cannot be read as"):
        read(CLEAN, "text.xlsx")


def test_a_row_number_in_a_file_sorted_by_class_is_named():
    table = pd.DataFrame({"Unnamed: 0": range(60), "x": np.random.default_rng(0).normal(size=60)})
    (finding,) = study_of(table, np.repeat(["a", "b"], 30)).findings
    assert finding.code == "id_feature" and '"Unnamed: 0"' in finding.message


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
    plan = study_of(sparse.random(50, 9, 0.3, rng=0), np.arange(50.0)).plan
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
    with pytest.raises(MlselError, match="no certain order"):
        study_of(inputs.X, inputs.y, time=inputs.X["week"])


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
