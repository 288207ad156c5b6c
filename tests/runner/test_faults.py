"""Kills, outages and full disks, against real processes. Each study must end as its unbroken twin does."""

import itertools
import json
import os
import resource
import signal
import sqlite3
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from tests.commands import call, call_json, finish, launch, write_study
from tests.estimators import Moody
from tests.servers import Proxy, wait_until
from tests.support import linear_data, numbers_of
from tests.trees import answer_of, tree_of

pytestmark = pytest.mark.slow

SLOW = (Path(__file__).parents[1] / "slow.yaml").read_text()
FITS = 3 * (6 * 2 + 1)


@pytest.fixture(scope="module")
def twin(tmp_path_factory, stock_server):
    folder = tmp_path_factory.mktemp("twin")
    write_study(SLOW, folder)
    settings = {"MLSEL_HOME": str(folder), "MLFLOW_TRACKING_URI": stock_server.url}
    result = json.loads(finish(launch("run", "study.yaml", "--json", cwd=folder, env=settings))[0])
    return answer_of(result), tree_of(MlflowClient(stock_server.url), result["run_id"])


@pytest.fixture(autouse=True)
def slow_study(own_folder):
    write_study(SLOW)


@pytest.fixture(params=["stock_server", "app_server"])
def proxy(request, monkeypatch):
    server = request.getfixturevalue(request.param)
    with Proxy(server) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        proxy.client = MlflowClient(server.url)
        yield proxy


def fits_made():
    return len(list(Path().glob("fit-*")))


def begin(fits, *arguments):
    """A running study that has made so many fits, and its id."""
    process = launch("run", "study.yaml", "--json", *arguments)
    run_id = process.stderr.readline().split()[1].rstrip(":")
    wait_until(lambda: fits_made() >= fits)
    return process, run_id


def are_gone(processes):
    return not [each for each in psutil.wait_procs(processes, 0)[1] if each.status() != psutil.STATUS_ZOMBIE]


def assert_like_twin(twin, client, run_id, result=None):
    assert (answer_of(result or call_json("show", run_id)), tree_of(client, run_id)) == twin
    assert not list(Path(os.environ["MLSEL_HOME"]).iterdir())
    assert len(client.get_run(run_id).outputs.model_outputs) == 1


def test_after_kill_9_resume_makes_only_one_finished_fit_again(twin, client):
    process, run_id = begin(22)
    assert "still running" in call("resume", run_id, status=2).stderr
    assert "still running" in call("delete", run_id, status=2).stderr
    workers = psutil.Process(process.pid).children()
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_until(lambda: are_gone(workers), 10)
    assert {"/moody/fold-0", "/moody/fold-0/trial-0/split-0"} <= set(tree_of(client, run_id))
    assert [(study["status"], study["needs"]) for study in call_json("list")] == [("RUNNING", "resume")]

    with sqlite3.connect(next(Path("journals").glob("*/journal.db"))) as journal:
        ((kept,),) = journal.execute(
            "SELECT count(*) FROM outcomes WHERE job LIKE 'fit/%' OR job LIKE 'refit/_/%'"
        )
    journal.close()
    before = fits_made()
    assert kept >= before - 3  # all but those on their way, and the delivered model's
    Path("elsewhere").mkdir()
    result = json.loads(
        finish(launch("resume", run_id[:8], "--json", "--set", "n_jobs=1", cwd="elsewhere"))[0]
    )
    made = fits_made() - before + len(list(Path("elsewhere").glob("fit-*")))
    assert made == FITS - kept + 1  # one is the check of the user's own code
    assert_like_twin(twin, client, run_id, result)
    assert call_json("resume", run_id) == result


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_marks_the_runs_killed_and_leaves_no_worker(number, twin, client):
    process, run_id = begin(5)
    workers = psutil.Process(process.pid).children()
    own = [each for each in workers if each.name() != "git"]  # MLflow asks git for the source's commit
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    out, err = finish(process, 130)
    assert len(own) == 3  # two that fit, and their watchdog
    assert (out, are_gone(workers)) == ("", True) and f"mlsel resume {run_id}" in err
    tree = tree_of(client, run_id)
    assert {tree[key]["status"] for key in ("/", "/moody", "/moody/fold-final")} == {"KILLED"}
    assert "RUNNING" not in {run["status"] for run in tree.values()}
    assert_like_twin(twin, client, run_id, json.loads(finish(launch("resume", run_id, "--json"))[0]))


def test_resume_refuses_changes_and_says_which(uri):
    process, run_id = begin(3)
    process.terminate()
    finish(process, 130)
    for change, message in (
        ("seed=1", "seed (it was 0, and is 1)"),
        ("candidates.moody.space.alpha.high=99", 'the space of "moody"'),
        ("candidates.moody.params.seconds=0", 'the model of "moody"'),
        ("data.drop=[a]", "the features"),
    ):
        assert message in call("resume", run_id, "--set", change, "--set", "n_jobs=1", status=2).stderr
    assert call_json("sync")[0]["status"] == "interrupted"
    assert call_json("delete", run_id)["deleted"] > 4
    assert call_json("list") == call_json("sync") == []


@pytest.mark.parametrize("moment", ["runs/create", "logged-models", "report.html|study.json"])
def test_a_kill_just_as_the_server_acts(moment, twin, stock_server, monkeypatch):
    client = MlflowClient(stock_server.url)
    with Proxy(stock_server) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        process = launch("run", "study.yaml", "--experiment", moment)

        def kill(method, path):
            if method != "GET" and path.endswith(tuple(moment.split("|"))):
                process.kill()

        proxy.fault = kill
        finish(process, -signal.SIGKILL)
        proxy.fault = lambda method, path: None
        (study,) = wait_until(lambda: call_json("list", "--experiment", moment))
        result = json.loads(finish(launch("resume", study["run_id"], "--json"))[0])
    assert_like_twin(twin, client, study["run_id"], result)


