"""The model that is scored and promoted is the one that MLflow loads, and its version says how it did."""

import json
import threading
from pathlib import Path

import lightgbm
import mlflow
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import mlsel_plugin as mlsel
from mlsel_plugin.api.evaluation.core import Decision
from mlsel_plugin.api.evaluation.tracked import Alias
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.models import StoredModel
from mlsel_plugin.tracking.reading import Store
from tests.commands import call, call_json, write_study
from tests.evaluation.models import AB, NEW, OLD, QUICK
from tests.servers import HOST, free_port

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def study(columns=AB, **settings):
    return mlsel.run(OLD[columns], OLD["y"], **QUICK | {"candidates": {"m": Ridge()}} | settings)


def log_plainly(columns, name="other", run_id=None, **options):
    with mlflow.start_run(run_id):
        model = Ridge().fit(OLD[columns], OLD["y"])
        return mlflow.sklearn.log_model(model, name=name, pip_requirements=[], **options)


def assert_is_what_mlflow_loads(uris, columns):
    found = mlsel.evaluate(uris, NEW, "y", metric="rmse")
    for uri, own in zip(uris, found.estimates, strict=True):
        due = root_mean_squared_error(NEW["y"], mlflow.pyfunc.load_model(uri).predict(NEW[columns]))
        assert own.value == pytest.approx(due), uri


@pytest.mark.slow
def test_another_model_in_a_studys_run_is_never_taken_for_its_own(client):
    ours = study(metric="mae")
    other = log_plainly(["b"], run_id=ours.run_id, registered_model_name="churn")
    client.transition_model_version_stage("churn", "1", "Production")
    uris = [f"runs:/{ours.run_id}/other", other.model_uri, "models:/churn/Latest", "models:/churn/Production"]
    assert_is_what_mlflow_loads(uris, ["b"])
    assert StoredModel.find("models:/churn/1", None).study is None
    client.set_registered_model_alias("churn", "champion", "1")
    found = mlsel.evaluate(ours.run_id, NEW, promote="churn@champion")
    assert found.promoted and found.promotion.after == "models:/churn/2" and found.metric == "mae"
    served = mlflow.pyfunc.load_model("models:/churn@champion")
    assert served.predict(NEW) == pytest.approx(ours.model.predict(NEW))
    with pytest.raises(mlsel.MlselError, match="no MLflow model"):
        mlsel.evaluate(f"runs:/{ours.run_id}/nothing", NEW)


@pytest.mark.slow
def test_a_copied_version_outlives_the_one_it_was_copied_from(client):
    study(register="staging")
    client.copy_model_version("models:/staging/1", "prod")
    client.delete_registered_model("staging")
    assert_is_what_mlflow_loads(["models:/prod/1"], AB)
    study(["a"], register="staging")
    assert_is_what_mlflow_loads(["models:/prod/1"], AB)


@pytest.mark.slow
def test_a_version_shows_its_study_its_evaluations_and_what_people_wrote(client):
    weak = study(
        ["b"],
        register="churn",
        protocol=mlsel.KFoldCV(2),
        candidates={"m": mlsel.Candidate(Ridge(), {"alpha": [1, 2]})},
    )
    before = client.get_model_version("churn", "1")
    assert "optimistic_estimate" in before.description and "Baseline" in before.description
    assert weak.run_id in before.description and before.tags["mlsel.warnings"] == "optimistic_estimate"
    client.update_model_version("churn", "1", f"Ask Ada.\n\n{before.description}\n\nApproved by legal.")
    may = mlsel.evaluate(weak.run_id, NEW, name="may", promote="churn@champion")
    good = log_plainly(AB)
    refused = mlsel.evaluate(good.model_uri, NEW, promote="churn@champion")
    assert not refused.promoted and len(client.search_model_versions("name='churn'")) == 1
    june = mlsel.evaluate(
        ["models:/churn/1", good.model_uri], NEW, name="june", promote="churn@champion", assume_new=True
    )

    first, second = (client.get_model_version("churn", number).description for number in "12")
    assert first.startswith(f"Ask Ada.\n\n{before.description}\n\nApproved by legal.")
    assert (
        first.index(june.run_id) < first.index("**Lost") < first.index(may.run_id) < first.index("**Promoted")
    )
    assert june.run_id in second and "assumed to be new" in second
    run = client.get_run(june.run_id).data
    assert run.tags["mlsel.assumed_new"] == "true" and run.metrics["new_rmse"] == june.estimates[1].value
    assert run.tags["mlflow.note.content"].count(" beats ") == 1

    mlflow.register_model(weak.model_uri, "spare")
    client.create_registered_model("third")
    assert mlsel.evaluate(weak.run_id, NEW, promote="third@best").promoted
    linked = json.loads(client.get_logged_model(weak.model_uri[8:]).tags[registry.VERSIONS_TAG])
    assert [each["name"] for each in linked] == ["churn", "spare", "third"]


