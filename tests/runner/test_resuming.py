"""What resuming keeps, repeats and refuses. These studies run in this process."""

import logging
import os
import signal
from pathlib import Path

import pytest
from sklearn.linear_model import Lasso, Ridge

import mlsel_plugin as mlsel
from mlsel_plugin.tracking.journal import Journal
from tests.commands import SMALL, call, call_json, write_study
from tests.estimators import Moody
from tests.support import codes, linear_data, numbers_of, record_of
from tests.trees import tree_of

X, Y = linear_data()
QUICK = {"protocol": mlsel.NestedCV(2, 2), "n_jobs": 1, "report": False, "log_model": False}


class Fragile(Moody):
    """Fails on all rows while the file "broken" exists."""

    def fit(self, X, y):
        if len(X) == len(Y) and Path("broken").exists():
            raise MemoryError("There is no room.")
        return super().fit(X, y)


class Fatal(Moody):
    """Kills its worker on an outer fold's training rows while the file "broken" exists."""

    def fit(self, X, y):
        if len(X) == 40 and Path("broken").exists():
            os._exit(1)
        return super().fit(X, y)


def interrupted_study():
    """The id of a study of study.yaml that was stopped at its first fit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Ridge, "fit", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        said = call("run", "study.yaml", "--set", "log_model=false", status=130).stderr
    return said.split()[-1]


def test_a_failed_last_fit_keeps_the_estimate_and_resuming_repeats_only_the_last_fits(client):
    candidates = {"good": Fragile(diary="."), "poor": Moody(1e4, diary=".")}
    unbroken = mlsel.run(X, Y, candidates=candidates, **QUICK)
    Path("broken").touch()
    result = mlsel.run(X, Y, candidates=candidates, **QUICK)
    assert result.estimate == mlsel.load(result.run_id).estimate == unbroken.estimate
    assert client.get_run(result.run_id).data.metrics["test_rmse"] == unbroken.estimate.value
    with pytest.raises(mlsel.StudyFailed, match="no model"):
        _ = result.model
    assert call_json("list")[0]["needs"] == "resume"

    Path("broken").unlink()
    before = len(list(Path().glob("fit-*")))
    resumed = mlsel.resume(result.run_id, X, Y, candidates=candidates)
    assert len(list(Path().glob("fit-*"))) == before + 2 * 2  # of each candidate, one check and the last fit
    assert list(resumed.model.predict(X)) == list(unbroken.model.predict(X))
    assert numbers_of(mlsel.load(result.run_id)._record) == numbers_of(unbroken._record)
    assert tree_of(client, result.run_id) == tree_of(client, unbroken.run_id)
    assert not list(Journal.all())


@pytest.mark.slow
def test_a_lost_refit_in_an_outer_fold_stops_the_study_and_is_tried_again(client):
    candidates, settings = {"a/b": Fatal()}, QUICK | {"protocol": mlsel.NestedCV(3, 2), "n_jobs": 2}
    unbroken = mlsel.run(X, Y, candidates=candidates, **settings | {"n_jobs": 1})
    Path("broken").touch()
    with pytest.raises(mlsel.StudyFailed, match="The other fits are kept"):
        mlsel.run(X, Y, candidates=candidates, **settings)
    Path("broken").unlink()
    (journal,) = Journal.all()
    resumed = mlsel.resume(journal.run_id, X, Y, candidates=candidates)
    assert numbers_of(resumed._record) == numbers_of(unbroken._record)
    assert tree_of(client, resumed.run_id) == tree_of(client, unbroken.run_id)


@pytest.mark.slow
def test_the_exit_status_says_that_there_is_no_model(uri):
    write_study(SMALL.replace("sklearn.linear_model.Ridge", f"{__name__}.Fragile"))
    Path("broken").touch()
    result = call_json("run", "study.yaml", status=1)
    assert result["estimate"]["value"] > 0 and result["model_uri"] is None
    assert "There is no room" in call("resume", result["run_id"], status=1).stderr
    Path("broken").unlink()
    resumed = call_json("resume", result["run_id"], "--set", "fit_timeout=600")
    assert resumed["estimate"] == result["estimate"] and resumed["model_uri"]
    assert call_json("verify", result["run_id"])["ok"]


@pytest.mark.parametrize("protocol", [mlsel.KFoldCV(3), mlsel.NestedCV(2, 2, select="outer")])
def test_every_protocol_keeps_its_estimate_without_the_last_fit(protocol):
    due = record_of(X, Y, candidates={"m": Fragile()}, protocol=protocol).conclusions
    Path("broken").touch()
    found = record_of(X, Y, candidates={"m": Fragile()}, protocol=protocol).conclusions
    assert found.estimate == due.estimate and "no_model" in codes(found) - codes(due)


def test_a_finished_study_is_resumed_only_as_it_was(uri):
    def ridge(*alphas):
        return {"ridge": mlsel.Candidate(Ridge(), {"alpha": list(alphas)})}

    settings = QUICK | {
        "candidates": ridge(1, 10),
        "trials": 8,
        "seed": 2,
        "metric": "mae",
        "metrics": ["r2"],
    }
    result = mlsel.run(X, Y, **settings)
    for same in ({}, settings, {"candidates": ridge(1, 10), "n_jobs": 2}):
        assert mlsel.resume(result.run_id, X, Y, **same).estimate == result.estimate
    for name, value in (
        ("candidates", ridge(1, 20)),
        ("candidates", {"ridge": mlsel.Candidate(Lasso(), {"alpha": [1, 10]})}),
        ("candidates", {"lasso": Lasso()}),
        ("protocol", mlsel.NestedCV(3, 2)),
        ("trials", 8),
        ("seed", 0),
        ("metric", "rmse"),
        ("metrics", ["mse"]),
        ("pruner", "median"),
        ("sampler", "random"),
        ("preset", "thorough"),
    ):
        with pytest.raises(mlsel.MlselError, match=r"finished, and this has changed.*start a new one"):
            mlsel.resume(result.run_id, X, Y, **{name: value})
    call("resume", result.run_id, "--set", "n_jobs=2", "--set", "seed=2", "--set", "protocol.outer=2")
    for change in ("trials=8", "protocol.outer=3", "candidates.ridge.params.tol=1", "data.drop=[a]"):
        assert "start a new one" in call("resume", result.run_id, "--set", change, status=2).stderr


def test_an_edited_module_beside_the_study_file_is_refused_by_name(uri, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    files = {
        "own_model.py": "from sklearn.linear_model import Ridge\ndef later():\n    import own_helper\n",
        "own_helper.py": "FACTOR = 1\n",
        "unused.py": "",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    write_study(SMALL.replace("sklearn.linear_model", "own_model"))
    run_id = interrupted_study()
    for name in ("own_model.py", "own_helper.py"):
        Path(name).write_text(files[name] + "FACTOR = 2\n")
        assert f"the module {name}" in call("resume", run_id, status=2).stderr
        Path(name).write_text(files[name])
    Path("unused.py").write_text("FACTOR = 2\n")
    unbroken = call_json("run", "study.yaml", "--set", "log_model=false")
    assert call_json("resume", run_id)["estimate"] == unbroken["estimate"]


SOURCE = """
import os
from sklearn.linear_model import Ridge
LATE, STEPS = 0.0, {"shift": lambda: 0 + 0}
def shift():
    return float(os.environ.get("SHIFT", 0)) + STEPS["shift"]() - 0
