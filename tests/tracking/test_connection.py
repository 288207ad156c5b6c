"""Reaching a store: what is refused, what is left untouched, and what is never shown."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote_plus

import mlflow
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient
from mlflow.cli import cli as mlflow_cli

import mlsel_plugin as mlsel
from mlsel_plugin.data.libraries import is_at_least
from mlsel_plugin.tracking.store.connection import storable
from tests.commands import ROOT, call, call_json
from tests.estimators import Moody
from tests.support import linear_data
from tests.tracking.studies import assert_predicts_as, run_small

MLFLOW_2_SCHEMA = "0584bdc529eb"


def database_of_another_version(template, schema):
    """Without one of today's tables, which is what makes MLflow migrate."""
    file = Path("other.db").absolute()
    file.write_bytes(template.read_bytes())
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("DROP TABLE logged_model_tags")
        database.execute("UPDATE alembic_version SET version_num = ?", (schema,))
    return file


@pytest.mark.parametrize(
    ("schema", "remedy"), [(MLFLOW_2_SCHEMA, "mlflow db upgrade"), ("from-the-future", "upgrade MLflow here")]
)
def test_a_database_of_another_version_is_refused_untouched(schema, remedy, empty_store, monkeypatch):
    file = database_of_another_version(empty_store, schema)
    before = file.read_bytes()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{file}")
    for command in (["list"], ["show", "abcdef"], ["delete", "abcdef"], ["ui"]):
        said = call(*command, status=2).stderr
        assert remedy in said and "--tracking-uri http://" in said
    with pytest.raises(mlsel.MlselError, match=remedy):
        run_small()
    project = CliRunner().invoke(mlflow_cli, ["run", str(ROOT), "--backend", "mlsel"])
    assert project.exit_code == 2 and remedy in project.stderr
    assert file.read_bytes() == before


def test_the_registrys_own_database_is_not_migrated_either(empty_store, client, monkeypatch, capsys):
    file = database_of_another_version(empty_store, MLFLOW_2_SCHEMA)
    before = file.read_bytes()
    monkeypatch.setattr("mlflow.tracking._model_registry.utils._registry_uri", f"sqlite:///{file}")
    result = run_small(register="m")
    assert client.get_run(result.run_id).info.status == "FINISHED" and file.read_bytes() == before
    assert "mlflow db upgrade" in capsys.readouterr().err


def test_reading_creates_no_store():
    Path("empty.db").touch()
    for uri in ("sqlite:///empty.db", "sqlite:///absent.db", "absent"):
        assert call_json("list", "--tracking-uri", uri) == []
        assert "no tracking store" in call("show", "abcdef", "--tracking-uri", uri, status=2).stderr
    assert [(file.name, file.stat().st_size) for file in Path().iterdir()] == [("empty.db", 0)]


def test_a_model_is_registered_in_a_store_that_is_not_the_global_one(empty_store, monkeypatch):
    Path("other.db").write_bytes(empty_store.read_bytes())
    result, uri = (
        run_small(tracking_uri="sqlite:///other.db", register="it's"),
        f"sqlite:///{Path.cwd()}/other.db",
    )
    assert not Path("mlflow.db").exists()
    client = MlflowClient(uri)
    version = client.get_model_version("it's", "1")
    assert version.run_id == version.tags["mlsel.study"] == result.run_id
    assert (
        "it's"
        in client.get_logged_model(result.model_uri.removeprefix("models:/")).tags["mlflow.modelVersions"]
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert_predicts_as(mlflow.pyfunc.load_model("models:/it's/1"), result)


@pytest.mark.parametrize(
    ("location", "message", "statuses"),
    [("mlflow-artifacts:/7", "server's address", []), ("a-file/artifacts", "cannot be written", ["FAILED"])],
)
def test_artifacts_that_cannot_be_written_are_known_before_any_fit(
    location, message, statuses, client, tmp_path
):
    Path("a-file").touch()
    experiment = client.create_experiment("team", location)
    with pytest.raises(mlsel.MlselError, match=message):
        run_small(Moody(diary=str(tmp_path)), experiment="team")
    assert [run.info.status for run in client.search_runs([experiment])] == statuses
    assert not list(tmp_path.glob("fit-*")) and not list(tmp_path.glob("journals/*"))


def test_a_file_store_works_or_is_refused_with_mlflows_whole_remedy(monkeypatch):
    if is_at_least("mlflow", "3.18"):
        with pytest.raises(
            mlsel.MlselError, match="MLFLOW_ALLOW_FILE_STORE=true` to opt out of this exception"
        ):
            run_small(tracking_uri="folder")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    result = run_small(tracking_uri="folder", register="m")
    assert_predicts_as(mlsel.load(result.run_id, tracking_uri="folder").model, result)
    assert (
        MlflowClient(Path("folder").absolute().as_uri()).get_model_version("m", "1").run_id == result.run_id
    )


@pytest.mark.parametrize(
    "uri",
    [
        *(
            f"mssql+pyodbc:///?odbc_connect={encode(f'DRIVER={{ODBC 18}};SERVER=own-host;{login};UID=ada')}"
            for login in ("PWD=hush-hush", "Password={hush; }}hush}")
            for encode in (quote_plus, str)
        ),
        "postgresql://ada:hush/hush@own-host/db",
        "postgresql://ada:hush@hush@own-host/db",
        "postgresql://own-host/db?sslpassword=hush&sslmode=require",
        "https://ada:hush@own-host/?access_token=hush",
    ],
)
def test_a_password_is_never_stored(uri):
    assert "hush" not in storable(uri) and "own-host" in storable(uri)
    assert storable(storable(uri)) == storable(uri)


@pytest.mark.parametrize("spelling", ["a%20b.db", "file:a%2520b.db?uri=true"])
def test_no_spelling_of_a_path_gets_an_old_database_migrated(spelling, empty_store, client, monkeypatch):
    file = database_of_another_version(empty_store, MLFLOW_2_SCHEMA)
    file = file.rename("a%20b.db" if "uri" in spelling or not is_at_least("sqlalchemy", "2.1") else "a b.db")
    before, uri = file.read_bytes(), f"sqlite:///{spelling}"
    remedy = "mlflow db upgrade|Write sqlite:///PATH"
    with pytest.raises(mlsel.MlselError, match=remedy):
        run_small(tracking_uri=uri)
    monkeypatch.setattr("mlflow.tracking._model_registry.utils._registry_uri", uri)
    assert re.search(remedy, call("predict", "models:/m/1", "rows.csv", status=2).stderr)
    assert file.read_bytes() == before


@pytest.mark.slow
def test_only_the_named_store_is_touched(empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    named = f"sqlite:///{shutil.copy(empty_store, 'named.db')}"
    run_small(tracking_uri=named, register="m")
    assert mlsel.evaluate("models:/m/1", *linear_data(seed=1), tracking_uri=named, promote="m@best").promoted
    assert not Path("other.db").exists()
