"""Reach a tracking store, and say at once if that cannot be done."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import filelock
import mlflow
import sqlalchemy
from mlflow import MlflowClient
from mlflow.utils.autologging_utils import disable_autologging

from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.text import shorten, without_secrets

T = TypeVar("T")
SQLITE = "sqlite:///"
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
LOGIN_ERRORS = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED")
REFUSALS = (
    *LOGIN_ERRORS,
    "PERMISSION_DENIED",
    "INVALID_PARAMETER_VALUE",
    "INVALID_STATE",
    "RESOURCE_DOES_NOT_EXIST",
)
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
QUICK_SECONDS = 5


class _Quiet:
    """While any study runs, MLflow does not autolog, print or retry. Retrying is the uploader's job."""

    def __init__(self) -> None:
        self.turn, self.users, self.undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.turn:
            self.users += 1
            if self.users == 1:
                self.undo.enter_context(disable_autologging())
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
        try:
            yield
        finally:
            with self.turn:
                self.users -= 1
                if not self.users:
                    self.undo.close()


quiet_mlflow = _Quiet()


@contextmanager
def environment(**values: str) -> Iterator[None]:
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
    """A URI that means the same from any folder."""
    uri = given or mlflow.get_tracking_uri()
    if uri.startswith(SQLITE) and ":memory:" not in uri:
        return SQLITE + Path(uri.removeprefix(SQLITE)).absolute().as_posix()
    return uri


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])) if uri.startswith(SQLITE) else None


def storable(uri: str) -> str:
    """The URI without its secrets. A database's user name stays, so that PGPASSWORD can stand in."""
    user = re.match(r"[^/]*//([^:/@]+)[^/]*@", uri) if uri.startswith(DATABASES) else None
    bare = without_secrets(uri)
    return bare.replace("//", f"//{user[1]}@", 1) if user else bare


def store_of(client: MlflowClient) -> Any:
    return client._tracking_client.store


def is_refusal(error: BaseException) -> bool:
    """Whether asking again is pointless."""
    return isinstance(error, MlselError) or getattr(error, "error_code", None) in REFUSALS


def is_absent(error: BaseException) -> bool:
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


def reason(error: BaseException) -> str:
    text = str(error) if isinstance(error, MlselError) else one_line(getattr(error, "orig", None) or error)
    network = re.search(r"Connection refused|Name or service not known|timed out|RemoteDisconnected", text)
    return network[0].lower() if network else shorten(without_secrets(text), 300)


def retry(attempt: Callable[[], T], seconds: float) -> T:
    """Try again through an outage of up to this long."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while True:
        try:
            return attempt()
        except Exception as error:
            if is_refusal(error) or time.monotonic() + pause > deadline:
                raise
            time.sleep(pause)
            pause = min(2 * pause, 1)


@contextmanager
def explained(uri: str) -> Iterator[None]:
    """Turn what MLflow and its drivers raise into one message."""
    try:
        yield
    except MlselError:
        raise
    except Exception as error:
        code = getattr(error, "error_code", None)
        if code in LOGIN_ERRORS:
            cause = "refused the login. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        elif code == "PERMISSION_DENIED":
            cause = "denied permission. Ask the experiment's owner for it, or name your own (--experiment)."
        elif is_refusal(error):
            cause = f"refused: {reason(error)}"
        else:
            cause = f"cannot be used ({reason(error)}). Check the tracking URI, and that the server is up."
        raise MlselError(f"The tracking store {storable(uri)} {cause}") from None


def connect(uri: str, may_create: bool = False) -> MlflowClient:
    if file := sqlite_file(uri):
        if not file.exists():
            if not may_create:
                raise MlselError(
                    f"There is no tracking store at {file}. Go to the folder where the study ran, or set "
                    "MLFLOW_TRACKING_URI."
                )
            _create_sqlite(file)
    elif uri.startswith(DATABASES):
        # MLflow itself would try a wrong address or password for minutes.
        limit = {} if uri.startswith("mssql") or "pg8000" in uri else {"connect_timeout": QUICK_SECONDS}
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=limit).connect().close()
    client = MlflowClient(uri)
    with environment(**{TIMEOUT: str(QUICK_SECONDS)}):
        retry(lambda: client.search_experiments(max_results=1), 2)
    return client


def _create_sqlite(file: Path) -> None:
    """Built aside and moved in whole, so that neither a rival nor a kill meets half a database."""
    lock, draft = file.with_name(f".{file.name}.lock"), file.with_name(f".{file.name}.{time.time_ns()}")
    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(lock):
        if not file.exists():
            try:
                store_of(MlflowClient(SQLITE + draft.as_posix())).engine.dispose()
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
    lock.unlink(missing_ok=True)
