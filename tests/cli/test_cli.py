import io
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from mlflow.entities import ViewType
from scipy import stats

import mlsel_plugin as mlsel
from tests.commands import SMALL, call, call_json, finish, launch, write_study
from tests.support import messy_table
from tests.trees import runs_of


@pytest.fixture(autouse=True)
def small_study(own_folder):
    write_study()


def run(*keys, file="study.yaml"):
    return call_json("run", file, *(part for key in keys for part in ("--set", key)))["run_id"]


@pytest.mark.slow
def test_the_summary_starts_with_the_answer_and_pipes_get_no_bar():
    out, err = finish(launch("run", "study.yaml"))
    assert re.match(
        r"Selected +ridge \(alpha=1\)\nTest RMSE +\S+ +95% interval \S+ to \S+ +nested CV, 2 x 2 folds\n", out
    )
    assert "mlsel ui" in out and "\x1b" not in out + err and "Fits" not in err
    assert Path("mlflow.db").exists()


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_json_is_alone_on_stdout(uri):
    ours, theirs = pty.openpty()
    noisy = "candidates={svr: {model: sklearn.svm.SVR, params: {verbose: true}}}"
    process = launch("run", "study.yaml", "--json", "--set", noisy, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    assert json.loads(process.communicate()[0])["selected"]["candidate"] == "svr"
    assert b"Fits" in shown and b"left" in shown and b"LibSVM" in shown


@pytest.mark.parametrize("arguments", [["--help"], ["run", "study.yaml", "--set", "metric=mes"]])
def test_help_and_mistakes_do_not_import_mlflow(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mlsel_plugin", *arguments], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and "mlflow" not in imported
    if "run" in arguments:
        assert done.returncode == 2 and not Path("mlflow.db").exists()
        assert 'Error: study.yaml: metric: There is no metric "mes". Did you mean "mse"?' in imported
    else:
        assert "numpy" not in imported


def test_a_study_that_fails_exits_1(uri):
    assert (
        "Every candidate failed"
        in call("run", "study.yaml", "--set", "candidates.ridge.space.alpha=[-1]", status=1).stderr
    )


@pytest.mark.slow
def test_a_dry_run_shows_the_plan_and_logs_nothing():
    plan = call_json("run", "table.csv", "--target", "y", "--dry-run")
    assert (plan["task"], plan["metric"], plan["fits"]) == ("regression", "rmse", (5 + 1 + 7) * 15 + 3)
    thorough = call_json("run", "table.csv", "--target", "y", "--set", "preset=thorough", "--dry-run")
    assert thorough["fits"] == (5 + 1 + 7 + 4 + 7 + 1) * 15 + 6
    assert plan["splits"]["outer"] == {"count": 5, "train": [48, 48], "held": [12, 12]}
    assert re.search(r"y +target\na +feature \(number\)", call("run", "study.yaml", "--dry-run").stdout)
    assert not Path("mlflow.db").exists()


@pytest.mark.slow
def test_a_messy_table_from_init_to_predictions(uri):
    table, y = messy_table()
    table.assign(id=range(120), y=pd.cut(y, [-9, 3, 99], labels=["low", "=high"])).to_csv(
        "t.csv", sep=";", index=False
    )
    assert (
        "overwrite it with --force"
        in call("init", "t.csv", "--target", "y", "--set", "data.read.sep=;", status=2).stderr
    )
    call("init", "t.csv", "--target", "y", "--set", "data.read.sep=;", "--force")
    assert re.search(r"drop: \[id\] +#", Path("study.yaml").read_text())
    quick = ["--set", "protocol={kind: holdout}", "--set", "n_jobs=1"]
    bare = call(
        "run", "t.csv", "--target", "y", "--set", "data.read.sep=;", "--set", "data.drop=id", *quick, "--json"
    )
    assert "Assumed: task classification" in bare.stderr
    result = call_json("run", "study.yaml", *quick)
    assert result["candidates"] == json.loads(bare.stdout)["candidates"]

    new = table.head(5).rename(columns=str.upper)
    new[new.columns[::-1]].to_csv("new.csv", sep=";", index=False)
    written = pd.read_csv(io.StringIO(call("predict", result["run_id"], "new.csv", "--proba").stdout))
    model = mlsel.load(result["run_id"]).model
    assert list(written["prediction"]) == [label.replace("=", "'=") for label in model.predict(table.head(5))]
    assert written[["proba_=high", "proba_low"]].to_numpy() == pytest.approx(
        model.predict_proba(table.head(5))
    )
    new.drop(columns=["SIZE", "DAY"]).to_csv("short.csv", sep=";", index=False)
    assert '"size", "day"' in call("predict", result["run_id"], "short.csv", status=2).stderr
    new.assign(SIZE="big").to_csv("odd.csv", sep=";", index=False)
    assert "held numbers in training" in call("predict", result["run_id"], "odd.csv", status=2).stderr
    assert "is the input" in call("predict", result["run_id"], "new.csv", "-o", "new.csv", status=2).stderr


def test_list_show_and_delete(client):
    assert call_json("list") == []
    first, second = run("name=first"), run("name=second", "experiment=other")
    assert [study["name"] for study in call_json("list")] == ["second", "first"]
    assert "test rmse" in call("list", "--experiment", "other").stdout
    assert call("show", first[:7], "--html", "page.html").stdout.startswith("Selected")
    assert 'id="methods"' in Path("page.html").read_text()
    child = next(each for each in runs_of(client, first) if each.info.run_id != first).info.run_id
    assert f"Its study is {first}" in call("show", child, status=2).stderr
    assert "has no study" in call("show", "0" * 32, status=2).stderr
    assert "not a run id" in call("show", "x' OR 1", status=2).stderr

    assert call_json("delete", first)["deleted"] == 26
    assert (runs_of(client, first), len(runs_of(client, second))) == ([], 26)
    experiments = [each.experiment_id for each in client.search_experiments()]
    assert len(client.search_runs(experiments, run_view_type=ViewType.DELETED_ONLY)) == 26


def test_compare_pairs_studies_that_share_rows_and_splits(uri):
    folds = "protocol.outer=5"
    full, fewer, reseeded = run(folds), run(folds, "data.drop=[c]"), run(folds, "seed=1")
    other = run(folds, "data.target=a")
    by_folds = run(folds, "data.drop=[c]", "interval=folds")
    pair, by_rows = (call_json("compare", full, each)["comparisons"][0] for each in (by_folds, fewer))
    assert (pair["method"], by_rows["method"], by_rows["difference"]) == ("folds", "rows", pair["difference"])
    a, b = ([fold.test for fold in mlsel.load(each).candidates["ridge"].folds] for each in (full, fewer))
    t = stats.ttest_rel(a, b).statistic * (1 / 5 / (1 / 5 + 1 / 4)) ** 0.5
    assert pair["p_value"] == pytest.approx(2 * stats.t.sf(abs(t), 4))
    assert "beats" in call("compare", full, fewer, "--metric", "rmse").stdout
    apart = call_json("compare", full, reseeded, other)
    assert apart["comparisons"] == []
    assert [each["differs"] for each in apart["unpaired"]][:2] == [["outer splits"], ["target"]]
    assert "p =" not in call("compare", full, reseeded).stdout


def test_the_command_takes_over_only_a_run_that_is_no_study_yet(client, monkeypatch):
    outer = client.create_run("0", run_name="given").info.run_id
    client.log_param(outer, "seed", "theirs")
    monkeypatch.setenv("MLFLOW_RUN_ID", outer)
    assert run() == outer and client.get_run(outer).info.run_name == "given"
    assert client.get_run(run()).data.tags["mlflow.parentRunId"] == outer


def test_a_study_file_names_its_own_store(uri):
    write_study(SMALL + f"tracking_uri: {uri}\n")
    del os.environ["MLFLOW_TRACKING_URI"]
    assert call_json("show", run(), "--tracking-uri", uri)["uploaded"]
