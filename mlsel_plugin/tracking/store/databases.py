"""Check a tracking database before MLflow opens it, because MLflow migrates an older one without asking."""

import time
from pathlib import Path

import filelock
import sqlalchemy
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.version import VERSION

from mlsel_plugin.errors import MlselError, without_secrets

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

    This only reads. It also finds a wrong address or password at once, which MLflow would try for minutes.
    """
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    if (file := sqlite_file(uri)) and not file.exists():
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
                MlflowClient(uri)._tracking_client.store.engine.dispose()
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
    lock.unlink(missing_ok=True)


def _time_limit(uri: str) -> dict[str, int]:
    """Return the driver's option that limits the time to connect, where it has one and the URI sets none."""
    if uri.startswith(("sqlite", "mssql")) or "pg8000" in uri or "connect_timeout" in uri:
        return {}
    return {"connect_timeout": MLFLOW_HTTP_REQUEST_TIMEOUT.get()}
