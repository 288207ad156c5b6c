"""Make MLflow's client wait for a server that limits its rate.

MLflow can only be told to repeat every failed request, or none. The first would create a run twice when a
reply is lost, and the second hides the Retry-After header. So mlsel wraps MLflow's function that sends a
request.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from mlflow.utils import rest_utils
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from mlsel_plugin.tracking.store.failures import patience

TOO_MANY_REQUESTS = 429
BUSY = (408, TOO_MANY_REQUESTS, 502, 503, 504)
SENDER = "_get_http_response_with_retries"
CONNECT_SECONDS, SHORTEST_PAUSE = 5, 0.25
_paused_until: dict[str, float] = {}  # by host, for all threads


@contextmanager
def respecting_rate_limits() -> Iterator[None]:
    """Send MLflow's requests through `send` while the block runs."""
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
