"""The projects, through `mlflow run`, and the package as it is installed elsewhere."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from ruamel.yaml import YAML

import mlsel_plugin as mlsel
from mlsel_plugin import MlselError
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.files.studyfile import Origin, load_study
from tests.commands import MLSEL, ROOT, call_json, environment_without_mlsel, write_study
from tests.trees import tree_of

pytestmark = pytest.mark.slow

MLFLOW_RUN = [sys.executable, "-m", "mlflow", "run"]
GIT = ["git", "-c", "user.name=ada", "-c", "user.email=ada@example.org"]
PACKAGE = (
    "mlsel_plugin",
    "projects",
    "MLproject",
    "python_env.yaml",
    "pyproject.toml",
    "README.md",
    "LICENSE",
)


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git URL with the files as they are now. MLflow clones a folder only if it does not exist."""
    folder = tmp_path_factory.mktemp("repository")
    run(*GIT, "init", "--bare", folder / "bare.git")
    for command in (["add", *PACKAGE], ["commit", "-m", "Add mlsel"]):
        run(*GIT, f"--git-dir={folder}/bare.git", f"--work-tree={ROOT}", *command, cwd=ROOT)
    return f"file://{folder}/bare"


@pytest.fixture
def default_store(empty_store):
    """In the caller's folder, with no setting that names it."""
    return MlflowClient(f"sqlite:///{Path(shutil.copy(empty_store, '.')).absolute()}")


def only_study(client):
    """MLflow's own run must be the study, and not a parent of it."""
    (top,) = [each for each in client.search_runs(["0"]) if "mlflow.parentRunId" not in each.data.tags]
    assert (top.data.tags["mlsel.level"], top.data.tags["mlflow.source.type"]) == ("study", "PROJECT")
    assert {each["status"] for each in tree_of(client, top.info.run_id).values()} == {"FINISHED"}
    return top


def test_the_root_project_runs_a_real_study_with_no_parameter(default_store):
    out = run(*MLFLOW_RUN, ROOT, "--backend", "mlsel").stdout
    study = only_study(default_store)
    assert study.info.run_name == "breast-cancer" and "logistic beats tree" in out
    assert 0.93 < study.data.metrics["test_accuracy_low"] < study.data.metrics["test_accuracy"] < 0.99
    assert len(tree_of(default_store, study.info.run_id)) > 1000


def test_the_readme_shows_the_real_answer_of_its_command(default_store):
    shown = (ROOT / "README.md").read_text().partition("```text\n")[2].partition("```")[0]
    out = run(*MLSEL, "run", ROOT / "projects/credit/applicants.csv", "--target", "Status").stdout
    assert shown.startswith("Selected")
    assert [line for line in shown.splitlines() if line.removesuffix("...") not in out] == []


