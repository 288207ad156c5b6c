"""Find where artifacts and models are kept, fetch a table, and upload a folder in a way that can go on."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

from mlsel_plugin.errors import MlselError
from mlsel_plugin.tracking.journal import on_disk
from mlsel_plugin.tracking.layout.place import all_pages
from mlsel_plugin.tracking.store.connection import (
    TO_READ,
    connect,
    explained,
    quiet_mlflow,
    resolve_uri,
    storable,
)
from mlsel_plugin.tracking.store.failures import if_possible, reason

RECORD_FOLDER = "mlsel"
RECEIPTS = "receipts"  # a folder in the journal


def repository_at(client: MlflowClient, location: str) -> ArtifactRepository:
    """Return the artifacts at a location, reached through this client's store and not the global one."""
    uri = str(client.tracking_uri)
    if location.startswith("mlflow-artifacts:") and not uri.startswith(("http://", "https://")):
        raise MlselError(
            f"The artifacts at {location} are kept by a tracking server, and cannot be reached through "
            f"{storable(uri)}. Give that server's address (--tracking-uri http://HOST:PORT), or use another "
            "experiment."
        )
    return get_artifact_repository(add_databricks_profile_info_to_artifact_uri(location, uri), uri)


def fetch_table(uri: str, tracking_uri: str | None, folder: str) -> Path:
    """Download the file that a URI names into `folder`, and return its path."""
    store = resolve_uri(tracking_uri)
    with quiet_mlflow():
        if uri.startswith(("runs:", "models:", "mlflow-artifacts:")):
            with explained(store, TO_READ):
                connect(store)  # MLflow would create the store, or migrate it
        try:
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder, tracking_uri=store))
        except Exception as error:  # each kind of storage has errors of its own
            remedy = "Install that." if isinstance(error, ImportError) else "Check it, and your access to it."
            raise MlselError(f"It cannot be downloaded ({reason(error)}). {remedy}") from None


def upload_folder(client: MlflowClient, folder: Path, location: str, receipts: Path, under: str = "") -> None:
    """Upload a folder's files, except those that an earlier attempt has sent.

    Each file that arrives leaves a receipt: an empty file in `receipts`, named by a hash of its target.
    """
    repository = repository_at(client, location)
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        path = (under / file.relative_to(folder)).as_posix()
        receipt = receipts / hashlib.sha256(f"{location}/{path}".encode()).hexdigest()
        if not receipt.exists():
            repository.log_artifact(str(file), path.rpartition("/")[0] or None)
            with on_disk():
                receipts.mkdir(exist_ok=True)
                receipt.touch()


@dataclass(frozen=True)
class ModelAddress:
    """Where a model's files are. Two URIs name one model if they lead to one `location`."""

    location: str
    run_id: str | None = None
    model_id: str | None = None
    version: ModelVersion | None = None  # if it was found in the registry


def address_of(client: MlflowClient, uri: str) -> ModelAddress:
    """Return what MLflow would load for this URI. MLflow itself would look it up in its global store."""
    if uri.startswith("runs:/"):
        return _address_in_run(client, uri)
    if not uri.startswith("models:/"):
        return ModelAddress(uri.rstrip("/"))
    name, _, suffix = uri.removeprefix("models:/").rstrip("/").partition("/")
    if suffix.lower() == "latest":  # Unity Catalog lacks the call that MLflow makes for this
        versions = versions_of(client, name)
        if not versions:
            raise MlselError(f'The registry has no version of "{name}". Check the name.')
        return address_of_version(client, max(versions, key=lambda each: int(each.version)))
    if suffix or "@" in name:
        found = get_model_name_and_version(client, uri.rstrip("/"))
        return address_of_version(client, client.get_model_version(*found))
    if not name.startswith("m-"):
        raise MlselError("It names no model. Give models:/ID, models:/NAME/1 or models:/NAME@ALIAS.")
    return _address_of_logged(client.get_logged_model(name))


def address_of_version(client: MlflowClient, version: ModelVersion) -> ModelAddress:
    """Return where a version's files are. Its source may since have come to mean another model."""
    source = str(version.source)
    if str(client._registry_uri).startswith(("databricks", "azureml")):
        files = address_of(client, source)  # their own copies can be read only with further credentials
    else:
        files = address_of(client, client.get_model_version_download_uri(version.name, version.version))
    model_id = source.removeprefix("models:/") if re.fullmatch(r"models:/m-\w+", source) else version.model_id
    return replace(files, run_id=version.run_id or None, model_id=model_id or None, version=version)


def versions_of(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Return all versions of a registered model."""
    name = client.get_registered_model(name).name  # MySQL finds it in any case, but filters by the true one
    if "'" in name or "\\" in name:  # a filter cannot hold these
        return [each for each in all_pages(client.search_model_versions) if each.name == name]
    return list(all_pages(client.search_model_versions, f"name='{name}'"))


def logged_models(client: MlflowClient, experiment: str, run_id: str, name: str) -> list[LoggedModel]:
    """Return a run's logged models with this name. Databricks cannot filter by the source run."""
    named = all_pages(client.search_logged_models, [experiment], f"name = '{name}'")
    return [model for model in named if model.source_run_id == run_id]


def _address_in_run(client: MlflowClient, uri: str) -> ModelAddress:
    run_id, _, path = uri.removeprefix("runs:/").strip("/").partition("/")
    run = client.get_run(run_id).info
    logged = if_possible(logged_models, client, run.experiment_id, run_id, path) if "'" not in path else None
    return _address_of_logged(logged[0]) if logged else ModelAddress(f"{run.artifact_uri}/{path}", run_id)


def _address_of_logged(model: LoggedModel) -> ModelAddress:
    return ModelAddress(model.artifact_location.rstrip("/"), model.source_run_id or None, model.model_id)
