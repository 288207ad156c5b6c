"""What a release has stored opens in every later one. Never write a folder of tests/stored again: add one."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from mlflow.entities import Metric, Param

import mlsel_plugin as mlsel
from mlsel_plugin.journal import journal
from mlsel_plugin.record.summary import FORMAT
from mlsel_plugin.tracking.models import DeliveredModel
from mlsel_plugin.tracking.reading import Store
from tests.commands import ROOT, call, call_json
from tests.formats.examples import INTERRUPTED_CALLS, python_data
from tests.trees import tree_of

STORED = ROOT / "tests/stored"
FIRST = STORED / "format-1"


def having(part):
    folders = sorted(path.parent for path in STORED.glob(f"*/{part}"))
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


def answer_in(stored):
    return json.loads((stored / "answer.json").read_text())


def assert_holds(found, due):
    """Later releases may add keys, and another processor may round in another way."""
    if isinstance(due, dict | list):
        assert isinstance(due, dict) or len(found) == len(due)
        for key in due if isinstance(due, dict) else range(len(due)):
            if key != "message":
                assert_holds(found[key], due[key])
    else:
        assert found == (pytest.approx(due, rel=1e-9) if isinstance(due, float) else due)


def test_the_present_formats_have_an_example():
    for pattern, present in (
        ("*/artifacts/mlsel/study.json", FORMAT),
        ("*/journal/facts.json", journal.FORMAT),
    ):
        assert max(json.loads(file.read_text())["format"] for file in STORED.glob(pattern)) == present


@having("artifacts")
def test_a_stored_study_opens_whole(stored, client):
    study = restore_study(stored, client)
    result = mlsel.load(study)
    assert_holds(result.to_dict(), answer_in(stored))
    for file in (stored / "artifacts/mlsel").glob("*.parquet"):
        if file.stem in ("trials", "fits", "predictions", "splits"):
            assert len(getattr(result, file.stem)) == len(pd.read_parquet(file))
    assert result.optuna_study(result.selected.candidate).best_params == result.selected.params
    assert "<svg" in result._repr_html_().replace("&lt;", "<")
    assert call_json("verify", study, "--data", stored / "table.csv")["ok"]


@having("model")
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a model's pickled code needs its own Python")
def test_a_stored_model_predicts_as_it_did(stored, client):
    study, table = restore_study(stored, client), pd.read_csv(stored / "table.csv")
    due, result = pd.read_csv(stored / "predictions.csv"), mlsel.load(study)
    call("predict", study, stored / "table.csv", "--proba", "--output", "now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), due)
    assert list(result.model.predict(table)) == list(due["prediction"])
    assert list(mlflow.pyfunc.load_model(result.model_uri).predict(table)) == list(due["prediction"])


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a model's pickled code needs its own Python")
def test_a_stored_model_knows_its_training_rows():
    stored = STORED / "format-2-model"
    model, table = DeliveredModel(Store(None), str(stored / "model"), None), pd.read_csv(stored / "table.csv")
    assert model.profile.was_in_training(model.inputs, table, table["label"]).all()
    assert model.profile.coarse.has(model.inputs, table, table["label"]).all()
    assert not model.profile.was_in_training(model.inputs, table.eval("x = x + 50"), table["label"]).any()


@having("journal")
def test_a_stored_journal_resumes_with_its_fits(stored, client):
    study = restore_journal(stored, client)
    with closing(sqlite3.connect("journals/token/journal.db")) as database:
        rows = database.execute("SELECT outcome FROM outcomes WHERE job LIKE 'fit/%'")
        kept = {json.loads(text)["seconds"] for (text,) in rows}
    if call_of := INTERRUPTED_CALLS.get(stored.name.split("-", 2)[-1]):
        answer = mlsel.resume(study, *python_data(stored), candidates=call_of[1].get("candidates")).to_dict()
    else:
        answer = call_json("resume", study)
    assert_holds(answer, answer_in(stored))
    seconds = set(mlsel.load(study).fits.query("kind == 'inner'")["seconds"])
    assert len(kept) > 4 and kept <= seconds
    assert stored == FIRST or len(seconds - kept) > 4, "Resuming must have had fits left to make."
    assert {run["status"] for run in tree_of(client, study).values()} == {"FINISHED"}
    assert (
        stored == FIRST or call_json("verify", study)["ok"]
    )  # the first journal was stored without its runs


def test_a_newer_format_is_refused(client):
    study, interrupted = restore_study(FIRST, client), restore_journal(FIRST, client, format=99)
    client.set_tag(study, "mlsel.format", 99)
    for command in (("show", study), ("resume", interrupted)):
        said = call(*command, status=2).stderr
        assert "has format 99" in said and "Upgrade mlsel" in said
    assert Path("journals/token/journal.db").exists()
