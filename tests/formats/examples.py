"""The studies in tests/stored, and the script that stores them with the installed mlsel.

python -m tests.formats.examples FOLDER [EXAMPLE...]
"""

import contextlib
import itertools
import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution
from scipy.stats import loguniform
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer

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
VISITS = "path: table.csv, features: [x, town, day]"
LOGISTIC = "logistic: {model: sklearn.linear_model.LogisticRegression, space: {C: [0.1, 10]}}"
DECISIONS = f"""\
data: {{{VISITS}, target: label, subgroups: [town]}}
protocol: {{outer: 3, inner: 2}}
costs: {{fp: 1, fn: 3}}
metrics: [roc_auc, f1]
threshold: tune
calibrate: sigmoid
importance: true
baseline: {{model: sklearn.linear_model.LogisticRegression, features: [town]}}
candidates:
  {LOGISTIC}
  tree: {{model: sklearn.tree.DecisionTreeClassifier, space: {{max_depth: [1, 3]}}, drop: [day]}}
"""
COUNTS = """\
metric: neg_mean_poisson_deviance
metrics: [mae, neg_median_absolute_error]
log_model: false
candidates:
  poisson: {model: sklearn.linear_model.PoissonRegressor, space: {alpha: [0.01, 1]}}
  tree: {model: sklearn.tree.DecisionTreeRegressor, space: {min_samples_leaf: [5, 10]}}
"""
MONTHS = f"""\
data: {{{VISITS}, target: label}}
protocol: {{outer: 3, inner: 3}}
log_model: false
candidates:
  {LOGISTIC}
"""
EXPLAINED = f"""\
data: {{{VISITS}, target: y}}
protocol: {{outer: 2, inner: 2}}
blend: true
ranges: 0.8
effects: true
learning_curve: true
candidates:
  ridge: {{model: sklearn.linear_model.Ridge, space: {{alpha: [0.1, 10]}}, preprocess: splines}}
  tree: {{model: sklearn.tree.DecisionTreeRegressor, space: {{max_depth: [2, 3]}}, preprocess: trend}}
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
    "decisions": DECISIONS,
    "months": MONTHS,
    "three-classes": f"""\
data: {{{VISITS}, target: grade}}
protocol: {{outer: 2, inner: 2}}
costs: {{low: {{mid: 1, high: 2}}, mid: {{low: 1, high: 1}}, high: {{low: 4, mid: 2}}}}
threshold: tune
calibrate: isotonic
candidates:
  {LOGISTIC}
""",
    "scorer": f"""\
data: {{{VISITS}, target: visits, groups: site, weight: w, subgroups: [town, x]}}
protocol: {{outer: 3, inner: 2}}
importance: true
baseline: {{column: expected}}
{COUNTS}""",
    "scorer-in-time": f"""\
data: {{{VISITS}, target: visits, time: day}}
protocol: {{kind: holdout, test: 0.3}}
{COUNTS}""",
    "quick-model": f"data: {{{VISITS}, target: label}}\n",
    "explained": EXPLAINED,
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
    "file-quick": (60, f"data: {{{VISITS}, target: label}}\nlog_model: false\n"),
    "file-thorough": (
        16,
        f"""\
data: {{{VISITS}, target: visits}}
preset: thorough
protocol: {{outer: 2, inner: 2}}
trials: 2
log_model: false
""",
    ),
    "file-decisions": (30, DECISIONS),
    "file-months": (28, MONTHS),
    "file-explained": (24, EXPLAINED),
    "file-own-class": (
        24,
        """\
data: {path: table.csv, target: visits, features: [x]}
protocol: {outer: 2, inner: 2}
log_model: false
candidates:
  shrunk: {model: shrunk_line.ShrunkLine, space: {share: [0.2, 0.6, 0.9, 1.0]}}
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
    "python-quick": (40, {}),
    "python-scorer": (
        12,
        {
            "candidates": {"logistic": mlsel.Candidate(LogisticRegression(), {"C": loguniform(0.01, 100)})},
            "protocol": mlsel.NestedCV(2, 2),
            "trials": 4,
            "metric": make_scorer(fbeta_score, beta=2),
            "threshold": "tune",
            "baseline": LogisticRegression(C=0.001),
        },
    ),
}
ON_THE_FIRST_TABLE = (
    "model", "one-split", "no-rows", "file-ranges", "file-defaults", "python-ranges", "python-defaults",
)  # fmt: skip
OWN_MODULE = """\
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


class ShrunkLine(RegressorMixin, BaseEstimator):
    def __init__(self, share=1.0):
        self.share = share

    def fit(self, X, y):
        self.slope_, self.intercept_ = np.polyfit(np.asarray(X)[:, 0], y, 1)
        return self

    def predict(self, X):
        return self.intercept_ + self.share * self.slope_ * np.asarray(X)[:, 0]
"""


