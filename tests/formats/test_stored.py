"""What a release has stored opens in every later one. Never write a folder of tests/stored again: add one.

These tests use public names only, so that they hold however the package is arranged.
"""

import json
import os
import pickle
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from mlflow.entities import Metric, Param
from sklearn.base import clone
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from tests.commands import ROOT, call, call_json
from tests.formats.examples import INTERRUPTED_CALLS, findings_of, more_of, python_data, readings_of
from tests.trees import tree_of

STORED = ROOT / "tests/stored"
FIRST = STORED / "format-1"
PICKLES = STORED / "format-2-pickles"
IS_THEIR_PYTHON = sys.version_info[:2] == (3, 11)
needs_their_python = pytest.mark.skipif(not IS_THEIR_PYTHON, reason="pickled code needs its own Python")


def having(part):
    folders = sorted(path.parent for path in STORED.glob(f"*/{part}"))
    assert folders
    return pytest.mark.parametrize("stored", folders, ids=lambda folder: folder.name)


@pytest.fixture(autouse=True)
def trials_experiment(client):
    client.create_experiment("Default (trials)")


def restore_runs(stored, client):
    """The runs as they were logged, under new ids."""
    ids = {}
    for run in map(json.loads, (stored / "runs.jsonl").read_text().splitlines()):
        run_id = ids[run["run_id"]] = client.create_run(run["experiment"], tags=run["tags"]).info.run_id
        metrics = [Metric(key, value, 0, step) for key, own in run["metrics"].items() for value, step in own]
        client.log_batch(run_id, metrics, [Param(*param) for param in run["params"].items()])
        for key in {"mlsel.study", "mlflow.parentRunId"} & set(run["tags"]):
            client.set_tag(run_id, key, ids[run["tags"][key]])
        client.set_terminated(run_id, run["status"])
    return next(iter(ids.values()))


def restore_study(stored, client):
    study = restore_runs(stored, client)
    client.log_artifacts(study, stored / "artifacts")
    if (stored / "model").exists():
        model_id = client.create_logged_model("0", "model", study).model_id
        client.log_model_artifacts(model_id, str(stored / "model"))
        client.finalize_logged_model(model_id, "READY")
        client.set_tag(study, "mlsel.model_uri", f"models:/{model_id}")
    return study


def restore_journal(stored, client, **changes):
    folder = Path(shutil.copytree(stored / "journal", Path(os.environ["MLSEL_HOME"], "token")))
    facts, tags = json.loads((folder / "facts.json").read_text()), {"mlsel.level": "study", "mlsel.key": "/"}
    if stored == FIRST:  # it was interrupted before its store had any run but the study's
        study = client.create_run("0", tags=tags | {"mlsel.format": 1}, run_name=facts["name"]).info.run_id
        client.set_tag(study, "mlsel.study", study)
    else:
        study = restore_runs(stored, client)
    facts["place"]["study"] = facts["place"]["tags"]["mlsel.study"] = study
    facts["uri"], facts["origin"] = (
        client.tracking_uri,
        facts["origin"] and facts["origin"] | {"cwd": str(stored)},
    )
    (folder / "facts.json").write_text(json.dumps(facts | changes))
    return study


def read_json(file):
    return json.loads(file.read_text())


def answer_in(stored):
    return read_json(stored / "answer.json")


def assert_holds(found, due, place=""):
    """Later releases may add keys and reword messages, and another processor may round in another way."""
    if isinstance(due, dict):
        for key in due.keys() - {"message"}:
            assert key in found, place
            assert_holds(found[key], due[key], f"{place}/{key}")
    elif isinstance(due, list):
        assert len(found) == len(due), place
        for position, each in enumerate(due):
            assert_holds(found[position], each, f"{place}/{position}")
    elif isinstance(due, float):
        assert found == pytest.approx(due, rel=1e-9), place
    else:
        assert found == due, place


def assert_reads_as_it_did(result, stored):
    assert_holds(result.to_dict(), answer_in(stored))
    if (stored / "readings.json").exists():
        due = read_json(stored / "readings.json")
        assert_holds(readings_of(result, due["by"]), due)
    for each in answer_in(stored).get("importance") or []:
        assert result.importance.set_index("feature")["value"][each["feature"]] == pytest.approx(
            each["value"]
        )
    assert result.optuna_study(result.selected.candidate).best_params == result.selected.params
    assert len(result.table()) >= len(result.candidates)
    assert "<svg" in result._repr_html_().replace("&lt;", "<")


