"""mlsel predict: which model, which columns come back, and what a failure leaves."""

import io
import json
import warnings
from functools import partial
from pathlib import Path

import mlflow
import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import mlsel_plugin as mlsel
from mlsel_plugin.cli import predicting
from mlsel_plugin.tracking.models import StoredModel
from tests.commands import call, call_json
from tests.delivery.frames import post
from tests.evaluation.models import QUICK

STUDY = """
data: {path: old.csv, target: y, id: key, time: false, read: {decimal: ",", missing: [-999]}}
protocol: {kind: holdout}
n_jobs: 1
report: false
register: prices
candidates: {ridge: {model: sklearn.linear_model.Ridge}}
"""
TABLE = pd.DataFrame({
    "key": [f"{k:05}" for k in range(36)],
    "size": np.where(np.arange(36) == 3, np.nan, np.arange(36) / 4),
    "region": np.resize(["EU", "NA", "AS"], 36),
    "day": pd.date_range("2024-01-01", periods=36),
    "y": np.resize([1.5, 7, 3], 36) + np.arange(36) / 8,
})  # fmt: skip


def write(table, path):
    table.to_csv(path, sep=";", decimal=",", na_rep="-999", date_format="%d/%m/%Y", index=False)


def read(text):
    return pd.read_csv(io.StringIO(text), dtype={"key": str, "y": str}, keep_default_na=False)


def test_a_registered_model_predicts_a_file_in_chunks(client, monkeypatch):
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 5)
    write(TABLE, "old.csv")
    Path("study.yaml").write_text(STUDY)
    result = mlsel.load(call_json("run", "study.yaml")["run_id"])
    client.set_registered_model_alias("prices", "champion", "1")
    # In these rows the day could be the month: only training tells.
    write(new := TABLE.head(12), "new.csv")
    due = result.model.predict(new)

    for name in (
        result.run_id[:8],
        result.model_uri,
        "models:/prices/1",
        "models:/prices/latest",
        "models:/prices@champion",
    ):
        assert StoredModel.find(name, None).study.place.study == result.run_id
    found = read(
        call("predict", "models:/prices@champion", "new.csv", "--keep", "Y", "--keep", "region").stdout
    )
    assert list(found) == ["key", "y", "region", "prediction"]
    assert found[["key", "region"]].equals(new[["key", "region"]]) and found["y"][0] == "1,5"
    assert list(found["prediction"]) == pytest.approx(due)
    records = call_json("predict", result.model_uri, "new.csv")
    assert [row["key"] for row in records] == list(new["key"])
    served = post(mlflow.pyfunc.load_model(result.model_uri), Path("new.csv").read_text(), "text/csv")
    assert served == pytest.approx(due)

    long_ids = pd.array([2**60 + 1, None, *range(10)], dtype="Int64")
    new.assign(key=long_ids).to_parquet("new.parquet")
    assert list(read(call("predict", result.run_id, "new.parquet").stdout)["key"][:2]) == [str(2**60 + 1), ""]
    write(new.drop(columns="key"), "anonymous.csv")
    assert 'no id column "key"' in call("predict", result.run_id, "anonymous.csv").stderr

    new.assign(day=[*["2024-01-01"] * 11, "soon"]).to_parquet("late.parquet")
    Path("out").mkdir()
    Path("out/kept.csv").write_text("earlier")
    for more in ([], ["-o", "out/kept.csv"], ["-o", "out/new.csv"]):
        failed = call("predict", result.run_id, "late.parquet", *more, status=2)
        assert '"day" held dates' in failed.stderr and not failed.stdout
    assert {file.name: file.read_text() for file in Path("out").iterdir()} == {"kept.csv": "earlier"}

    refusals = {
        'Did you mean "region"': [result.run_id, "new.csv", "--keep", "regio"],
        "models:/prices@nobody": ["models:/prices@nobody", "new.csv"],
        "names no model": ["models:/prices", "new.csv"],
    }
    for message, arguments in refusals.items():
        assert message in call("predict", *arguments, status=2).stderr

    call("delete", result.run_id, "--yes")
    call("predict", "models:/prices/1", "new.csv", "--json", "-o", "out/new.json")
    assert json.loads(Path("out/new.json").read_text()) == records


def test_no_row_is_lost_or_changed_unnoticed(client):
    X = pd.DataFrame({"town": np.resize(["Oslo", "Rome", None], 36)})
    ridge = mlsel.Candidate(Ridge(), preprocess="auto")
    result = mlsel.run(X, TABLE["y"], candidates={"m": ridge}, **QUICK)

    X[:5].to_csv("one.csv", index=False)
    found = call("predict", result.run_id, "one.csv")
    assert list(read(found.stdout)["prediction"]) == pytest.approx(result.model.predict(X[:5]))
    assert "empty row" not in found.stderr

    Path("two.csv").write_text("town;change\nLima;-0,5\n;\nLima;-1e-5\n;\n")
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        said = call("predict", result.run_id, "two.csv").stderr
        kept = call("predict", result.run_id, "two.csv", "--keep", "change")
    assert "1 empty row got no prediction" in said and 'In 2 of 2 rows, "town" holds' in said
    assert ".py" not in said and "empty row" not in kept.stderr
    assert list(read(kept.stdout)["change"]) == ["-0,5", "-1e-5"]


