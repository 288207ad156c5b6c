"""A delivered model stands alone."""

import json
import pickle
import subprocess
import threading
from pathlib import Path

import joblib
import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.tracking.delivery import shipping
from tests.commands import environment_without_mlsel
from tests.delivery.frames import save
from tests.estimators import Moody, Spy
from tests.servers import HOST, answers, end, free_port, wait_until
from tests.support import linear_data, messy_table, numbered_data

TABLE, Y = messy_table()
NEW = TABLE.head(4).assign(town=["Oslo", None, "unseen", "Köln"], rooms=[1, None, 2, 3])


def deliver(X, y, candidate, **more):
    return mlsel.run(
        X,
        y,
        candidates={"m": candidate},
        protocol=mlsel.KFoldCV(2, test=0.2),
        trials=2,
        n_jobs=1,
        report=False,
        **more,
    )


@pytest.fixture
def without_mlsel(tmp_path):
    settings = environment_without_mlsel(tmp_path / "env")
    (tmp_path / "env/bin/uvicorn").write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    (tmp_path / "env/bin/uvicorn").chmod(0o755)
    return settings


@pytest.mark.slow
def test_it_is_served_without_mlsel_on_raw_rows(uri, without_mlsel):
    labels = np.where(Y > 4, "dear", "cheap")
    result = deliver(TABLE, labels, Candidate(RandomForestClassifier(5), preprocess="auto"), final="average")
    url = f"http://{HOST}:{(port := free_port())}"
    command = ["python", "-m", "mlflow", "models", "serve", "-m", result.model_uri, "--env-manager", "local"]
    server = subprocess.Popen(
        [*command, "-h", HOST, "-p", str(port)], env=without_mlsel, start_new_session=True
    )
    try:
        wait_until(lambda: server.poll() is not None or answers(f"{url}/ping"))
        body = {"dataframe_records": json.loads(NEW.to_json(orient="records", date_format="iso"))}
        plain, proba = (
            requests.post(f"{url}/invocations", json=body | more).json()
            for more in ({}, {"params": {"output": "proba"}})
        )
        text = NEW.to_csv(index=False).encode()
        from_csv = requests.post(f"{url}/invocations", text, headers={"Content-Type": "text/csv"}).json()
    finally:
        end(server)
    assert plain == from_csv == {"predictions": list(result.model.predict(NEW))}
    assert [row["dear"] for row in proba["predictions"]] == pytest.approx(
        result.model.predict_proba(NEW)[:, 1]
    )


@pytest.mark.slow
def test_every_kind_of_model_loads_without_mlsel_or_the_users_module(uri, without_mlsel):
    X, y = linear_data()
    texts = list(TABLE["note"])
    cases = [
        (TABLE, Y, Candidate("ridge_polynomial", {"degree": [1]}, preprocess="auto"), "average", NEW),
        (TABLE, Y, Candidate(LGBMRegressor(n_estimators=3), preprocess="auto"), "refit", NEW),
        (X, y, Candidate("rbf_free"), "refit", X[:3]),
        (X, y, Candidate("polynomial"), "best_fold", X[:3]),
        (X, y, Moody(), "refit", X[:3]),
        (texts, Y, make_pipeline(CountVectorizer(), KNeighborsRegressor()), "refit", texts[:3]),
    ]
    results = [deliver(X, y, candidate, final=final) for X, y, candidate, final, _ in cases]
    script = """
import json, pickle, sys, mlflow
asked = pickle.load(sys.stdin.buffer)
print(json.dumps([mlflow.pyfunc.load_model(uri).predict(rows).tolist() for uri, rows in asked]))
"""
    asked = pickle.dumps([(result.model_uri, case[-1]) for result, case in zip(results, cases, strict=True)])
    answered = json.loads(subprocess.check_output(["python", "-c", script], input=asked, env=without_mlsel))
    for result, case, answer in zip(results, cases, answered, strict=True):
        assert answer == pytest.approx(result.model.predict(case[-1]))
    needs = Path(
        mlflow.artifacts.download_artifacts(f"{results[1].model_uri}", dst_path="m"), "requirements.txt"
    ).read_text()
    assert "lightgbm==" in needs and "mlsel" not in needs and all("==" in line for line in needs.split())


