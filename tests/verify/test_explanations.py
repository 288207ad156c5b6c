"""Feature sets, subgroups, the analyses and a baseline column: resumed, loaded, used and audited."""

import json
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import mlsel_plugin as mlsel
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.search.fitting.fitter import Fitter
from tests.commands import call, call_json, write_study

STUDY = """
data: {path: table.csv, target: y, subgroups: Site, drop: [site, old]}
protocol: {outer: 2, inner: 2}
n_jobs: 1
report: false
detail: fold
importance: true
effects: true
learning_curve: true
baseline: {column: old}
candidates:
  few: {model: sklearn.linear_model.Ridge, features: [c, b]}
  one: {model: sklearn.linear_model.Ridge, drop: [b, c]}
"""


@pytest.mark.slow
def test_every_part_outlives_a_stop_and_is_audited(client, monkeypatch):
    write_study(STUDY)
    table = pd.read_csv("table.csv")
    table = table.assign(site=["north", "south"] * 30, old=table["a"])
    table.to_csv("table.csv", index=False)
    due = run_study(load_study(Origin("study.yaml", "."))).record.conclusions
    fit, made = Fitter.run, []

    def stop_once_at_the_baseline(self, job):
        made.append(job)
        if job.kind == "baseline" and sum(each.kind == "baseline" for each in made) == 1:
            raise KeyboardInterrupt
        return fit(self, job)

    monkeypatch.setattr(Fitter, "run", stop_once_at_the_baseline)
    call("run", "study.yaml", status=130)
    run_id = call_json("list")[0]["run_id"]
    answer = call_json("resume", run_id)
    assert sum(job.kind == "refit" and "model" not in job.keep for job in made) == 4
    assert answer == answer | json.loads(due.model_dump_json())

    result = mlsel.load(run_id)
    assert result.by("site")["value"].tolist() == [each.value for each in due.subgroups["site"]]
    assert result.importance["feature"].tolist() == ["c", "b", "a"]
    assert result.effects["feature"].unique().tolist() == ["c", "b", "a"]
    assert result.learning_curve["value"].iloc[-1] == result.estimate.value

    table[["b", "c", "y"]].to_csv("new.csv", index=False)
    predicted = result.model.predict(table)
    assert mlflow.pyfunc.load_model(result.model_uri).predict(table[["b", "c"]]) == pytest.approx(predicted)
    call("predict", run_id, "new.csv", "--output", "out.csv")
    assert pd.read_csv("out.csv")["prediction"].to_numpy() == pytest.approx(predicted)
    error = ((table["y"] - predicted) ** 2).mean() ** 0.5
    assert call_json("evaluate", run_id, "new.csv")["estimates"][0]["value"] == pytest.approx(error)

    def problems(data="table.csv", status=1):
        verdict = call_json("verify", run_id, "--data", data, "--fits", "99", status=status)
        return " ".join([problem["message"] for problem in verdict["problems"]] + verdict["skipped"])

    assert problems(status=0) == ""
    table.assign(site=sorted(table["site"]), old=0).to_csv("other.csv", index=False)
    assert 'subgroups by "site" differ' in (said := problems("other.csv")) and '"old", differs' in said

    folder = Path(client.download_artifacts(run_id, "mlsel", "."))
    summary = json.loads((folder / "study.json").read_text())
    summary["conclusions"]["subgroups"]["site"][0]["low"] *= 1.1
    (folder / "study.json").write_text(json.dumps(summary))
    importance = pd.read_parquet(folder / "importance.parquet")
    importance.assign(value=importance["value"] * 2).to_parquet(folder / "importance.parquet")
    for name, column in (("effects", "values"), ("learning_curve", "train")):
        stored = pd.read_parquet(folder / f"{name}.parquet")
        stored.assign(**{column: stored[column] * 2}).to_parquet(folder / f"{name}.parquet")
    client.log_artifacts(run_id, str(folder), "mlsel")
    said = problems()
    assert all(
        part in said
        for part in ("conclusions.subgroups.site.0.low", "importance.0.value", "another importance")
    )
    for part in (
        "effects.0.value",
        "another effects",
        "learning_curve.points.0.train",
        "another learning_curve",
    ):
        assert part in said


@pytest.mark.parametrize(
    "given",
    ["{model: sklearn.linear_model.Ridge, features: a}", "{class: sklearn.linear_model.Ridge, drop: [b, c]}"],
)
def test_a_study_file_names_an_estimator_as_its_baseline(given):
    write_study()
    study = load_study(Origin("study.yaml", ".", None, [f"baseline={given}"]))
    assert run_study(study).record.conclusions.baseline.name == "Ridge on a"
    with pytest.raises(mlsel.MlselError, match="baseline: Give either"):
        load_study(Origin("study.yaml", ".", None, [f"baseline={given}", "baseline.column=a"]))


def test_a_blend_of_private_rows_is_measured_again(client):
    write_study(
        STUDY.replace("subgroups: Site, drop: [site, old]", "groups: false").replace(
            "baseline: {column: old}", "blend: true"
        )
    )
    answer = call_json("run", "study.yaml", "--set", "log_rows=false")
    assert len(answer["selected"]["weights"]) == 2
    assert call_json("verify", answer["run_id"], "--data", "table.csv", "--fits", "99")["problems"] == []
    assert mlsel.load(answer["run_id"]).effects["value"].tolist() == [
        each["value"] for each in answer["effects"]
    ]