class Own(Ridge):
    late = 0
    def fit(self, X, y, also_late=0):
        if len(X) == 60 and os.path.exists("stop"):
            raise KeyboardInterrupt
        only_of_one_theta = (self.alpha == 2) * (LATE + self.late + also_late)
        return super().fit(X, y * 1 + shift() + only_of_one_theta)
"""
EDITS = {
    ("y * 1", "y * 2"): "the code of Own.fit",
    ("- 0", "- 1"): "the code of shift",
    ("0 + 0", "0 + 1"): "the code of <lambda>",
    ("= 0.0", "= 1.0"): 'a fit of "own" now comes out differently',
    ("late = 0", "late = 1"): 'a fit of "own" now comes out differently',
    ("also_late=0", "also_late=1"): 'a fit of "own" now comes out differently',
}


def own_candidates(source):
    cell = {"__name__": "__main__"}  # as in a notebook, it has no file
    exec(source, cell)
    return {"own": mlsel.Candidate(cell["Own"](), {"alpha": [1, 2, 6]})}


def stopped_study(source):
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        mlsel.run(X, Y, candidates=own_candidates(source), **QUICK)
    Path("stop").unlink()
    return next(Journal.all()).run_id


def test_resuming_refuses_own_code_that_was_edited(uri):
    run_id = stopped_study(SOURCE)
    for edit, cause in EDITS.items():
        with pytest.raises(mlsel.MlselError, match=f"has changed since the study began: {cause}"):
            mlsel.resume(run_id, X, Y, candidates=own_candidates(SOURCE.replace(*edit)))
    resumed = mlsel.resume(run_id, X, Y, candidates=own_candidates(SOURCE))
    assert numbers_of(resumed._record) == numbers_of(
        record_of(X, Y, candidates=own_candidates(SOURCE), **QUICK)
    )


def test_resuming_tells_a_changed_variable_from_a_model_that_never_repeats_itself(uri, monkeypatch):
    # Each fit is off by another small amount.
    source = SOURCE.replace("y * 1", "y + next(NOISE) / 1000") + "NOISE = iter([0, 9, 1, 7, 3] * 99)"
    candidates, run_id = own_candidates(source.replace("[0, 9", "[5, 9")), stopped_study(source)
    monkeypatch.setenv("SHIFT", "5")
    with pytest.raises(mlsel.MlselError, match='a fit of "own" now comes out differently'):
        mlsel.resume(run_id, X, Y, candidates=candidates)
    monkeypatch.delenv("SHIFT")
    due = record_of(X, Y, candidates=candidates, **QUICK).conclusions.estimate.value
    assert mlsel.resume(run_id, X, Y, candidates=candidates).estimate.value == pytest.approx(due, rel=0.01)


@pytest.mark.parametrize("name", ["facts.json", "journal.db"])
def test_a_damaged_journal_is_named_and_can_be_deleted(name, uri):
    write_study()
    damaged = interrupted_study()
    (file,) = Path("journals").glob(f"*/{name}")
    sound = interrupted_study()
    os.truncate(file, file.stat().st_size // 2)
    assert f"{file} is damaged" in call("resume", damaged, status=2).stderr
    lines = {line["status"]: line for line in call_json("sync", status=3)}
    assert str(file) in lines["waiting"]["message"] and lines["interrupted"]["run_id"] == sound
    assert len(call_json("list")) == 2
    call("delete", damaged)
    assert [journal.run_id for journal in Journal.all()] == [sound] and not file.parent.exists()


def test_a_failed_upload_gives_its_cause_and_on_request_its_traceback(uri, monkeypatch, caplog):
    def break_upload(*_, **__):
        raise TypeError("a slip at postgresql://me:hunter2@host/db")

    write_study()
    monkeypatch.setenv("MLSEL_PATIENCE", "0")
    monkeypatch.setattr("mlsel_plugin.tracking.upload.publishing.upload_folder", break_upload)
    said = call("run", "study.yaml", "--set", "log_model=false", status=3).stderr
    assert "TypeError: a slip" in said and "Traceback" not in said
    for arguments in (["sync", "--verbose"], ["-v", "sync"]):
        said = call(*arguments, status=3).stderr
        assert "in break_upload" in said and "hunter2" not in said
    assert "Traceback" not in call("sync", status=3).stderr
    caplog.clear()
    # Older MLflow replaces the root logger's handlers, so listen at the logger itself.
    monkeypatch.setattr(logging.getLogger("mlsel_plugin"), "handlers", [caplog.handler])
    with caplog.at_level(logging.DEBUG, "mlsel_plugin"):
        call("sync", status=3)
    assert "in break_upload" in caplog.text


def test_a_dask_study_resumes_on_its_scheduler(uri):
    distributed = pytest.importorskip("distributed")

    def space(trial):
        if Path("stop").exists() and trial.number == 9:
            raise KeyboardInterrupt
        return {"alpha": trial.suggest_float("alpha", 1, 2)}

    candidates, options = (
        {"r": mlsel.Candidate(Ridge(), space)},
        {"processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"},
    )
    with distributed.Client(n_workers=1, host="127.0.0.1", set_as_default=False, **options) as dask:
        Path("stop").touch()
        with pytest.raises(KeyboardInterrupt):
            mlsel.run(X, Y, candidates=candidates, trials=10, scheduler=dask, **QUICK)
        Path("stop").unlink()
        with distributed.get_task_stream(dask) as tasks:
            resumed = mlsel.resume(call_json("list")[0]["run_id"], X, Y, candidates=candidates)
    assert tasks.data
    assert numbers_of(resumed._record) == numbers_of(
        record_of(X, Y, candidates=candidates, trials=10, **QUICK)
    )


def test_a_journal_keeps_its_workspace(uri, monkeypatch):
    mlflow = pytest.importorskip("mlflow", "3.10")
    monkeypatch.setenv("MLFLOW_ENABLE_WORKSPACES", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{uri}?timeout=30")  # MLflow keeps one store for each URI
    for name in ("first", "second"):
        mlflow.create_workspace(name)
    write_study(SMALL + "experiment: own")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "first")
    run_id = interrupted_study()
    monkeypatch.setenv("MLFLOW_WORKSPACE", "second")
    assert call_json("list") == [] and call_json("sync")[0]["status"] == "interrupted"
    assert call_json("resume", run_id)["uploaded"] and os.environ["MLFLOW_WORKSPACE"] == "second"