@pytest.mark.parametrize("how", ["--backend=mlsel", "--env-manager=local"])
def test_a_git_url_runs_the_callers_study(how, repository, default_store, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write_study()
    run(*MLFLOW_RUN, repository, how, "-P", "study=study.yaml", "-P", "set=seed=7")
    study = only_study(default_store)
    assert (study.data.params["mlsel.seed"], len(tree_of(default_store, study.info.run_id))) == ("7", 26)
    assert call_json("show", study.info.run_id)["selected"]["candidate"] == "ridge"


def test_a_mistake_fails_the_run_of_mlflow_run(default_store):
    write_study()
    options = "--backend=mlsel", "--run-name=mine", "-P", "study=study.yaml", "-P", "set=sed=1"
    done = run(*MLFLOW_RUN, ROOT, *options, status=2)
    assert 'Did you mean "seed"?' in done.stderr and "Traceback" not in done.stderr
    (failed,) = default_store.search_runs(["0"])
    assert (failed.info.status, failed.info.run_name) == ("FAILED", "mine")


def test_a_copied_project_runs_by_another_entry_point(default_store):
    shutil.copytree(ROOT / "projects/curve", "my copy")
    run(*MLFLOW_RUN, "my copy", "--backend=mlsel", "-e", "holdout", "-P", "set=report=false")
    assert only_study(default_store).data.params["mlsel.protocol"] == "holdout"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_a_study_outside_the_checkout(source, repository, uri, tmp_path):
    settings, wanted = environment_without_mlsel(tmp_path / "env"), f"git+{repository}.git"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
        wanted = next(tmp_path.glob("*.whl"))
        assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wanted).namelist()} == {
            "mlsel_plugin",
            "mlsel",
        }
    pip = ["python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(*pip, wanted, env=settings)
    write_study()
    command = [tmp_path / "env/bin/mlsel", "run", "study.yaml", "--json", "--set", "report=true"]
    result = json.loads(run(*command, env=settings).stdout)
    assert "report.html" in [file.path for file in MlflowClient(uri).list_artifacts(result["run_id"])]
    assert mlsel.load(result["run_id"]).model.predict(pd.read_csv("table.csv")).shape == (60,)


@pytest.mark.slow
def test_the_release_gate_promotes_a_good_challenger_and_fails_a_bad_one(default_store):
    command = *MLFLOW_RUN, ROOT / "projects/release_gate", "--backend=mlsel", "-P", "experiment=homes"
    run(*command, "-e", "champion")
    assert "MAE at most 30000" in run(*command, "-P", "set=data.features=[frontage]", status=4).stdout
    assert len(default_store.search_model_versions("name='homes'")) == 1
    assert "models:/homes/2" in run(*command).stdout
    run(*command, "-e", "evaluate", "-P", "require=mae=1000", status=4)
    assert default_store.get_registered_model("homes").aliases == {"champion": 1}
    assert "Promoted" in run(*command, "-e", "evaluate").stdout
    assert default_store.get_registered_model("homes").aliases == {"champion": 2}
    assert not default_store.search_runs(["0"])


def test_the_projects_environment_has_the_packages_dependencies():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert YAML().load(ROOT / "python_env.yaml")["dependencies"] == needs


def project(name, *overrides):
    study = load_study(Origin("study.yaml", str(ROOT / "projects" / name), None, ["n_jobs=1", *overrides]))
    done = run_study(study)
    return done.record.conclusions, done.evidence


@pytest.mark.parametrize(
    "protocol",
    ["{kind: nested}", "{kind: holdout, validation: 0.25, test: 0.25}", "{kind: kfold, test: 0.25}"],
)
def test_training_error_falls_with_the_degree_while_test_error_turns_up(protocol):
    searches = project("curve", f"protocol={protocol}", "candidates.rbf_free.trials=2")[1].searches
    search = searches["polynomial", 0]
    train = [trial.train["mse"] for trial in search.trials]
    test = [search.oracle[trial.number].held["mse"] for trial in search.trials]
    assert train == sorted(train, reverse=True)
    assert test[0] > min(test) < test[-1] and 3 <= test.index(min(test)) <= 10


def test_ordinary_folds_flatter_the_grouped_project():
    (grouped, _), (ordinary, _) = project("chick_weight"), project("chick_weight", "data.groups=false")
    assert (grouped.estimate.value, ordinary.estimate.value) == pytest.approx((38.4, 28.0), abs=1)
    with pytest.raises(MlselError, match=r"--set data\.groups=chick"):
        project("chick_weight", "data.groups=null")


@pytest.mark.parametrize("name", ["diabetes", "seatbelts"])
def test_a_project_beats_its_baseline(name):
    found = project(name, "trials=5")[0]
    assert found.baseline.skill > 0.2 and found.estimate.approximate == (name == "seatbelts")


def test_the_project_of_several_sites_tests_a_block_of_features():
    found = project("london_schools", "protocol.inner=2")[0]
    (pair,) = found.comparisons
    assert pair.winner is None and -0.03 < pair.low < 0 < pair.high < 0.03
    assert found.baseline.comparison.winner == "procedure" and found.importance[0].feature == "reading_score"
    assert [each.rows for each in found.subgroups["sex"]] == [2436, 1623]


def test_the_credit_project_beats_refusing_everyone():
    found = project("credit", "protocol.outer=3", "candidates.boosting.space.max_iter=[5]")[0]
    assert found.baseline.estimate.value == pytest.approx(3200 / 4454, abs=1e-3)
    assert found.estimate.high < 0.6 and 0.1 < found.selected.threshold < 0.25  # in theory 1 / (1 + 5)
