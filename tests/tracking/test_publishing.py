"""The end of a study, on a real server that is slow, limits its rate, or lacks a feature."""

import os
from collections import Counter
from email.utils import formatdate
from pathlib import Path
from time import time

import mlflow
import pytest
from mlflow import MlflowClient

import mlsel_plugin as mlsel
from mlsel_plugin.tracking.store import failures
from tests.commands import call_json
from tests.servers import Proxy, RateLimit
from tests.tracking.studies import assert_predicts_as, run_small
from tests.trees import tree_of


@pytest.fixture
def proxy(stock_server, monkeypatch):
    with Proxy(stock_server) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        monkeypatch.setattr(failures, "_paused_until", {})
        proxy.client = MlflowClient(stock_server.url)
        yield proxy


def answering(reply, *parts):
    return lambda method, path: reply if any(part in path for part in parts) else None


def uploads(proxy):
    return Counter(path for method, path, _ in proxy.seen if method == "PUT")


def assert_record_is_safe(proxy, result):
    run = proxy.client.get_run(result.run_id)
    assert (run.info.status, run.data.metrics["test_rmse"]) == ("FINISHED", result.estimate.value)
    assert mlsel.load(result.run_id, tracking_uri=proxy.client.tracking_uri).estimate == result.estimate
    return run.data.tags


def test_a_rate_limit_is_waited_out_and_no_upload_starts_again(proxy):
    proxy.fault = limit = RateLimit(requests=14, seconds=1)
    result = run_small(experiment="limited")
    assert result.uploaded and proxy.faults >= 2
    assert limit.most_refused <= 2  # one for each of the two threads
    assert max(uploads(proxy).values()) <= 2
    proxy.fault = lambda method, path: None
    assert_predicts_as(mlsel.load(result.run_id).model, result)


def test_a_pause_that_is_too_long_is_not_broken_and_sync_sends_only_the_rest(proxy, monkeypatch, capsys):
    monkeypatch.setenv("MLSEL_PATIENCE", "0.2")
    proxy.fault = answering((429, {"Retry-After": formatdate(time() + 3600, usegmt=True)}), "python_env.yaml")
    result = run_small(experiment="paused")
    assert (result.uploaded, proxy.faults) == (False, 1) and "mlsel sync" in capsys.readouterr().err
    assert "mlsel.model_uri" not in assert_record_is_safe(proxy, result)
    proxy.fault = lambda method, path: None
    failures._paused_until.clear()  # as in a new process
    assert [line["status"] for line in call_json("sync")] == ["complete"]
    assert [Path(path).name for path, times in uploads(proxy).items() if times > 1] == ["python_env.yaml"]
    assert_predicts_as(mlsel.load(result.run_id).model, result)
    assert (
        len(proxy.client.search_logged_models([proxy.client.get_run(result.run_id).info.experiment_id])) == 1
    )


def test_requests_that_hang_lose_and_double_nothing(proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    hangs = ["experiments/search", "runs/create", "model-versions/create"]

    def hang_once(method, path):
        if hangs and path.endswith(hangs[0]):
            del hangs[0]
            return "hang"
        return None

    proxy.fault = hang_once
    result = run_small(experiment="hung", register="hung")
    assert not hangs and len(tree_of(proxy.client, result.run_id)) == 3
    assert len(proxy.client.search_model_versions("name='hung'")) == 1
    assert len(call_json("list", "--experiment", "hung")) == 1


def test_extras_that_a_server_cannot_do_become_notes(proxy, capsys):
    proxy.fault = answering((404, {}), "logged-models", "registered-models", "experiment-tag")
    result = run_small(experiment="plain", register="m")
    said, tags = capsys.readouterr().err, assert_record_is_safe(proxy, result)
    assert result.uploaded and result.model_uri == tags["mlsel.model_uri"] == f"runs:/{result.run_id}/model"
    assert (
        said.index("no logged models")
        < said.index("unlikely to take")
        < said.index("could not be registered")
    )
    assert "could not be registered" in tags["mlsel.notes"] and "views could not" in tags["mlsel.notes"]
    assert_predicts_as(mlflow.pyfunc.load_model(result.model_uri), result)
    assert not list(Path(os.environ["MLSEL_HOME"]).iterdir())


@pytest.mark.parametrize("status", [413, 500])
def test_a_model_that_the_server_does_not_take_is_kept_here(status, proxy, monkeypatch, capsys):
    monkeypatch.setenv("MLSEL_PATIENCE", "0.2")
    proxy.fault = answering((status, {}), "model.pkl")
    result = run_small(experiment="small")
    kept = Path(os.environ["MLSEL_HOME"], "models", result.run_id)
    assert_record_is_safe(proxy, result)
    assert result.model_uri is None and str(kept) in capsys.readouterr().err
    assert_predicts_as(mlflow.pyfunc.load_model(kept), result)
