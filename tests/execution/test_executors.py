"""Results depend on the settings alone, wherever fits run and whatever befalls a worker."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from optuna.distributions import FloatDistribution
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Candidate, KFoldCV, MlselError, NestedCV
from tests.estimators import Gambler, Moody
from tests.servers import HOST, dask_cluster, end, free_port, wait_until
from tests.support import linear_data, numbers_of, record_of

ROOT = Path(__file__).parents[2]
X, Y = linear_data(80)
X = np.round(X)  # ties among neighbours
MIXED = {
    "candidates": {
        "ridge": Candidate(Ridge(), {"alpha": FloatDistribution(1e-2, 1e3, log=True)}, trials=16),
        "forest": Candidate(RandomForestRegressor(), {"n_estimators": [2, 4]}),
        "knn": KNeighborsRegressor(algorithm="brute"),
        "gambler": Gambler(),
        "polynomial": Candidate("polynomial", {"degree": [1, 2]}),
    },
    "protocol": NestedCV(2, 3),
}


@pytest.mark.parametrize("more", [{"permutations": 2, "oracle": True}, {"pruner": "median"}], ids=str)
@pytest.mark.slow
def test_the_number_of_workers_changes_nothing(more):
    assert numbers_of(record_of(X, Y, n_jobs=3, **MIXED, **more)) == numbers_of(
        record_of(X, Y, **MIXED, **more)
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_thread", [False, True], ids=["forked", "spawned"])
@pytest.mark.slow
def test_a_script_needs_no_main_guard(has_thread, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import sys, threading
from sklearn.ensemble import HistGradientBoostingRegressor
from tests.support import linear_data, numbers_of, record_of
print("started")
class Own(HistGradientBoostingRegressor):
    def fit(self, X, y):
        assert "mlflow" not in sys.modules
        return super().fit(X, y)
Own(max_iter=2).fit(*linear_data())  # OpenMP's threads are running before the fork
if {has_thread}:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
a, b = (record_of(*linear_data(), candidates={{"m": Own(max_iter=3)}}, n_jobs=n) for n in (1, 2))
print(numbers_of(a) == numbers_of(b))
""")
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, "script.py"], env=settings, text=True).split() == [
        "started",
        "True",
    ]


@pytest.mark.slow
def test_a_fit_whose_worker_dies_once_is_made_again(tmp_path):
    def run(mood, n_jobs):
        return record_of(X, Y, candidates={"m": Moody(mood=mood, diary=str(tmp_path))}, n_jobs=n_jobs)

    assert numbers_of(run("die once", 2)) == numbers_of(run("fine", 1))
    assert (tmp_path / "died").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("mood", "error"), [("die", "died twice"), ("hang", "fit_timeout")])
@pytest.mark.slow
def test_a_deadly_or_overdue_fit_fails_its_trial_alone(mood, error):
    candidates = {"m": Candidate(Moody(rows=54), {"mood": [mood, "fine"]})}
    record = record_of(X, Y, candidates=candidates, protocol=KFoldCV(3), n_jobs=2, fit_timeout=3)
    assert list(record.trials["status"]) == ["failed", "complete"]
    assert error in record.trials["error"][0]
    assert (record.fits["status"] == "failed").sum() == 1
    assert any("killed a worker twice" in each.message for each in record.conclusions.warnings)


@pytest.fixture(scope="module")
def cluster():
    with dask_cluster(workers=2, threads=2) as started:
        yield started


@pytest.mark.slow
def test_dask_gives_the_same_study(cluster, client):
    import mlsel_plugin as mlsel
    from tests.trees import tree_of

    dask, _ = cluster
    here, there = (
        mlsel.run(X, Y, **MIXED, permutations=1, report=False, log_model=False, **executor)
        for executor in ({"n_jobs": 1}, {"scheduler": dask.scheduler.address})
    )
    assert numbers_of(there._record) == numbers_of(here._record)
    assert tree_of(client, there.run_id) == tree_of(client, here.run_id)
    assert not any(dask.run(lambda: "mlflow" in sys.modules).values())


@pytest.mark.slow
def test_losing_a_dask_worker_loses_no_work(cluster, tmp_path):
    dask, workers = cluster

    def kill_one():
        wait_until(lambda: len(list(tmp_path.glob(f"fit-{workers[0].pid}-*"))) >= 3)
        end(workers[0])

    def run(model, **executor):
        return record_of(X, Y, candidates={"m": Candidate(model, {"alpha": [1, 10]})}, **executor)

    killer = threading.Thread(target=kill_one)
    killer.start()
    survived = run(Moody(seconds=0.1, diary=str(tmp_path)), scheduler=dask)
    killer.join()
    assert workers[0].returncode is not None
    assert numbers_of(survived) == numbers_of(run(Moody()))


def test_a_scheduler_cannot_stop_a_fit():
    with pytest.raises(MlselError, match="Dask cannot stop a running fit"):
        record_of(X, Y, candidates={"r": Ridge()}, scheduler=f"tcp://{HOST}:{free_port()}", fit_timeout=1)


@pytest.mark.fork
@pytest.mark.slow
def test_a_fork_is_ruled_out_by_polars_at_work_but_not_by_its_import():
    script = """
import polars, numpy
from mlsel_plugin.search.execution.pool import may_fork
from mlsel_plugin.config.planning import study_of
plan = study_of(numpy.eye(30), numpy.arange(30.0)).plan
print(may_fork(plan), polars.DataFrame({"a": [2, 1]}).sort("a").height, may_fork(plan))
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.split() == [str(sys.platform == "linux"), "2", "False"]