@pytest.fixture
def towns(client, monkeypatch):
    """A study in which the town alone gives the target."""
    monkeypatch.setattr(predicting, "CHUNK_ROWS", 2)
    X = pd.DataFrame({"town": np.resize(["Oslo", "Rome"], 36), "size": TABLE["size"], "age": range(36)})
    ridge = mlsel.Candidate(Ridge(), preprocess="auto")
    return mlsel.run(X, np.resize([99.0, 1], 36), candidates={"m": ridge}, task="regression", **QUICK)


def test_what_training_never_saw_is_counted(towns):
    Path("new.csv").write_text("town,size,age\nLima,,1\nRome,,\noslo,,3\noslo,,4\nOslo,,5\n")
    assert call("predict", towns.run_id, "new.csv").stderr.splitlines() == [
        'Warning: In 3 of 5 rows, "town" holds what training never saw, as "oslo". Did you mean "Oslo"?',
        'Warning: In all 5 rows, "size" is empty.',
        'Warning: In 1 of 5 rows, "age" is empty, as it never was in training.',
    ]
    Path("new.csv").write_text("town,size,age\nOslo,,1\nRome,2,2\n")
    assert not call("predict", towns.run_id, "new.csv").stderr


def test_the_name_of_the_output_gives_its_format(towns):
    new = pd.DataFrame({"town": "Oslo", "size": 1.0, "age": [1, 2, 3], "note": [None, None, "a\t,b"]})
    new.astype({"note": object}).to_parquet("new.parquet")
    readers = {
        "out.tsv": partial(pd.read_csv, sep="\t"),
        "out.json": pd.read_json,
        "out.jsonl": partial(pd.read_json, lines=True),
        "out.parquet": pd.read_parquet,
        "out.xlsx": pd.read_excel,
    }
    for name, reader in readers.items():
        call("predict", towns.run_id, "new.parquet", "--keep", "note", "-o", name)
        found = reader(name)
        assert list(found["note"].fillna("")) == ["", "", "a\t,b"], name
        assert list(found["prediction"]) == pytest.approx(towns.model.predict(new)), name
    assert ".parquet" in call("predict", towns.run_id, "new.parquet", "-o", "out.xls", status=2).stderr

    new.assign(note="=1+1").to_parquet("new.parquet")
    call("predict", towns.run_id, "new.parquet", "--keep", "note", "-o", "out.xlsx")
    cell = openpyxl.load_workbook("out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_model_of_another_tool_predicts_a_file(client):
    X, y = TABLE[["size", "y"]].dropna(), np.resize(["no", "yes"], 35)
    model = LogisticRegression().fit(X, y)
    signature = mlflow.models.infer_signature(X)
    mlflow.sklearn.save_model(
        model, "other", signature=signature, pip_requirements=[], serialization_format="cloudpickle"
    )
    X.to_csv("new.csv", index=False)
    found = read(call("predict", "other", "new.csv", "--proba").stdout)
    assert list(found["prediction"]) == list(model.predict(X))
    assert list(found["proba_yes"]) == pytest.approx(model.predict_proba(X)[:, 1])


@pytest.mark.parametrize("mark", ".,")
def test_what_the_study_found_holds_for_new_rows(client, mark):
    table = pd.DataFrame({
        "day": pd.date_range("2024-01-01", periods=36, freq="5D").strftime("%d%m%Y"),
        "month": pd.date_range("2020-01-01", periods=36, freq="MS").strftime("%b-%Y"),
        "code": np.resize(["1.1", "1.10", "2"] if mark == "." else ["01", "1", "2"], 36),
        "x": np.resize([0.5, 2.25, 7, 4], 36),
    })  # fmt: skip
    table["y"] = np.resize([0, 9, 4], 36) + table["x"] + np.arange(36)
    table.to_csv("old.csv", sep=";", decimal=mark, index=False)
    Path("study.yaml").write_text(
        "data: {path: old.csv, target: y, time: day, categorical: [code]}\n"
        + STUDY.split("\n", 2)[2].replace("Ridge}", "LinearRegression}")
    )
    result = mlsel.load(call_json("run", "study.yaml")["run_id"])
    # Alone, this file would leave open both the decimal mark and the order of day and month.
    days = ["01082024", "02072024"]
    new = pd.DataFrame({"day": days, "month": "Jan-2024", "code": "2", "x": f"5{mark}620"})
    new.assign(y=[f"57{mark}620", f"58{mark}620"]).to_csv("new.csv", sep=";", index=False)
    due = result.model.predict(new.assign(x=5.62, month=pd.Timestamp("2024-01-01")))
    assert due == pytest.approx(57.62, abs=0.1)
    assert [row["prediction"] for row in call_json("predict", result.run_id, "new.csv")] == pytest.approx(due)
    served = post(mlflow.pyfunc.load_model(result.model_uri), Path("new.csv").read_text(), "text/csv")
    assert served == pytest.approx(due)
    (rows,) = StoredModel.find(result.run_id, None).read("new.csv")
    assert list(rows.table.times("day").dt.month) == [8, 7] and rows.table.column("y")[0] == 57.62
