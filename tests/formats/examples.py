"""The studies in tests/stored, and the script that stores them with the installed mlsel.

python -m tests.formats.examples FOLDER [EXAMPLE...]
"""

import contextlib
import itertools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from tests.commands import call, call_json
from tests.trees import answer_of, runs_of

OF_THE_MACHINE = ("mlflow.source", "mlflow.user", "mlsel.traceback")
QUICK = "n_jobs: 1\nreport: false\ndetail: trial\n"
CLASSIFIERS = """\
candidates:
  logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.001, 0.01, 0.1]}}
  tree: {model: sklearn.tree.DecisionTreeClassifier, space: {max_depth: [2, -1]}}
"""
FINISHED = {
    "model": f"""\
data: {{path: table.csv, target: label, drop: [y, site, w]}}
protocol: {{outer: 3, inner: 2}}
metrics: [roc_auc, accuracy]
oracle: true
permutations: 2
{CLASSIFIERS}""",
    "one-split": f"""\
data: {{path: table.csv, target: label, groups: site, weight: w, drop: [y]}}
protocol: {{kind: holdout, test: 0.4}}
metric: f1
metrics: [brier]
log_model: false
{CLASSIFIERS}""",
    "no-rows": f"""\
data: {{path: table.csv, target: label, drop: [y, site, w]}}
protocol: {{kind: kfold, folds: 3}}
log_model: false
log_rows: false
{CLASSIFIERS}""",
}
# Each is stopped after so many steps were fitted.
INTERRUPTED_FILES = {
    "file-ranges": (
        25,
        """\
data: {path: table.csv, target: y, features: [x]}
protocol: {outer: 2, inner: 2}
trials: 4
log_model: false
candidates:
  ridge: {model: sklearn.linear_model.Ridge, space: {alpha: {low: 0.01, high: 100, log: true}}}
  free: {model: rbf_free, params: {n_centers: 3}}
""",
    ),
    "file-defaults": (
        18,
        """\
data: {path: table.csv, target: label, drop: [y, site, w]}
protocol: {kind: holdout}
log_model: false
""",
    ),
}
INTERRUPTED_CALLS = {
    "python-ranges": (
        16,
        {
            "candidates": {
                "ridge": mlsel.Candidate(Ridge(), {"alpha": FloatDistribution(0.01, 100, log=True)}),
                "free": mlsel.Candidate("rbf_free", trials=3),
            },
            "protocol": mlsel.NestedCV(2, 2),
            "trials": 12,
            "metric": "mae",
        },
    ),
    "python-defaults": (18, {"protocol": mlsel.Holdout(), "seed": 3}),
}


def write_table():
    random = np.random.default_rng(0)
    x, town = random.normal(size=80).round(3), random.choice(["Köln", "Oslo", "Rome"], 80)
    y = (np.sin(2 * x) + (town == "Oslo") + random.normal(0, 0.3, 80)).round(3)
    columns = {"x": x, "town": town, "site": np.arange(80) // 2, "w": random.integers(1, 4, 80), "y": y}
    pd.DataFrame(columns | {"label": np.where(y > 0.3, "yes", "no")}).to_csv("table.csv", index=False)


def python_data(folder):
    table = pd.read_csv(folder / "table.csv")
    return table[["x"]], table["y"]


def stopping_after(steps):
    """mlsel seeds NumPy before it fits a step."""
    seed, calls = np.random.seed, itertools.count()

    def seed_or_stop(value):
        if next(calls) == steps:
            raise KeyboardInterrupt
        seed(value)

    return patch("numpy.random.seed", seed_or_stop)


def store_runs(client, study, folder):
    lines = []
    for run in sorted(runs_of(client, study), key=lambda run: run.data.tags["mlsel.key"]):
        history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        tags = {k: v for k, v in run.data.tags.items() if not k.startswith(OF_THE_MACHINE)}
        lines.append({
            "run_id": run.info.run_id, "experiment": run.info.experiment_id, "status": run.info.status,
            "tags": tags, "params": run.data.params,
            "metrics": {key: [[m.value, m.step] for m in own] for key, own in history.items()},
        })  # fmt: skip
    (folder / "runs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def store_finished(name, folder):
    Path("study.yaml").write_text(f"name: {name}\n{QUICK}{FINISHED[name]}")
    answer, client = call_json("run", "study.yaml"), MlflowClient()
    store_runs(client, answer["run_id"], folder)
    shutil.copytree(client.get_run(answer["run_id"]).info.artifact_uri, folder / "artifacts")
    if answer["model_uri"]:
        model = client.get_logged_model(answer["model_uri"].removeprefix("models:/"))
        shutil.copytree(model.artifact_location, folder / "model", ignore=shutil.ignore_patterns("__py*"))
        call("predict", answer["run_id"], "table.csv", "--proba", "--output", folder / "predictions.csv")
    return answer


def store_interrupted(name, folder):
    if name in INTERRUPTED_FILES:
        steps, text = INTERRUPTED_FILES[name]
        Path("study.yaml").write_text(f"name: {name}\n{QUICK}{text}")
        answer = call_json("run", "study.yaml")
        with stopping_after(steps):
            call("run", "study.yaml", status=130)
    else:
        steps, settings = INTERRUPTED_CALLS[name]
        settings |= {"name": name, "n_jobs": 1, "report": False, "log_model": False, "detail": "trial"}
        answer = mlsel.run(*python_data(Path()), **settings).to_dict()
        with stopping_after(steps), contextlib.suppress(KeyboardInterrupt):
            mlsel.run(*python_data(Path()), **settings)
    (journal,) = Path("journals").iterdir()
    facts = json.loads((journal / "facts.json").read_text())
    store_runs(MlflowClient(), facts["place"]["study"], folder)
    facts["uri"], facts["place"]["tags"] = "URI", {"mlsel.study": facts["place"]["study"]}
    facts["origin"] = facts["origin"] and facts["origin"] | {"cwd": "CWD"}
    (folder / "journal").mkdir()
    (folder / "journal/facts.json").write_text(json.dumps(facts, indent=1))
    shutil.copy(journal / "journal.db", folder / "journal")
    return answer


def store(name, folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.update(MLSEL_HOME="journals", MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db")
        write_table()
        answer = (store_finished if name in FINISHED else store_interrupted)(name, folder)
        for file in [*Path().glob("*.csv"), *Path().glob("*.yaml")]:
            shutil.copy(file, folder)
    (folder / "answer.json").write_text(json.dumps(answer_of(answer), indent=1))
    # Code that is pickled by value names its file. A name of the same length keeps the pickle valid.
    for source in map(os.fsencode, (Path(mlsel.__file__).parents[1], sys.base_prefix)):
        for file in folder.rglob("*.pkl"):
            file.write_bytes(file.read_bytes().replace(source, b"mlsel".ljust(len(source), b"_")))


if __name__ == "__main__":
    for example in sys.argv[2:] or [*FINISHED, *INTERRUPTED_FILES, *INTERRUPTED_CALLS]:
        store(example, Path(f"{sys.argv[1]}-{example}").absolute())
