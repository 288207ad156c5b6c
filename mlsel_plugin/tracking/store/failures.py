"""Tell apart the ways in which a tracking store fails, try again where that helps, and explain the rest."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import tenacity
from mlflow.exceptions import MlflowException
from mlflow.utils import rest_utils
from sqlalchemy.exc import SQLAlchemyError
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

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
STORE_ERRORS = (MlflowException, SQLAlchemyError, requests.RequestException)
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


def is_denied(error: BaseException) -> bool:
    """Return whether the user is logged in, and lacks a permission."""
    return code_of(error) == "PERMISSION_DENIED" or _http_status(error) == 403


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
    # Counted from the first failure, so that one request that hangs does not use up all the time.
    first_failure = cache(time.monotonic)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and not gives_up(error)),
        wait=tenacity.wait_exponential(multiplier=0.05, max=1),
        stop=lambda state: first_failure() + seconds < time.monotonic() + state.upcoming_sleep,
        reraise=True,
    )
    return retrying(attempt)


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
    return isinstance(error, STORE_ERRORS) or is_outage(error)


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
    quoted = re.search(r"failed with error code (\d+)", str(error))
    if quoted:
        return int(quoted[1])
    return 400 if code_of(error) == "BAD_REQUEST" else None


TOO_MANY_REQUESTS = 429
BUSY = (408, TOO_MANY_REQUESTS, 502, 503, 504)
SENDER = "_get_http_response_with_retries"
CONNECT_SECONDS, SHORTEST_PAUSE = 5, 0.25
_paused_until: dict[str, float] = {}  # by host, for all threads


@contextmanager
def respecting_rate_limits() -> Iterator[None]:
    """Send MLflow's requests through `send` while the block runs.

    MLflow can only be told to repeat every failed request, or none. The first would create a run twice when a
    reply is lost, and the second hides the Retry-After header.
    """
    original = getattr(rest_utils, SENDER)
    setattr(rest_utils, SENDER, partial(send, original))
    try:
        yield
    finally:
        setattr(rest_utils, SENDER, original)


def send(
    original: Callable[..., requests.Response],
    method: str,
    url: str,
    max_retries: int,
    backoff_factor: float,
    backoff_jitter: float,
    retry_codes: frozenset[int],
    raise_on_status: bool = True,
    **options: Any,
) -> requests.Response:
    """Send one request, no earlier than the server asked. Raise ConnectionError if the server stays busy.

    Only a 429 is sent again, because only that status shows that the server did nothing.
    """
    host, timeout = urlsplit(url).netloc, options["timeout"]
    # Twice the usual limit of a minute, unless the user or a Ctrl-C asked for short waits.
    deadline = time.monotonic() + 4 * min(timeout, patience())
    if method == "GET" or url.endswith("/search"):  # a short limit would also apply to sending a large body
        options["timeout"] = min(CONNECT_SECONDS, timeout), timeout
    while True:
        wait = _paused_until.get(host, 0) - time.monotonic()
        if wait > 0:
            if time.monotonic() + wait > deadline:
                raise requests.ConnectionError(f"it answered 429 or 503, and asks to wait {wait:.0f} s")
            time.sleep(wait)
        response = original(method, url, 0, backoff_factor, backoff_jitter, retry_codes, False, **options)
        if response.status_code not in BUSY:
            return response
        asked = _retry_after(response)
        if response.status_code != TOO_MANY_REQUESTS:
            _paused_until[host] = time.monotonic() + asked
            raise requests.ConnectionError(f"it answered {response.status_code} {response.reason}")
        _paused_until[host] = time.monotonic() + max(asked, SHORTEST_PAUSE)
        if hasattr(options.get("data"), "seek"):
            options["data"].seek(0)  # the first attempt read the file to its end


def _retry_after(response: requests.Response) -> float:
    """Return the seconds in the Retry-After header, which may also be a date, or 0 if it has none."""
    with suppress(KeyError, InvalidHeader):
        return Retry().parse_retry_after(response.headers["Retry-After"])
    return 0
