"""Connect to a tracking store, and explain why if that cannot be done."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow import MlflowClient
from mlflow.utils.autologging_utils import disable_autologging
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from mlsel_plugin.errors import MlselError, without_secrets
from mlsel_plugin.tracking.store.databases import (
    SQLITE,
    check_schema,
    create_sqlite,
    is_database_uri,
    sqlite_file,
)
from mlsel_plugin.tracking.store.failures import (
    LOGIN_ERRORS,
    code_of,
    is_refusal,
    is_store_error,
    reason,
    retry,
)
from mlsel_plugin.tracking.store.rate_limits import respecting_rate_limits

if TYPE_CHECKING:
    from mlflow.tracking._model_registry.client import ModelRegistryClient

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"


class NoStore(MlselError):
    """No study was ever logged at this URI, and reading must not create a store there."""


class _QuietMlflow:
    """Stop MLflow from autologging, printing and retrying while any thread is inside the block."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            self.users += 1
            if self.users == 1:
                self._switch_on()
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.undo.close()

    def _switch_on(self) -> None:
        self.undo.enter_context(disable_autologging())
        self.undo.enter_context(respecting_rate_limits())
        self.undo.enter_context(
            environment(
                MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
                MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
                MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
                MLFLOW_UV_AUTO_DETECT="false",
                **{TIMEOUT: os.environ.get(TIMEOUT, "30")},
            )
        )
        for logger in map(logging.getLogger, ("mlflow", "alembic", "urllib3")):
            self.undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)


quiet_mlflow = _QuietMlflow()


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set environment variables while the block runs."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def resolve_uri(given: str | None) -> str:
    """Return the given URI, or else MLflow's setting, in a form that means the same from any folder."""
    uri = given or mlflow.get_tracking_uri()
    if uri.startswith(SQLITE) and ":memory:" not in uri:
        return SQLITE + Path(uri.removeprefix(SQLITE)).absolute().as_posix()
    folder = _folder_of(uri)
    return folder.absolute().as_uri() if folder and not folder.is_absolute() else uri


def is_global_store(client: MlflowClient) -> bool:
    """Return whether MLflow's global settings, such as the active experiment, are about this store."""
    return str(client.tracking_uri) == resolve_uri(None)


def storable(uri: str) -> str:
    """Return the URI without its secrets. A database's user name stays, so that PGPASSWORD can be used."""
    user = re.match(r"[^/]*//([^:/@]+)(:.*)?@", uri) if is_database_uri(uri) else None
    bare = without_secrets(uri)
    return bare.replace("//", f"//{user[1]}@", 1) if user else bare


def store_of(client: MlflowClient) -> Any:
    """Return the object through which the client reaches its store. A plugin can give it any class."""
    return client._tracking_client.store


@contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turn what MLflow and its drivers raise into an MlselError with the cause and the remedy."""
    try:
        yield
    except MlselError:
        raise
    except Exception as error:
        raise MlselError(f"The tracking store {storable(uri)} {_explanation(error)}") from None


def connect(uri: str, may_create: bool = False) -> MlflowClient:
    """Return a client for a store that answers. A database is never migrated, and created only if allowed."""
    file, folder = sqlite_file(uri), _folder_of(uri)
    exists = check_schema(uri) if is_database_uri(uri) else folder is None or folder.exists()
    if not exists and not may_create:
        raise NoStore(
            f"There is no tracking store at {file or folder or storable(uri)}. Go to the folder where the "
            "study ran, or set MLFLOW_TRACKING_URI."
        )
    if not exists and file:
        create_sqlite(file)
    client = _Client(uri)
    retry(lambda: client.search_experiments(max_results=1), 2)
    return client


class _Client(MlflowClient):
    """A client that also checks the registry's database, which MLFLOW_REGISTRY_URI can put elsewhere."""

    def _get_registry_client(self) -> "ModelRegistryClient":
        return self._checked_registry

    @cached_property
    def _checked_registry(self) -> "ModelRegistryClient":
        if self._registry_uri != self.tracking_uri and is_database_uri(str(self._registry_uri)):
            check_schema(str(self._registry_uri))
        registry: ModelRegistryClient = super()._get_registry_client()  # type: ignore[no-untyped-call]
        return registry


def _folder_of(uri: str) -> Path | None:
    """Return the folder of a file store, or None for any other store."""
    return Path(local_file_uri_to_path(uri)) if is_local_uri(uri) else None


def _explanation(error: Exception) -> str:
    if code_of(error) in LOGIN_ERRORS:
        return "refused the login. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    if code_of(error) == "PERMISSION_DENIED":
        return "denied permission. Ask the experiment's owner for it, or name your own (--experiment)."
    if isinstance(error, ImportError):
        # An older MLflow does not declare that it cannot run on SQLAlchemy 2.1.
        is_sqlalchemy = (error.name or "").startswith("sqlalchemy")
        remedy = (
            'This MLflow needs an older one: pip install "sqlalchemy<2.1"' if is_sqlalchemy else "Install it."
        )
        return f"needs a package that cannot be imported ({reason(error)}). {remedy}"
    if is_refusal(error):
        return f"refused: {reason(error)}"
    if not is_store_error(error):
        return f"could not be read or written ({reason(error)}). Add --verbose for the traceback."
    return f"cannot be used ({reason(error)}). Check the tracking URI, and that the server is up."