def test_a_full_description_loses_only_its_oldest_plain_events():
    event, own = (
        "[june](#/runs/1): RMSE 1 on 1,200 rows, ",
        "\n- 2020-01-01 · approved by [legal](x)\nA note.",
    )
    text = registry.with_event("x" * 4000, f"- 2025-01-01 · {event}**Promoted.**") + own
    for day in range(10, 29):
        text = registry.with_event(text, f"- 2025-01-{day} · {event}" + "e" * 200)
    assert len(text) <= 5000 and text.startswith("x" * 4000) and text.endswith(f"**Promoted.**{own}")
    assert text.index("01-28") < text.index("01-27") and "01-10" not in text
    assert registry.with_event("x" * 4999, "- 2025-01-01 · e") == "x" * 4999


@pytest.mark.slow
def test_a_model_keeps_its_metric_and_estimate_when_its_study_is_gone(client, uri):
    result = study(metric="mae", register="churn")
    call("delete", result.run_id)
    assert "study was deleted" in client.get_model_version("churn", "1").description
    assert (
        client.get_run(result.run_id).data.tags["mlflow.note.content"].startswith("**This study was deleted")
    )
    for is_purged in (False, True):
        if is_purged:
            client._tracking_client.store._hard_delete_run(result.run_id)
        (own,) = mlsel.evaluate("models:/churn/1", NEW).estimates
        assert own.expected == result.estimate and "deleted" in own.about


