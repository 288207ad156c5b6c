"""Connect to a tracking store, and explain why if that cannot be done."""

import inspect
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import filelock
import mlflow
import sqlalchemy
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.utils.autologging_utils import disable_autologging
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri
from mlflow.version import VERSION

from mlsel_plugin.errors import MlselError, without_secrets
from mlsel_plugin.tracking.store.failures import (
    LOGIN_ERRORS,
    code_of,
    is_denied,
    is_refusal,
    is_store_error,
    reason,
    respecting_rate_limits,
    retry,
)

if TYPE_CHECKING:
    from mlflow.tracking._model_registry.client import ModelRegistryClient

T = TypeVar("T")
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
TO_WRITE = "Ask the experiment's owner for it, or name your own (--experiment)."
TO_READ = "Ask the owner of the experiment or of the registered model for it."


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


def untraced(function: Callable[..., T]) -> Callable[..., T]:
    """Return one of MLflow's functions without its wrapper that pauses tracing.

    In MLflow 3.4, that wrapper opens the global tracking store, and so creates or migrates it.
    """
    bare: Callable[..., T] = inspect.unwrap(function)
    return bare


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
def explained(uri: str, if_denied: str = TO_WRITE) -> Iterator[None]:
    """Turn what MLflow and its drivers raise into an MlselError with the cause and the remedy."""
    try:
        yield
    except MlselError:
        raise
    except Exception as error:
        raise MlselError(f"The tracking store {storable(uri)} {_explanation(error, if_denied)}") from None


def connect(uri: str, may_create: bool = False) -> MlflowClient:
    """Return a client for a store that answers. A database is never migrated, and created only if allowed."""
    file, folder = sqlite_file(uri), _folder_of(uri)
    is_missing_folder = folder is not None and not folder.exists()
    exists = check_schema(uri) if is_database_uri(uri) else not is_missing_folder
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


def _explanation(error: Exception, if_denied: str) -> str:
    if code_of(error) in LOGIN_ERRORS:
        return "refused the login. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    if is_denied(error):
        return f"denied permission. {if_denied}"
    if isinstance(error, ImportError):
        # An older MLflow does not declare that it cannot run on SQLAlchemy 2.1.
        remedy = "Install it."
        if (error.name or "").startswith("sqlalchemy"):
            remedy = 'This MLflow needs an older one: pip install "sqlalchemy<2.1"'
        return f"needs a package that cannot be imported ({reason(error)}). {remedy}"
    if is_refusal(error):
        return f"refused: {reason(error)}"
    if not is_store_error(error):
        return f"could not be read or written ({reason(error)}). Add --verbose for the traceback."
    return f"cannot be used ({reason(error)}). Check the tracking URI, and that the server is up."


SQLITE = "sqlite:///"
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def is_database_uri(uri: str) -> bool:
    """Return whether the URI names a database, as opposed to a server or a folder."""
    return uri.partition(":")[0].partition("+")[0] in DATABASES and "://" in uri


def sqlite_file(uri: str) -> Path | None:
    """Return the file of a SQLite URI, or None for any other URI."""
    if not uri.startswith(SQLITE):
        return None
    url = sqlalchemy.make_url(uri)  # only SQLAlchemy knows whether its version decodes "%20"
    if "uri" in url.query and "file:" in str(url.database):
        raise MlselError('A SQLite URI with "file:" and "uri=true" cannot be used. Write sqlite:///PATH.')
    return Path(url.database or "")


def check_schema(uri: str) -> bool:
    """Return whether the database has MLflow's tables. Raise if they are those of another MLflow version.

    This only reads, whereas MLflow would migrate an older database without asking. It also finds a wrong
    address or password at once, which MLflow would try for minutes.
    """
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    file = sqlite_file(uri)
    if file and not file.exists():
        return False
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=_time_limit(uri))
    with engine.connect() as connection:
        found = MigrationContext.configure(connection).get_current_revision()
        if found is None and not sqlalchemy.inspect(connection).has_table("experiments"):
            return False
    migrations = ScriptDirectory.from_config(_get_alembic_config(""))
    if found == migrations.get_current_head():
        return True
    if found is None or found in {step.revision for step in migrations.walk_revisions()}:
        maker = "an older MLflow"
        remedy = "back it up and run `mlflow db upgrade URI`, after which the older MLflow cannot open it"
    else:
        maker, remedy = "a newer MLflow, or another program", "upgrade MLflow here"
    raise MlselError(
        f"The database {without_secrets(uri)} was made by {maker}: its schema is {found or 'not marked'}, "
        f"and MLflow {VERSION} needs {migrations.get_current_head()}. It was not changed. Give the address "
        f"of its tracking server (--tracking-uri http://HOST:PORT), or {remedy}."
    )


def create_sqlite(file: Path) -> None:
    """Create a tracking database under another name and then rename it, so that nobody sees half of one."""
    lock, draft = file.with_name(f".{file.name}.lock"), file.with_name(f".{file.name}.{time.time_ns()}")
    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(lock):
        if not file.exists():
            try:
                uri = sqlalchemy.URL.create("sqlite", database=draft.as_posix()).render_as_string()
                _create_tables(uri)
                MlflowClient(uri)._tracking_client.store.engine.dispose()  # it adds the default experiment
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
    lock.unlink(missing_ok=True)


def _create_tables(uri: str) -> None:
    """Run MLflow's migrations on a draft, without waiting for the disk at each of their 300 commits."""
    from mlflow.store.db.utils import _initialize_tables

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.StaticPool)
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
            connection.exec_driver_sql("PRAGMA journal_mode = MEMORY")
        _initialize_tables(engine)
    finally:
        engine.dispose()


def _time_limit(uri: str) -> dict[str, int]:
    """Return the driver's option that limits the time to connect, where it has one and the URI sets none."""
    if uri.startswith(("sqlite", "mssql")) or "pg8000" in uri or "connect_timeout" in uri:
        return {}
    return {"connect_timeout": MLFLOW_HTTP_REQUEST_TIMEOUT.get()}
