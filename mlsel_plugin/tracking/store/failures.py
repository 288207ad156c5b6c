"""Tell apart the ways in which a tracking store fails, try again where that helps, and explain the rest."""

import os
import re
import time
from collections.abc import Callable
from typing import TypeVar

import requests
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError, one_line, without_secrets

T = TypeVar("T")
LOGIN_ERRORS = ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED")
REFUSALS = (
    *LOGIN_ERRORS,
    "PERMISSION_DENIED",
    "INVALID_PARAMETER_VALUE",
    "INVALID_STATE",
    "RESOURCE_DOES_NOT_EXIST",
)
MISSING_FEATURES = ("ENDPOINT_NOT_FOUND", "NOT_FOUND", "NOT_IMPLEMENTED", "FEATURE_DISABLED")
NETWORK_ERRORS = (requests.ConnectionError, requests.Timeout, ConnectionError, TimeoutError)
LOCAL_LIMITS = (NotImplementedError, PermissionError, NotADirectoryError)
LONGEST_REASON = 1000  # MLflow's own messages end with their remedy, so they must fit whole


def patience() -> float:
    """Return the seconds for which an upload waits for a store that is down."""
    return float(os.environ.get("MLSEL_PATIENCE", "30"))


def is_refusal(error: BaseException) -> bool:
    """Return whether asking again is pointless."""
    return isinstance(error, MlselError | ImportError) or code_of(error) in REFUSALS


def is_absent(error: BaseException) -> bool:
    """Return whether the run, experiment or model that was asked for does not exist."""
    return code_of(error) == "RESOURCE_DOES_NOT_EXIST"


def is_taken(error: BaseException) -> bool:
    """Return whether something with that name exists already."""
    return code_of(error) in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")


def cannot_do(error: BaseException) -> bool:
    """Return whether the store refused the request, or does not have the feature at all.

    Only optional requests are given up for this: a proxy also answers 404 while its server restarts.
    """
    if is_refusal(error) or isinstance(error, LOCAL_LIMITS) or code_of(error) in MISSING_FEATURES:
        return True
    status = _http_status(error)
    return status is not None and (400 <= status < 500 or status == 501)


def is_outage(error: BaseException | None) -> bool:
    """Return whether the store was down, busy or out of reach, by the error or by one that led to it."""
    if error is None:
        return False
    if isinstance(error, NETWORK_ERRORS) or code_of(error) == "TEMPORARILY_UNAVAILABLE":
        return True
    return is_outage(error.__cause__ or error.__context__)


def retry(attempt: Callable[[], T], seconds: float, gives_up: Callable[[Exception], bool] = is_refusal) -> T:
    """Call `attempt` until it works, has been failing for `seconds`, or raises an error that `gives_up`."""
    deadline, pause = None, 0.05
    while True:
        try:
            return attempt()
        except Exception as error:
            # Counted from the first failure, so that one request that hangs does not use up all the time.
            deadline = deadline or time.monotonic() + seconds
            if gives_up(error) or time.monotonic() + pause > deadline:
                raise
            time.sleep(pause)
            pause = min(2 * pause, 1)


def if_possible(request: Callable[..., T], *arguments: object) -> T | None:
    """Make an optional request. Return None if the store cannot do it."""
    try:
        return request(*arguments)
    except Exception as error:
        if cannot_do(error):
            return None
        raise


def is_store_error(error: BaseException) -> bool:
    """Return whether the error came from MLflow, a database driver or the network."""
    return isinstance(error, MlflowException | SQLAlchemyError | requests.RequestException) or is_outage(
        error
    )


def code_of(error: BaseException) -> str | None:
    """Return MLflow's code for the error, if it has one."""
    return error.error_code if isinstance(error, MlflowException) else None


def reason(error: BaseException) -> str:
    """Return the cause of the error in one line, without secrets."""
    text = str(error) if isinstance(error, MlselError) else one_line(getattr(error, "orig", None) or error)
    text = re.sub(r"\. Response (body|text): '?<.*", "", text)  # a whole web page
    network = re.search(
        r"Connection refused|Name or service not known|timed out|RemoteDisconnected|it answered \d+[\w, ]*",
        text,
    )
    return network[0].lower() if network else shorten(without_secrets(text), LONGEST_REASON)


def _http_status(error: BaseException) -> int | None:
    """Return the status of the reply that caused the error, as far as MLflow keeps it."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code
    if quoted := re.search(r"failed with error code (\d+)", str(error)):
        return int(quoted[1])
    return 400 if code_of(error) == "BAD_REQUEST" else None