def test_it_has_a_signature_an_example_and_its_estimate_in_the_registry(client):
    result = deliver(TABLE, Y, Candidate(KNeighborsRegressor(), preprocess="auto"), register="homes")
    model = mlflow.pyfunc.load_model("models:/homes/1")
    assert model.metadata.signature.inputs.input_names() == list(TABLE)
    assert model.predict(model.input_example) == pytest.approx(result.model.predict(TABLE.head(3)))
    assert mlflow.sklearn.load_model(result.model_uri).predict(NEW) == pytest.approx(
        result.model.predict(NEW)
    )
    due = dict(
        zip(("test_rmse", "test_rmse_low", "test_rmse_high"), dict(result.estimate).values(), strict=False)
    )
    assert {name: float(client.get_model_version("homes", "1").tags[name]) for name in due} == due
    logged = client.get_logged_model(result.model_uri.removeprefix("models:/"))
    assert ({metric.key: metric.value for metric in logged.metrics}, logged.source_run_id) == (
        due,
        result.run_id,
    )


def test_reading_a_study_runs_no_logged_code(client):
    result = deliver(*linear_data(), Moody())
    for folder in (
        client.get_run(result.run_id).info.artifact_uri,
        client.get_logged_model(result.model_uri[8:]).artifact_location,
    ):
        for file in Path(folder).rglob("*.pkl"):
            file.write_bytes(b"not a pickle")
    loaded = mlsel.load(result.run_id)
    assert loaded.to_dict() == result.to_dict() and "<iframe" in loaded._repr_html_()
    with pytest.raises(mlsel.MlselError, match=r"cannot be loaded \(UnpicklingError"):
        loaded.model.predict([[0, 0, 0]])


@pytest.mark.slow
def test_a_live_and_a_loaded_model_are_pickled_for_a_process_without_mlsel(uri, without_mlsel):
    result = deliver(TABLE, Y, Candidate(Moody(), preprocess="auto"))
    for name, model in {"live": result.model, "loaded": mlsel.load(result.run_id).model}.items():
        joblib.dump(model, f"{name}.joblib")
        Path(f"{name}.pkl").write_bytes(pickle.dumps(model))
    script = """
import glob, joblib, json, pickle, sys
rows = pickle.load(sys.stdin.buffer)
files = glob.glob("l*.pkl") + glob.glob("l*.joblib")
models = [pickle.loads(pickle.dumps(joblib.load(name))) for name in files]
print(json.dumps([model.predict(rows).tolist() for model in models]))
"""
    answers = subprocess.check_output(["python", "-c", script], input=pickle.dumps(NEW), env=without_mlsel)
    assert json.loads(answers) == [list(result.model.predict(NEW))] * 4


def test_a_model_that_cannot_be_pickled_is_known_before_the_search():
    lock, notes = threading.Lock(), []
    candidates = {"m": make_pipeline(FunctionTransformer(lambda X: lock and X), KNeighborsRegressor())}
    shipping.check_loggable(study_of(*linear_data(), candidates=candidates), notes.append)
    assert "candidates.m: It cannot be pickled" in notes[0]
    with pytest.raises(mlsel.MlselError, match="remove register"):
        shipping.check_loggable(study_of(*linear_data(), candidates=candidates, register="m"), notes.append)


def test_gaps_that_mlflow_would_merge_are_named_before_the_search():
    table, notes = pd.DataFrame({"town": ["a", None, np.nan] * 40}, dtype=object), []
    model = make_pipeline(OneHotEncoder(), KNeighborsRegressor())
    shipping.check_loggable(study_of(table, Y, candidates={"m": model}), notes.append)
    assert '"town" has gaps of two types' in notes[0]


def test_a_model_that_changes_when_it_is_saved_is_not_logged():
    class Forgetful(Spy):
        def __getstate__(self):
            return vars(self) | {"shift": 1.0}

    with pytest.raises(ValueError, match="predicts other values"):
        save(*numbered_data(), Forgetful())
