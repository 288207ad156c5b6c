"""Stand-ins for Databricks, Unity Catalog and Azure ML: SQL stores with those services' known limits."""

import re
import uuid
from types import SimpleNamespace

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import ENDPOINT_NOT_FOUND
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as SqlRegistry
from mlflow.store.tracking import sqlalchemy_store
from mlflow.tracking._model_registry.utils import _get_store_registry
from mlflow.tracking._tracking_service.utils import _tracking_store_registry

AZURE_WORKSPACE = "/subscriptions/s/resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"
RUN_CALLS = [
    "search_experiments",
    "get_experiment",
    "get_experiment_by_name",
    "create_experiment",
    "set_experiment_tag",
    "create_run",
    "get_run",
    "update_run_info",
    "log_batch",
    "set_tag",
    "search_runs",
    "delete_run",
    "shut_down_async_logging",
]
LOGGED_MODEL_CALLS = [
    "log_inputs",
    "log_outputs",
    "create_logged_model",
    "get_logged_model",
    "search_logged_models",
    "finalize_logged_model",
    "set_logged_model_tags",
    "delete_logged_model",
]
REGISTRY_CALLS = [
    "create_registered_model",
    "get_registered_model",
    "create_model_version",
    "get_model_version",
    "search_model_versions",
    "get_model_version_download_uri",
    "_await_model_version_creation",
]


def require(condition, message):
    if not condition:
        raise MlflowException.invalid_parameter_value(message)


class Limited:
    """Passes the listed calls on to a store, and answers any other as a missing endpoint."""

    calls = ()

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        if name in self.calls:
            return getattr(self.store, name)
        if callable(getattr(self.store, name)):
            raise MlflowException(f"There is no {name}.", ENDPOINT_NOT_FOUND)
        raise AttributeError(name)


class Databricks(Limited):
    calls = RUN_CALLS + LOGGED_MODEL_CALLS

    def create_experiment(self, name, artifact_location, tags):
        require(name.startswith("/"), "An experiment's name must be an absolute path.")
        return self.store.create_experiment(name, artifact_location, tags)

    def search_runs(self, experiment_ids, **options):
        require(len(experiment_ids) <= 100, "Too many experiment_ids.")
        return self.store.search_runs(experiment_ids, **options)

    def search_logged_models(self, experiment_ids, filter_string, *more):
        require("source_run_id" not in (filter_string or ""), "That filter is not supported.")
        return self.store.search_logged_models(experiment_ids, filter_string, *more)


class AzureML(Limited):
    calls = RUN_CALLS

    def create_experiment(self, name, artifact_location, tags):
        require(re.fullmatch(r"[\w-]+", name), "An experiment's name may have letters, digits, - and _.")
        return self.store.create_experiment(name, artifact_location, tags)

    def search_runs(self, experiment_ids, filter_string, **options):
        for part in filter_string.split(" AND ") if filter_string else ():
            require(re.fullmatch(r"tags\.[\w.]+ = '[^']*'", part), "That filter is not supported.")
        return self.store.search_runs(experiment_ids, filter_string, **options)


class RegistryByName(Limited):
    calls = REGISTRY_CALLS

    def search_model_versions(self, filter_string, *more):
        require(re.fullmatch(r"name ?= ?'[^']*'", filter_string), "Only a filter on the name is supported.")
        return self.store.search_model_versions(filter_string, *more)


def install(monkeypatch, database, artifacts):
    """Let the hosted services' URI schemes lead to this database."""
    runs, models = sqlalchemy_store.SqlAlchemyStore(database, artifacts.as_uri()), SqlRegistry(database)
    for registry, stores in (
        (_tracking_store_registry, {"databricks": Databricks(runs), "azureml": AzureML(runs)}),
        (_get_store_registry(), {"databricks-uc": RegistryByName(models), "azureml": RegistryByName(models)}),
    ):
        for scheme, store in stores.items():
            monkeypatch.setitem(registry._registry, scheme, lambda store=store, **_: store)
        registry._get_store_with_resolved_uri.cache_clear()


def use_dashed_ids(monkeypatch):
    dashed = SimpleNamespace(uuid4=lambda: SimpleNamespace(hex=str(uuid.uuid4())))
    monkeypatch.setattr(sqlalchemy_store, "uuid", dashed)
