"""A real server on PostgreSQL, with logins and proxied artifacts."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
import sqlalchemy
from mlflow import MlflowClient

import mlsel_plugin as mlsel
from mlsel_plugin.plugins.route import MOST_BYTES
from mlsel_plugin.tracking.upload.bulk import COLUMNS, MOST_RUNS, ROUTE
from tests.commands import call, finish, launch, write_study
from tests.estimators import Moody
from tests.servers import HOST, Proxy, free_port, team_server
from tests.support import linear_data
from tests.tracking.studies import run_small
from tests.trees import answer_of, runs_of, tree_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def team(postgres, tmp_path_factory):
    with team_server(tmp_path_factory.mktemp("team"), postgres) as server:
        server.engine = sqlalchemy.create_engine(server.store)
        yield server
        server.engine.dispose()


@pytest.fixture
def log_in(team, monkeypatch):
    def switch(login):
        for name, value in zip(("URI", "USERNAME", "PASSWORD"), (team.url, *login), strict=True):
            monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
        return MlflowClient(team.url)

    return switch


def everything(team):
    with team.engine.connect() as connection:
        return {
            table: set(map(tuple, connection.exec_driver_sql(f"SELECT * FROM {table}"))) for table in COLUMNS
        }


def entry(**changes):
    plain = {
        "name": "n",
        "status": "FINISHED",
        "start_time": 1,
        "end_time": 2,
        "tags": {},
        "params": {},
        "metrics": [],
    }
    return {"run_id": uuid.uuid4().hex} | plain | changes


def test_the_route_refuses_what_mlflow_would_and_writes_nothing(team, log_in):
    bobs = log_in(team.bob).create_experiment("bob's")
    bobs_run = log_in(team.bob).create_run(bobs).info.run_id
    ada = log_in(team.ada)
    own, other, deleted = (ada.create_experiment(name) for name in ("own", "other", "deleted"))
    other_run = ada.create_run(other).info.run_id
    ada.delete_experiment(deleted)

    def post(login, experiment, *extra, **options):
        body = options or {"json": {"experiment_id": experiment, "runs": [entry(), *extra]}}
        return requests.post(team.url + ROUTE, auth=login, **body).status_code

    as_json, before = {"Content-Type": "application/json"}, everything(team)
    assert post(None, own) == post(("ada", "wrong"), own) == 401
    assert post(team.bob, own) == post(team.ada, bobs) == post(team.ada, own, entry(run_id=bobs_run)) == 403
    assert post(team.ada, own, entry(run_id=other_run)) == 400
    assert post(team.ada, deleted) in (400, 403)
    assert post(team.ada, "99999") in (403, 404)
    for flaw in (
        {"run_id": "../x"},
        {"status": "DONE"},
        {"name": "n" * 251},
        {"tags": {"a[0]": ""}},
        {"artifact_uri": "/"},
        {"params": {"../a": ""}},
        {"params": {"a": "x" * 6001}},
        {"metrics": [["m", "1", 0]]},
        {"start_time": 2**63},
    ):
        assert post(team.ada, own, entry(**flaw)) == 400, flaw
    assert (
        post(team.ada, own, *(entry() for _ in range(MOST_RUNS)))
        == post(team.ada, own, *[entry()] * 2)
        == 400
    )
    assert (
        post(team.ada, own, data="{", headers=as_json)
        == post(team.ada, own, data="[]", headers=as_json)
        == 400
    )
    assert post(team.ada, own, data=" " * (MOST_BYTES + 1), headers=as_json) == 413
    assert everything(team) == before
    assert post(team.ada, own) == 200
    assert len(everything(team)["runs"]) == len(before["runs"]) + 1


def test_a_study_is_shared_and_names_its_user_source_and_commit(team, log_in):
    write_study()
    git = ["git", "-c", "user.name=ada", "-c", "user.email=ada@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add a study"]):
        subprocess.run(git + arguments, check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    log_in(team.ada)
    with Proxy(team) as proxy:
        address = proxy.url.replace("//", f"//{':'.join(team.ada)}@")
        out, err = finish(
            launch("run", "study.yaml", "--experiment", "shared", "--tracking-uri", address, "--json")
        )
    result = json.loads(out)
    assert sum(path.endswith("runs/create") for _, path, _ in proxy.seen) == 1
    assert team.ada[1] not in out + err and not any(team.ada[1].encode() in body for *_, body in proxy.seen)

    bob = log_in(team.bob)
    for run in runs_of(bob, result["run_id"]):
        tags = [run.data.tags[f"mlflow.{name}"] for name in ("user", "source.name", "source.git.commit")]
        assert tags == ["ada", "study.yaml", commit]
    loaded = mlsel.load(result["run_id"])
    assert answer_of(loaded.to_dict()) == answer_of(result)
    assert len(loaded.model.predict(pd.read_csv("table.csv"))) == 60
    assert "denied permission" in call("delete", result["run_id"], status=2).stderr
    assert "denied permission" in finish(launch("run", "study.yaml", "--experiment", "shared"), 2)[1]
    assert len(tree_of(bob, result["run_id"])) == 26


def test_trials_stay_with_the_study_if_their_experiment_is_anothers(team, log_in, capsys):
    log_in(team.ada).create_experiment("mine (trials)")
    bob = log_in(team.bob)
    result = mlsel.run(
        *linear_data(), candidates={"m": Moody()}, experiment="mine", n_jobs=1, report=False, register="m"
    )
    assert len({run.info.experiment_id for run in runs_of(bob, result.run_id)}) == 1
    assert "cannot be created or written" in capsys.readouterr().err
    assert bob.get_model_version("m", "1").run_id == result.run_id


def test_a_wrong_address_or_password_is_refused_before_any_fit(team, log_in, tmp_path):
    log_in(("ada", "wrong-password"))
    wrong_database = team.store.replace("secret", "wrong")
    for uri, message in (
        (team.url, "refused the login"),
        (f"http://{HOST}:{free_port()}", "connection refused"),
        (wrong_database, "password authentication failed"),
        ("htp://typo", "cannot be used|refused"),
    ):
        with pytest.raises(mlsel.MlselError, match=message) as refusal:
            mlsel.run(
                *linear_data(), candidates={"m": Moody(diary=str(tmp_path))}, tracking_uri=uri, n_jobs=1
            )
        assert "wrong" not in str(refusal.value)
    assert not list(tmp_path.glob("fit-*")) and not list(tmp_path.glob("journals/*"))


def test_a_databases_password_reaches_no_journal_run_or_terminal(team, postgres):
    write_study((Path(__file__).parents[1] / "slow.yaml").read_text())
    process = launch("run", "study.yaml", "--set", f"tracking_uri={team.store}", "--experiment", "direct")
    run_id = process.stderr.readline().split()[1].rstrip(":")
    process.terminate()
    said = finish(process, 130)
    kept = [file.read_bytes() for file in Path(os.environ["MLSEL_HOME"]).rglob("*") if file.is_file()]
    assert kept and not any(postgres.password.encode() in content for content in kept)
    said += finish(launch("resume", run_id, env={"PGPASSWORD": postgres.password}))
    assert postgres.password not in str(said) + str(everything(team))
    assert {run["status"] for run in tree_of(MlflowClient(team.store), run_id).values()} == {"FINISHED"}


def test_without_log_rows_no_rows_value_reaches_the_server(team, log_in):
    log_in(team.ada)
    table, y = pd.DataFrame({"x": 7654321.0 + np.arange(60)}), 1234567.0 + np.arange(60) ** 2
    candidates = {"m": mlsel.Candidate(Moody(), {"mood": ["fine", "raise"]})}
    with Proxy(team) as proxy:
        result = mlsel.run(
            table,
            y,
            candidates=candidates,
            time=False,
            log_rows=False,
            tracking_uri=proxy.url,
            experiment="private",
            n_jobs=1,
        )
    sent = {path: body for _, path, body in proxy.seen}
    assert any(path.endswith("report.html") for path in sent) and any(
        path.endswith("model.pkl") for path in sent
    )
    assert not [path for path in sent if any(word in path for word in ("predictions", "curve", "example"))]
    for quoted in (b"765432", b"1234567.", b"will not fit 1"):  # a feature, a target, a filled-in error
        assert not [path for _, path, body in proxy.seen if quoted in body]
    loaded = mlsel.load(result.run_id)
    assert set(loaded.fits["error"].dropna()) == {"RuntimeError"} and len(result.predictions) == 60
    with pytest.raises(mlsel.MlselError, match="log_rows"):
        loaded.predictions.head()
    assert "not recomputed" in call("verify", result.run_id).stdout


def test_a_missing_permission_is_said_early_with_its_remedy(team, log_in):
    ada = log_in(team.ada)
    study = run_small(experiment="adas models", register="adas")
    X, y = linear_data(seed=1)
    assert mlsel.evaluate("models:/adas/1", X, y, promote="adas@champion").promoted
    assert "Promoted" in ada.get_model_version("adas", "1").description

    bob = log_in(team.bob)
    with pytest.raises(mlsel.MlselError, match='register: You may not change the registered model "adas"'):
        run_small(experiment="bobs models", register="adas")
    with pytest.raises(mlsel.MlselError, match="promote: You may not change"):
        mlsel.evaluate(study.run_id, X, y, promote="adas@other", experiment="bobs models")
    assert bob.get_experiment_by_name("bobs models") is None
    assert mlsel.evaluate("models:/adas@champion", X, y, experiment="bobs models").log_error is None
    assert "--experiment" in mlsel.evaluate("models:/adas@champion", X, y).log_error


def test_people_can_start_at_once_on_a_new_sqlite_store():
    write_study()
    processes = [launch("run", "study.yaml", "--experiment", "new", "--json") for _ in range(4)]
    studies = [json.loads(finish(process)[0])["run_id"] for process in processes]
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    first, *others = (tree_of(client, study) for study in studies)
    assert len(first) == 26 and others == [first] * 3
    assert len(client.search_experiments()) == 3
