"""Find the file that a path or a URI names."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from mlsel_plugin.errors import MlselError

DOWNLOAD: ContextVar[Callable[[str, str | None], Path]] = ContextVar("download")
"""Makes a local file of a URI and a tracking URI. That takes MLflow, so the command line sets it."""
HIDDEN = "***"
_LOGIN = re.compile(r"(?<=://)[^/\s]*:[^/]*(?=@)|(?<=https://)[^/\s]+(?=@)")
_URI = re.compile(r"[a-z][a-z0-9+.-]+:/")


def local_file(path: str, folder: Path, tracking_uri: str | None = None) -> Path:
    """Return the file that a path names, relative to `folder`, or a local copy of what a URI names."""
    if not _URI.match(path):
        return folder / Path(path).expanduser()
    if f"://{HIDDEN}@" in path:
        raise MlselError("The journal keeps no login. Give the whole URI again: --set data.path=URI")
    if "?" in path:
        raise MlselError("A query can hold a secret, which would be logged. Give the URI without it.")
    if re.search(r"://[^/@]*:[^/@]*[^/@\d][^/@]*/.*@", path):
        raise MlselError('Its password has a "/". Write that as %2F.')
    return DOWNLOAD.get()(path, tracking_uri)


def shown_path(path: str) -> str:
    """Return a path or a URI as a message may have it: without a password or a query."""
    return re.sub(r"(?<=://)[^/]*:.*@", "", path).partition("?")[0] if _URI.match(path) else path


def without_login(text: str) -> str:
    """Return a text with a mark in place of the password or token of each URI in it."""
    return _LOGIN.sub(HIDDEN, text)