class Interrupting(Ridge):
    def fit(self, X, y):
        if self.alpha == 2:
            raise KeyboardInterrupt
        return super().fit(X, y)


def test_the_present_formats_have_an_example(client):
    candidates = {"ridge": mlsel.Candidate(Interrupting(), {"alpha": [1, 2]})}
    with pytest.raises(KeyboardInterrupt):
        mlsel.run(*python_data(PICKLES, "ridge"), candidates=candidates, n_jobs=1, shortcuts=False)
    (study,) = client.search_runs(["0"], "tags.`mlsel.level` = 'study'")
    (facts,) = Path("journals").glob("*/facts.json")
    for pattern, present in (
        ("*/artifacts/mlsel/study.json", int(study.data.tags["mlsel.format"])),
        ("*/journal/facts.json", read_json(facts)["format"]),
    ):
        assert max(read_json(file)["format"] for file in STORED.glob(pattern)) == present


def test_nothing_stored_names_a_folder_of_the_machine_that_made_it():
    files = [file for file in STORED.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    assert [file for file in files if re.search(rb"/(tmp|home|root|work|usr|opt)/", file.read_bytes())] == []


@pytest.mark.slow
@having("artifacts")
def test_a_stored_study_opens_whole(stored, client):
    study = restore_study(stored, client)
    result = mlsel.load(study)
    assert_reads_as_it_did(result, stored)
    assert_holds(call_json("show", study), answer_in(stored))
    assert result.selected.candidate in call("show", study).stdout
    for file in (stored / "artifacts/mlsel").glob("*.parquet"):
        if file.stem in ("trials", "fits", "predictions", "splits"):
            assert len(getattr(result, file.stem)) == len(pd.read_parquet(file))
    can_refit = IS_THEIR_PYTHON or not stored.name.endswith("quick-model")  # its candidates hold pickled code
    data = ["--data", stored / "table.csv"] if can_refit else []
    assert call_json("verify", study, *data)["ok"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1-model", "2-model", "2-decisions", "2-scorer", "2-scorer-in-time"])
def test_a_new_study_can_reuse_a_stored_one_and_be_compared_with_it(name, client):
    """Fits of other versions are not taken, so only the result is fixed, and not how many are."""
    stored = STORED / f"format-{name}"
    study = restore_study(stored, client)
    settings = ["--set", f"reuse='{study}'", "--set", "log_model=false", "--set", "detail=fold"]
    again = call_json("run", stored / "study.yaml", *settings)
    assert_holds(again["selected"], answer_in(stored)["selected"])
    (pair,) = mlsel.compare([study, again["run_id"]])
    assert pair.difference == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@having("model")
@needs_their_python
def test_a_stored_model_predicts_as_it_did(stored, client):
    study, table = restore_study(stored, client), pd.read_csv(stored / "table.csv")
    due, result = pd.read_csv(stored / "predictions.csv"), mlsel.load(study)
    call("predict", study, stored / "table.csv", more_of(answer_in(stored)), "--output", "now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), due)
    assert list(result.model.predict(table)) == list(due["prediction"])
    assert list(mlflow.pyfunc.load_model(result.model_uri).predict(table)) == list(due["prediction"])


@needs_their_python
def test_a_stored_model_knows_its_training_rows(client):
    stored = STORED / "format-2-model"
    study, table = restore_study(stored, client), pd.read_csv(stored / "table.csv")

    def matched(rows):
        return mlsel.evaluate([study], rows[["x", "town"]], rows["label"]).estimates[0].matched_rows

    assert matched(table) == len(table)
    assert matched(table.eval("x = x + 1e-7")) == len(table)
    assert matched(table.eval("x = x + 50")) == 0


@pytest.mark.slow
@having("evaluation")
@needs_their_python
def test_a_stored_evaluation_is_left_as_it_is_and_can_be_repeated(stored, client):
    """Users read an evaluation in MLflow, so mlsel has only to live beside it and to agree with it."""
    study, folder = restore_study(stored, client), stored / "evaluation"
    evaluation = restore_runs(folder, client)
    client.log_artifacts(evaluation, folder / "artifacts")
    logged = client.get_run(evaluation).data
    assert [each["run_id"] for each in call_json("list")] == [study]
    assert call_json("verify", study)["ok"]

    text = (folder / "artifacts/evaluation.json").read_text()
    due = json.loads(text.replace(json.loads(text)["estimates"][0]["study"], study))
    again = call_json("evaluate", study, folder / "new.csv")
    assert_holds(again, due)
    assert_holds(client.get_run(again["run_id"]).data.metrics, logged.metrics)
    assert client.get_run(evaluation).data.to_dictionary() == logged.to_dictionary()


@needs_their_python
def test_a_pickled_result_works_with_no_store():
    result = pickle.loads((PICKLES / "result.pkl").read_bytes())
    table = pd.read_csv(PICKLES / "table.csv", parse_dates=["day"])
    due = pd.read_csv(PICKLES / "predictions.csv")
    assert_reads_as_it_did(result, PICKLES)
    assert len(result.predictions) == len(table) * len(result.candidates)
    assert set(result.fits["candidate"]) == set(result.trials["candidate"]) == set(result.candidates)
    assert sorted(result.splits["train"][0].tolist() + result.splits["test"][0].tolist()) == list(table.index)
    for each in (result, pickle.loads(pickle.dumps(result))):
        assert list(each.model.predict(table)) == list(due["label"])
        assert list(each.model.predict_proba(table)[:, 1]) == pytest.approx(list(due["proba_yes"]))


@needs_their_python
@pytest.mark.parametrize("kind", ["grid", "random"])
def test_a_pickled_search_predicts_and_can_be_fitted_again(kind):
    search = pickle.loads((PICKLES / f"{kind}-search.pkl").read_bytes())
    table, due = pd.read_csv(PICKLES / "table.csv"), read_json(PICKLES / f"{kind}-search.json")
    X, predictions = table[["x", "w"]], pd.read_csv(PICKLES / "predictions.csv")[kind]
    assert isinstance(search, mlsel.NestedSearchCV)
    assert_holds(findings_of(search), due)
    assert list(search.predict(X)) == pytest.approx(list(predictions))
    again = clone(search).fit(X, table["y"])
    assert_holds(list(again.cv_results_["mean_test_score"]), due["mean_test_score"])


@having("journal")
@pytest.mark.slow
def test_a_stored_journal_resumes_with_its_fits(stored, client):
    study = restore_journal(stored, client)
    with closing(sqlite3.connect("journals/token/journal.db")) as database:
        rows = database.execute("SELECT outcome FROM outcomes WHERE job LIKE 'fit/%'")
        kept = {json.loads(text)["seconds"] for (text,) in rows}
    name = stored.name.split("-", 2)[-1]
    if name in INTERRUPTED_CALLS:
        _, settings = INTERRUPTED_CALLS[name]
        answer = mlsel.resume(
            study, *python_data(stored, name), candidates=settings.get("candidates")
        ).to_dict()
    else:
        answer = call_json("resume", study)
    due = answer_in(stored)
    # These guesses have since become measurements, which the record holds.
    guesses = [each for each in due["warnings"] if each["code"] in ("undeclared_group", "undeclared_time")]
    due["warnings"] = [each for each in due["warnings"] if each not in guesses]
    if due.get("calibration") is None:  # it is now measured unasked
        due.pop("calibration", None)
    assert_holds(answer, due)
    seconds = set(mlsel.load(study).fits.query("kind == 'inner'")["seconds"])
    assert len(kept) > 4 and kept <= seconds
    assert {run["status"] for run in tree_of(client, study).values()} == {"FINISHED"}
    if stored != FIRST:  # that one was stored with all its fits, and without its runs
        assert len(seconds - kept) > 4, "Resuming must have had fits left to make."
        assert call_json("verify", study)["ok"]


def test_a_newer_format_is_refused(client):
    study, interrupted = restore_study(FIRST, client), restore_journal(FIRST, client, format=99)
    client.set_tag(study, "mlsel.format", 99)
    for command in (("show", study), ("resume", interrupted)):
        said = call(*command, status=2).stderr
        assert "has format 99" in said and "Upgrade mlsel" in said
    assert Path("journals/token/journal.db").exists()
