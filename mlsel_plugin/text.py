"""Small pieces of wording, and the guards that keep text harmless."""

import os
import re
from collections.abc import Mapping
from typing import Any

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
# SQLAlchemy also takes a password with a slash or a space in it.
_DATABASE_LOGIN = re.compile(r"\b((?:postgresql|mysql|mssql)(?:\+\w+)?://)[^/\s:@]*:[^@\n]*@")
# In a query or an ODBC string, which may be percent-encoded, and may put a value in braces.
_QUERY_SECRET = re.compile(
    r"""(password|passwd|pwd|token|secret)
    (?: (=) (?: \*\*\* | \{(?:[^}]|\}\})*\} | [^&\s'"]+ )
      | (%3D) (?: %7B(?:(?!%7D)\S|%7D%7D)*%7D | (?:(?!%3B)[^&\s'"])+ ) )""",
    re.IGNORECASE | re.VERBOSE,
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN", "PGPASSWORD")


def without_secrets(text: str) -> str:
    """Remove logins, passwords and tokens from a text."""
    text = _URL_LOGIN.sub("", _DATABASE_LOGIN.sub(r"\1@", text))
    text = _QUERY_SECRET.sub(r"\1\2\3***", text)
    for variable in _SECRET_VARIABLES:
        # A short password may be an ordinary word, and blanking it everywhere would garble paths.
        if len(secret := os.environ.get(variable, "")) >= 8:
            text = text.replace(secret, "***")
    return text


def discreet(error: str, may_quote_rows: bool) -> str:
    """Return an error as it may be logged. Where rows are private, only its type, which quotes no row."""
    kind = re.match(r"\w+(?=:)", error)
    return without_secrets(kind[0] if kind and not may_quote_rows else error)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shorten(text: str, length: int) -> str:
    """Cut a text to a length, and mark the cut."""
    return text if len(text) <= length else text[: length - 1] + "…"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, in the plural where that is due."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: float | None) -> str:
    """Format a score with four significant digits."""
    if value is None or value != value:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"


def duration(seconds: float) -> str:
    """Format a time in seconds or minutes."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def assignments(params: Mapping[str, Any]) -> str:
    """Format θ as "name=value, ..."."""
    return ", ".join(f"{name}={shorten(_brief(value), 60)}" for name, value in params.items())


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