def write_table():
    random = np.random.default_rng(0)
    x, town = random.normal(size=80).round(3), random.choice(["Köln", "Oslo", "Rome"], 80)
    y = (np.sin(2 * x) + (town == "Oslo") + random.normal(0, 0.3, 80)).round(3)
    columns = {"x": x, "town": town, "site": np.arange(80) // 2, "w": random.integers(1, 4, 80), "y": y}
    pd.DataFrame(columns | {"label": np.where(y > 0.3, "yes", "no")}).to_csv("table.csv", index=False)


def write_visits(file, rows, seed):
    random = np.random.default_rng(seed)
    x, town = random.normal(size=rows).round(3), random.choice(["Köln", "Oslo", "Rome"], rows)
    day = pd.date_range(f"{2020 + seed}-01-01", periods=rows, freq="3D")
    y = (x + (town == "Oslo") + (day.day_of_week > 4) + random.normal(0, 0.6, rows)).round(3)
    columns = {
        "x": x,
        "town": town,
        "day": day,
        "site": np.arange(rows) // 3,
        "w": random.integers(1, 4, rows),
        "expected": np.exp(1 + x / 4).round(1),
        "y": y,
        "visits": random.poisson(np.exp(1 + y / 2)),
        "label": np.where(y > 0.7, "yes", "no"),
        "grade": pd.cut(y, [-np.inf, 0, 1.2, np.inf], labels=["low", "mid", "high"]),
    }
    pd.DataFrame(columns).to_csv(file, index=False)


def python_data(folder, name):
    table = pd.read_csv(folder / "table.csv")
    return table[["x"]], table["label" if name == "python-scorer" else "y"]


def readings_of(result, columns):
    """What a result works out only when it is asked."""
    fields = ("a", "b", "difference", "low", "high", "p_value")
    return {
        "compare": {
            metric: [{field: getattr(pair, field) for field in fields} for pair in result.compare(metric)]
            for metric in result.estimates
        },
        "by": {column: json.loads(result.by(column).to_json(double_precision=15)) for column in columns},
    }


def write_json(file, content):
    file.write_text(json.dumps(content, indent=1))


def stopping_after(steps):
    """mlsel seeds NumPy before it fits a step."""
    seed, calls = np.random.seed, itertools.count()

    def seed_or_stop(value):
        if next(calls) == steps:
            raise KeyboardInterrupt
        seed(value)

    return patch("numpy.random.seed", seed_or_stop)


def store_study_runs(client, study, folder):
    store_runs(client, sorted(runs_of(client, study), key=lambda run: run.data.tags["mlsel.key"]), folder)


def store_runs(client, runs, folder):
    lines = []
    for run in runs:
        history = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
        tags = {k: v for k, v in run.data.tags.items() if not k.startswith(OF_THE_MACHINE)}
        lines.append({
            "run_id": run.info.run_id, "experiment": run.info.experiment_id, "status": run.info.status,
            "tags": tags, "params": run.data.params,
            "metrics": {key: [[m.value, m.step] for m in own] for key, own in history.items()},
        })  # fmt: skip
    (folder / "runs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def more_of(answer):
    """The flag for all that the study's model can predict."""
    return "--range" if answer.get("ranges") else "--proba"


def store_finished(name, folder):
    Path("study.yaml").write_text(f"name: {name}\n{QUICK}{FINISHED[name]}")
    answer, client = call_json("run", "study.yaml"), MlflowClient()
    store_study_runs(client, answer["run_id"], folder)
    shutil.copytree(client.get_run(answer["run_id"]).info.artifact_uri, folder / "artifacts")
    if answer["model_uri"]:
        model = client.get_logged_model(answer["model_uri"].removeprefix("models:/"))
        shutil.copytree(model.artifact_location, folder / "model", ignore=shutil.ignore_patterns("__py*"))
        call(
            "predict", answer["run_id"], "table.csv", more_of(answer), "--output", folder / "predictions.csv"
        )
    columns = {"decisions": ["town"], "scorer": ["town", "x", "site"], "scorer-in-time": ["day"]}
    write_json(folder / "readings.json", readings_of(mlsel.load(answer["run_id"]), columns.get(name, [])))
    if name == "quick-model":
        store_evaluation(client, answer["run_id"], folder / "evaluation")
    return answer


def store_evaluation(client, study, folder):
    folder.mkdir()
    write_visits(folder / "new.csv", 40, seed=1)
    run = client.get_run(call_json("evaluate", study, shutil.copy(folder / "new.csv", "new.csv"))["run_id"])
    children = client.search_runs(["0"], f"tags.`mlflow.parentRunId` = '{run.info.run_id}'")
    store_runs(client, [run, *children], folder)
    shutil.copytree(run.info.artifact_uri, folder / "artifacts")


def store_pickles(name, folder):
    table = pd.read_csv("table.csv", parse_dates=["day"])
    settings = {"name": name, "report": False, "detail": "fold"}
    X = table[["x", "town", "day"]]
    logistic = mlsel.Candidate(LogisticRegression(), {"C": [0.1, 10]}, preprocess="auto")
    result = mlsel.run(
        X,
        table["label"],
        candidates={"logistic": logistic, "plain": mlsel.Candidate(LogisticRegression(), features=["x"])},
        protocol=mlsel.NestedCV(3, 2),
        costs={"fp": 1, "fn": 3},
        metrics=["roc_auc"],
        threshold="tune",
        calibrate="sigmoid",
        subgroups=["town"],
        importance=True,
        n_jobs=1,
        **settings,
    )
    (folder / "result.pkl").write_bytes(pickle.dumps(result))
    write_json(folder / "readings.json", readings_of(result, ["town"]))
    predictions = {"label": result.model.predict(X), "proba_yes": result.model.predict_proba(X)[:, 1]}

    spaces = {
        "grid": {"param_grid": {"alpha": [0.1, 10, 1000]}},
        "random": {"param_distributions": {"alpha": loguniform(0.1, 100)}, "n_iter": 3},
    }
    for kind, space in spaces.items():
        search = mlsel.NestedSearchCV(Ridge(), **space, cv=2, n_jobs=1, settings=settings)
        search.fit(table[["x", "w"]], table["y"])
        (folder / f"{kind}-search.pkl").write_bytes(pickle.dumps(search))
        write_json(folder / f"{kind}-search.json", findings_of(search))
        predictions[kind] = search.predict(table[["x", "w"]])
    pd.DataFrame(predictions).to_csv(folder / "predictions.csv", index=False)
    return result.to_dict()


def findings_of(search):
    return {
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "mean_test_score": list(search.cv_results_["mean_test_score"]),
        "estimate": [search.estimate_.value, search.estimate_.low, search.estimate_.high],
        "result": answer_of(search.result_.to_dict()),
    }


def store_interrupted(name, folder):
    if name in INTERRUPTED_FILES:
        steps, text = INTERRUPTED_FILES[name]
        Path("study.yaml").write_text(f"name: {name}\n{QUICK}{text}")
        if "shrunk_line" in text:
            Path("shrunk_line.py").write_text(OWN_MODULE)
        answer = call_json("run", "study.yaml")
        with stopping_after(steps):
            call("run", "study.yaml", status=130)
    else:
        steps, settings = INTERRUPTED_CALLS[name]
        settings |= {"name": name, "n_jobs": 1, "report": False, "log_model": False, "detail": "trial"}
        answer = mlsel.run(*python_data(Path(), name), **settings).to_dict()
        with stopping_after(steps), contextlib.suppress(KeyboardInterrupt):
            mlsel.run(*python_data(Path(), name), **settings)
    (journal,) = Path("journals").iterdir()
    facts = json.loads((journal / "facts.json").read_text())
    store_study_runs(MlflowClient(), facts["place"]["study"], folder)
    facts["uri"], facts["place"]["tags"] = "URI", {"mlsel.study": facts["place"]["study"]}
    facts["origin"] = facts["origin"] and facts["origin"] | {"cwd": "CWD"}
    (folder / "journal").mkdir()
    (folder / "journal/facts.json").write_text(json.dumps(facts, indent=1))
    shutil.copy(journal / "journal.db", folder / "journal")
    return answer


EXAMPLES = {
    **dict.fromkeys(FINISHED, store_finished),
    **dict.fromkeys([*INTERRUPTED_FILES, *INTERRUPTED_CALLS], store_interrupted),
    "pickles": store_pickles,
}


def store(name, folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.update(MLSEL_HOME="journals", MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db")
        if name in ON_THE_FIRST_TABLE:
            write_table()
        else:
            write_visits("table.csv", 90, seed=0)
        if name.endswith("months"):  # format 2 took these for categories
            table = pd.read_csv("table.csv", parse_dates=["day"])
            table.assign(day=table["day"].dt.strftime("%b-%y")).to_csv("table.csv", index=False)
        answer = EXAMPLES[name](name, folder)
        for file in ["table.csv", *Path().glob("*.yaml"), *Path().glob("*.py")]:
            shutil.copy(file, folder)
    write_json(folder / "answer.json", answer_of(answer))
    # Code that is pickled by value names its file. A name of the same length keeps the pickle valid.
    for source in map(os.fsencode, (Path(mlsel.__file__).parents[1], sys.base_prefix)):
        for file in folder.rglob("*.pkl"):
            file.write_bytes(file.read_bytes().replace(source, b"mlsel".ljust(len(source), b"_")))


if __name__ == "__main__":
    for example in sys.argv[2:] or EXAMPLES:
        store(example, Path(f"{sys.argv[1]}-{example}").absolute())
