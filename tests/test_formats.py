"""What a release has stored opens in every later one. Never write a folder of tests/stored again: add one."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow.entities import Metric, Param

import mlsel_plugin as mlsel
from mlsel_plugin.results.summary import FORMAT
from mlsel_plugin.tracking import journal
from tests.commands import call, call_json
from tests.trees import tree_of

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def stored(request, client):
    client.create_experiment("Default (trials)")
    return request.param


def restore_study(stored, client):
    """The runs as they were logged, under new ids."""
    ids = {}
    for run in map(json.loads, (stored / "runs.jsonl").read_text().splitlines()):
        run_id = ids[run["run_id"]] = client.create_run(run["experiment"], tags=run["tags"]).info.run_id
        metrics = [Metric(key, value, 0, step) for key, own in run["metrics"].items() for value, step in own]
        client.log_batch(run_id, metrics, [Param(*param) for param in run["params"].items()])
        for key in {"mlsel.study", "mlflow.parentRunId"} & set(run["tags"]):
            client.set_tag(run_id, key, ids[run["tags"][key]])
        client.set_terminated(run_id, run["status"])
    study = next(iter(ids.values()))
    client.log_artifacts(study, stored / "artifacts")
    return study


def restore_journal(stored, client, **changes):
    """A study that was interrupted before its store had any run but the first."""
    folder = Path(shutil.copytree(stored / "journal", Path(os.environ["MLSEL_HOME"], "token")))
    facts, tags = json.loads((folder / "facts.json").read_text()), {"mlsel.level": "study", "mlsel.key": "/"}
    study = client.create_run("0", tags=tags | {"mlsel.format": 1}, run_name=facts["name"]).info.run_id
    client.set_tag(study, "mlsel.study", study)
    facts["place"]["study"] = facts["place"]["tags"]["mlsel.study"] = study
    facts["uri"], facts["origin"]["cwd"] = client.tracking_uri, str(stored)
    (folder / "facts.json").write_text(json.dumps(facts | changes))
    return study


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
    newest = max(STORED.iterdir())
    assert json.loads((newest / "artifacts/mlsel/study.json").read_text())["format"] == FORMAT
    assert json.loads((newest / "journal/facts.json").read_text())["format"] == journal.FORMAT


def test_a_stored_study_opens_whole(stored, client):
    study = restore_study(stored, client)
    result = mlsel.load(study)
    assert_holds(result.to_dict(), json.loads((stored / "answer.json").read_text()))
    tables = result.trials, result.fits, result.predictions, result.splits
    assert [len(table) for table in tables] == [9, 24, 60, 8]
    assert result.optuna_study("polynomial").best_params == result.candidates["polynomial"].params
    assert "<svg" in result._repr_html_().replace("&lt;", "<")
    assert call_json("verify", study, "--data", stored / "table.csv")["ok"]


def test_a_stored_journal_resumes_with_its_fits(stored, client):
    study = restore_journal(stored, client)
    with closing(sqlite3.connect("journals/token/journal.db")) as database:
        kept = [json.loads(text) for (text,) in database.execute("SELECT outcome FROM outcomes")]
    assert_holds(call_json("resume", study), json.loads((stored / "answer.json").read_text()))
    assert len({fit["seconds"] for fit in kept} & set(mlsel.load(study).fits["seconds"])) >= len(kept) - 1 > 9
    assert set(tree_of(client, study)) == set(tree_of(client, restore_study(stored, client)))


def test_a_newer_format_is_refused(stored, client):
    study, interrupted = restore_study(stored, client), restore_journal(stored, client, format=99)
    client.set_tag(study, "mlsel.format", 99)
    for command in (("show", study), ("resume", interrupted)):
        said = call(*command, status=2).stderr
        assert "has format 99" in said and "Upgrade mlsel" in said
    assert Path("journals/token/journal.db").exists()