def test_a_server_that_goes_down_as_it_makes_the_study_leaves_it_resumable(twin, stock_server, monkeypatch):
    with Proxy(stock_server) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        proxy.fault = lambda method, path: (
            "down" if proxy.faults else "drop" if "runs/create" in path else None
        )
        assert "mlsel resume" in call("run", "study.yaml", "--experiment", "cut off", status=2).stderr
        proxy.fault = lambda method, path: None
        (study,) = call_json("list", "--experiment", "cut off")
        result = json.loads(finish(launch("resume", study["run_id"], "--json"))[0])
    assert_like_twin(twin, MlflowClient(stock_server.url), study["run_id"], result)


def test_dropped_replies_errors_and_delays_lose_and_double_nothing(proxy, twin):
    faults = itertools.cycle([None] * 6 + ["drop"] + [None] * 9 + ["5xx", "drop"] + [None] * 12 + [0.2])
    proxy.fault = lambda method, path: next(faults)
    result = json.loads(finish(launch("run", "study.yaml", "--json"))[0])
    proxy.fault = lambda method, path: None
    assert proxy.faults >= 3
    assert_like_twin(twin, proxy.client, result["run_id"], result)


def test_fitting_goes_on_through_an_outage_and_catches_up(proxy, twin):
    process, run_id = begin(2)
    proxy.fault = lambda method, path: "5xx"
    wait_until(lambda: fits_made() == FITS)
    proxy.fault = lambda method, path: None
    assert_like_twin(twin, proxy.client, run_id, json.loads(finish(process)[0]))


def test_down_at_the_end_gives_the_result_and_sync_completes_it(proxy, twin, monkeypatch):
    monkeypatch.setenv("MLSEL_PATIENCE", "0.5")
    process, run_id = begin(10)
    proxy.fault = lambda method, path: "down"
    out, err = finish(process, 3)
    assert answer_of(json.loads(out)) == twin[0] and "mlsel sync" in err
    assert list(Path("journals").glob("*/model/MLmodel")) and list(
        Path("journals").glob("*/artifacts/mlsel/*")
    )
    assert call_json("sync", status=3)[0]["status"] == "waiting"
    proxy.fault = lambda method, path: None
    assert call_json("sync")[0]["status"] == "complete"
    assert_like_twin(twin, proxy.client, run_id)


def test_a_slow_upload_is_foretold_with_its_remedies(stock_server):
    big = [
        "--set",
        "trials=400",
        "--set",
        "candidates.moody.params.seconds=0",
        "--tracking-uri",
        stock_server.url,
    ]
    process, run_id = begin(1, *big)
    note = next(line for line in process.stderr if line.startswith("Uploading"))
    process.terminate()
    finish(process, 130)
    assert "detail" in note and "--app-name mlsel" in note
    assert "RUNNING" not in {
        run["status"] for run in tree_of(MlflowClient(stock_server.url), run_id).values()
    }


def test_a_full_disk_stops_clearly_and_can_be_resumed(twin, app_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", app_server.url)
    process, run_id = begin(4)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, 1))
    err = finish(process, 1)[1]
    assert "free some space" in err and f"mlsel resume {run_id}" in err
    assert_like_twin(
        twin, MlflowClient(app_server.url), run_id, json.loads(finish(launch("resume", run_id, "--json"))[0])
    )


def test_python_resumes_with_the_data_and_candidates_alone(client, monkeypatch):
    X, y = linear_data()
    candidates = {"m": mlsel.Candidate(Moody(), {"alpha": FloatDistribution(0.01, 100, log=True)})}
    settings = {
        "protocol": mlsel.Holdout(),
        "metric": "mae",
        "trials": 16,
        "seed": 3,
        "n_jobs": 1,
        "report": False,
    }
    unbroken, calls, fit = mlsel.run(X, y, candidates=candidates, **settings), itertools.count(), Ridge.fit
    with monkeypatch.context() as patch:
        patch.setattr(
            Ridge, "fit", lambda *a: signal.raise_signal(signal.SIGINT) if next(calls) == 13 else fit(*a)
        )
        with pytest.raises(KeyboardInterrupt):
            mlsel.run(X, y, candidates=candidates, **settings)
    run_id = call_json("list")[0]["run_id"]
    assert "began in Python" in call("resume", run_id, status=2).stderr
    with pytest.raises(mlsel.MlselError, match="the target"):
        mlsel.resume(run_id, X, y + 1, candidates=candidates)
    resumed = mlsel.resume(run_id, X, y, candidates=candidates)
    assert numbers_of(resumed._record) == numbers_of(unbroken._record)
    assert tree_of(client, run_id) == tree_of(client, unbroken.run_id)


def test_a_space_that_proposes_other_values_cannot_resume(uri):
    X, y = linear_data()

    def space(factor):
        def propose(trial):
            if trial.number == 9 and factor == 1:
                raise KeyboardInterrupt
            return {"alpha": factor * trial.suggest_float("alpha", 1, 2)}

        return {"r": mlsel.Candidate(Ridge(), propose)}

    with pytest.raises(KeyboardInterrupt):
        mlsel.run(X, y, candidates=space(1), protocol=mlsel.Holdout(), n_jobs=1)
    with pytest.raises(mlsel.MlselError, match="proposes another θ"):
        mlsel.resume(call_json("list")[0]["run_id"], X, y, candidates=space(2))
