"""No process outlives its study, and no process that a fit starts can block one."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path

import psutil
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from mlsel_plugin import Candidate, Holdout, KFoldCV
from mlsel_plugin.search.execution import pool
from tests.servers import end, wait_until
from tests.support import linear_data, numbers_of, record_of

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
X, Y = linear_data()
LIBC = ctypes.PyDLL(None)  # its calls keep the GIL, and its fork runs none of Python's hooks
RIDGE = {"candidates": {"r": Candidate(Ridge(), {"alpha": [1, 10, 100]})}, "protocol": KFoldCV(3)}


class Parent(DummyRegressor):
    """Starts children of every kind, writes their ids and its own to `folder`, and then meets its `fate`."""

    def __init__(self, fate=None, folder=None):
        super().__init__()
        self.fate, self.folder = fate, folder

    def fit(self, X, y):
        if self.fate is None:
            return super().fit(X, y)
        pids = [os.getpid(), subprocess.Popen(["sleep", "300"]).pid]
        for fork in (os.fork, LIBC.fork):
            if not (pid := fork()):
                LIBC.sleep(300)
                LIBC._exit(0)
            pids.append(pid)
        if self.fate != "die":
            pids.append(subprocess.Popen(["sleep", "300"], start_new_session=True).pid)
        for pid in pids:
            Path(self.folder, str(pid)).touch()
        if self.fate == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        (LIBC.sleep if self.fate == "hold the GIL" else time.sleep)(300)
        return self


def study_with(fate, folder, **more):
    candidates = {"m": Candidate(Parent(folder=str(folder)), {"fate": [fate, None]})}
    return record_of(X, Y, candidates=candidates, protocol=Holdout(), n_jobs=2, **more)


def running(folder):
    found = []
    for file in folder.iterdir():
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(int(file.name))).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@pytest.fixture
def pids(tmp_path):
    (folder := tmp_path / "pids").mkdir()
    yield folder
    for process in running(folder):
        process.kill()


@pytest.mark.parametrize(
    ("fate", "fit_timeout", "error", "started"),
    [("die", None, "died twice", 8), ("hold the GIL", 2, "fit_timeout", 5)],
)
def test_a_lost_fit_fails_its_trial_and_leaves_no_process(fate, fit_timeout, error, started, pids):
    record = study_with(fate, pids, fit_timeout=fit_timeout)
    assert list(record.trials["status"]) == ["failed", "complete"]
    assert error in record.trials["error"][0]
    assert len(list(pids.iterdir())) == started
    wait_until(lambda: not running(pids), 30)


@pytest.mark.parametrize(("fate", "kill"), [("hold the GIL", os.killpg), ("sleep", os.kill)])
def test_a_killed_driver_leaves_no_process(fate, kill, pids):
    script = f"from tests.execution.test_processes import study_with; study_with({fate!r}, {str(pids)!r})"
    driver = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, start_new_session=True)
    try:
        wait_until(lambda: len(running(pids)) == 5)
        for process in psutil.Process(driver.pid).children():
            (pids / str(process.pid)).touch()
        kill(driver.pid, signal.SIGKILL)
        wait_until(lambda: not running(pids), 30)
    finally:
        end(driver)


def test_a_finished_study_leaves_no_worker_or_watchdog():
    before = set(psutil.Process().children())
    record_of(X, Y, n_jobs=2, **RIDGE)
    left = set(psutil.Process().children()) - before
    assert all("resource_tracker" in " ".join(process.cmdline()) for process in left)


def test_a_worker_that_is_killed_between_fits_costs_no_fit(monkeypatch):
    def submit(self, jobs, submit=pool.Pool.submit):
        if not killed:
            worker = self.workers[0]
            assert worker.pipe.poll(60)  # it is ready, and has no job yet
            os.kill(worker.pid, signal.SIGKILL)
            killed.append(worker)
        submit(self, jobs)

    killed = []
    monkeypatch.setattr(pool.Pool, "submit", submit)
    assert numbers_of(record_of(X, Y, n_jobs=2, **RIDGE)) == numbers_of(record_of(X, Y, **RIDGE))
    assert killed[0].process.exitcode == -signal.SIGKILL


def numbers_in_a_daemon():
    return numbers_of(record_of(X, Y, n_jobs=2, **RIDGE)), multiprocessing.current_process().daemon


def test_a_study_has_workers_inside_a_multiprocessing_pool():
    with multiprocessing.get_context("spawn").Pool(1) as outer:
        assert outer.apply(numbers_in_a_daemon) == (numbers_of(record_of(X, Y, **RIDGE)), True)


def test_there_may_be_more_workers_than_one_call_can_wait_for(monkeypatch):
    def limited_wait(pipes, timeout=None, wait=connection.wait):
        assert len(pipes) <= 2
        return wait(pipes, timeout)

    monkeypatch.setattr(pool, "PIPES_PER_WAIT", 2)
    monkeypatch.setattr(connection, "wait", limited_wait)
    assert numbers_of(record_of(X, Y, n_jobs=3, **RIDGE)) == numbers_of(record_of(X, Y, **RIDGE))