@pytest.mark.slow
def test_the_reason_is_logged_before_the_alias_moves(client, monkeypatch):
    result, move = study(register="churn"), mlflow.MlflowClient.set_registered_model_alias

    def killed(*arguments):
        move(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(mlflow.MlflowClient, "set_registered_model_alias", killed)
    with pytest.raises(KeyboardInterrupt):
        mlsel.evaluate(result.run_id, NEW, promote="churn@champion")
    (run,) = client.search_runs(["0"], "tags.mlsel.promoted = 'pending'")
    answer = json.loads(Path(client.download_artifacts(run.info.run_id, "evaluation.json", ".")).read_text())
    assert answer["promotion"]["winner"] == result.run_id and "had no holder" in answer["promotion"]["reason"]


@pytest.mark.slow
def test_of_two_promotions_at_once_one_says_that_it_lost(client, monkeypatch):
    for _ in range(2):
        log_plainly(AB, registered_model_name="churn")
    move, together, outcomes = mlflow.MlflowClient.set_registered_model_alias, threading.Barrier(2), []

    def when_both_have_looked(*arguments):
        together.wait(60)
        move(*arguments)

    def promote(alias, number):
        outcomes.append(alias.move_to(StoredModel.find(f"models:/churn/{number}", None), Decision("m", "")))

    monkeypatch.setattr(mlflow.MlflowClient, "set_registered_model_alias", when_both_have_looked)
    threads = [threading.Thread(target=promote, args=(Alias(Store(None), "churn@best"), n)) for n in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    holder = f"models:/churn/{client.get_registered_model('churn').aliases['best']}"
    assert sorted((each.promoted, each.after) for each in outcomes) == [(False, holder), (True, holder)]


@pytest.mark.slow
def test_no_logged_code_runs_where_mlflow_forbids_it(client, monkeypatch):
    ours, theirs = study().run_id, log_plainly(AB, serialization_format="cloudpickle").model_uri
    for variable in ("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "MLFLOW_ALLOW_PICKLE_DESERIALIZATION"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, "false")
            for name in (ours, theirs):
                with pytest.raises(mlsel.MlselError, match="MLFLOW_ALLOW"):
                    mlsel.evaluate(name, NEW, "y")
            with pytest.raises(mlsel.MlselError, match=variable):
                _ = mlsel.load(ours).model
            with pytest.raises(Exception, match=variable):
                mlflow.pyfunc.load_model(f"runs:/{ours}/model")


@pytest.mark.slow
def test_the_command_line_takes_any_model_and_exits_with_4_below_a_bound(client):
    uri = log_plainly(AB, input_example=OLD[AB].head(2)).model_uri
    NEW.assign(a=NEW["a"].round().astype(int)).to_csv("june.csv", index=False)
    command = "evaluate", uri, "june.csv", "--target", "y"
    assert call_json(*command)["passed"] is None
    assert call_json(*command, "--require", "true", "--set", "assume_new=true")["passed"]
    bounds = ["--set", "require.mae=0.5", "--require", "rmse=2", "--require", "mae=9"]
    found = call_json(*command, "--assume-new", *bounds, status=4)
    assert len(found["unmet"]) == 1 and "MAE at most 0.5" in found["unmet"][0]
    assert client.get_run(found["run_id"]).data.tags["mlsel.passed"] == "false"
    assert "no METRIC=BOUND" in call(*command, "--require", "rmse", status=2).stderr


@pytest.mark.slow
def test_mlflows_own_evaluation_gets_the_probabilities(client):
    result = mlsel.run(OLD[AB], OLD["label"], **QUICK, candidates={"m": LogisticRegression()})
    options = {"targets": "label", "model_type": "classifier", "evaluators": "classifier"}
    found = mlflow.models.evaluate(result.model_uri, NEW[[*AB, "label"]], **options).metrics
    proba = result.model.predict_proba(NEW)[:, 1]
    assert found["roc_auc"] == pytest.approx(roc_auc_score(NEW["label"], proba))
    assert found["log_loss"] == pytest.approx(log_loss(NEW["label"], proba))


@pytest.mark.slow
def test_predict_gives_what_another_tools_model_gives(uri):
    class Scorecard(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return pd.DataFrame({"zip": model_input["code"] + "!", "half": model_input["a"] / 2})

    rows = NEW.assign(code="007")
    rows[["code", "b", "label", "a"]].to_csv("new.csv", index=False)
    signature = mlflow.models.infer_signature(rows[["a", "code"]])
    mlflow.pyfunc.save_model("card", python_model=Scorecard(), signature=signature, pip_requirements=[])
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1}, lightgbm.Dataset(OLD[AB], OLD["label"]), 3
    )
    mlflow.lightgbm.save_model(booster, "booster", pip_requirements=[])
    found = pd.DataFrame(call_json("predict", "card", "new.csv"))
    assert set(found["zip"]) == {"007!"} and list(found["half"]) == pytest.approx(list(NEW["a"] / 2))
    found = pd.DataFrame(call_json("predict", "booster", "new.csv", "--proba"))
    assert list(found["prediction"]) == list(found["proba_1"]) == pytest.approx(booster.predict(NEW[AB]))


@pytest.mark.slow
def test_tables_come_by_uri_and_no_login_is_shown(client):
    write_study()
    holder = client.create_run("0").info.run_id
    client.log_artifact(holder, "table.csv", "data")
    uri, rows = f"runs:/{holder}/data/table.csv", pd.read_csv("table.csv")
    Path("table.csv").rename("moved.csv")
    result = mlsel.load(call_json("run", "study.yaml", "--set", f"data.path={uri}")["run_id"])
    for table in (uri, Path("moved.csv").absolute().as_uri()):
        found = [row["prediction"] for row in call_json("predict", result.run_id, table)]
        assert found == pytest.approx(result.model.predict(rows))
    assert call_json("evaluate", result.run_id, uri)["name"] == "table"

    closed = f"{HOST}:{free_port()}"
    for table in (
        f"ftp://ada:hunter2@{closed}/a.csv",
        f"ftp://ada:hunter2/2@{closed}/a.csv",
        f"{uri}?sig=hunter2",
    ):
        for command in (["predict", result.run_id], ["evaluate", result.run_id], ["run", "--target", "y"]):
            assert "hunter2" not in call(*command, table, status=2).stderr
