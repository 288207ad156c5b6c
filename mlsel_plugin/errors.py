"""The errors that users see, and the guards that keep secrets and rows out of any message."""

import logging
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# Exit statuses.
FAILED = 1
BAD_INPUT = 2
NOT_UPLOADED = 3
UNMET = 4  # the model does not meet `require`
INTERRUPTED = 130

MOST_LISTED = 20


class MlselError(ValueError):
    """Input that cannot work. The message names the place, the cause and the remedy."""


class StudyFailed(MlselError):
    """The input was accepted, but the study could not reach an honest answer."""


class Halted(StudyFailed):
    """Something outside the study, such as a full disk, stopped it. It can be resumed."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` in front of any refusal raised inside."""
    try:
        yield
    except MlselError as error:
        raise type(error)(f"{place}: {error}") from error.__cause__


@contextmanager
def under(key: str) -> Iterator[None]:
    """As `at`, but a refusal that starts with a key of its own gets one dotted path."""
    try:
        yield
    except MlselError as error:
        joint = "." if re.match(r"[a-z][\w.]*: ", str(error)) else ": "
        raise type(error)(f"{key}{joint}{error}") from error.__cause__


def suggest(word: object, options: Iterable[object]) -> str:
    """Return the remedy for a wrong name: the nearest right one, or else the list."""
    names = {str(option).casefold(): str(option) for option in options}
    wanted = str(word).casefold()
    in_a_step = [name for name in names if name.endswith(f"__{wanted}")]  # of a pipeline
    nearest = in_a_step or get_close_matches(wanted, names, n=1)
    if nearest:
        return f'Did you mean "{names[nearest[0]]}"?'
    shown = list(names.values())[:MOST_LISTED]
    end = ", ..." if len(names) > MOST_LISTED else "."
    return f"Choose from: {', '.join(shown)}{end}"


def one_line(error: BaseException) -> str:
    """Return an exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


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
    text = _DATABASE_LOGIN.sub(r"\1@", text)
    text = _URL_LOGIN.sub("", text)
    text = _QUERY_SECRET.sub(r"\1\2\3***", text)
    for variable in _SECRET_VARIABLES:
        secret = os.environ.get(variable, "")
        # A short password may be an ordinary word, and blanking it everywhere would garble paths.
        if len(secret) >= 8:
            text = text.replace(secret, "***")
    return text


def redact_error(error: str, may_quote_rows: bool) -> str:
    """Return an error as it may be logged. Where rows are private, only its type, which quotes no row."""
    kind = re.match(r"\w+(?=:)", error)
    if kind and not may_quote_rows:
        error = kind[0]
    return without_secrets(error)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


logger = logging.getLogger("mlsel_plugin")


def log_failure(what: str, error: BaseException) -> None:
    """Log, at level DEBUG, the tracebacks of an error and of all that led to it. Passwords are left out."""
    if not logger.isEnabledFor(logging.DEBUG):
        return
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link is not None:
        link.__suppress_context__ = False  # `raise ... from None` hides the very cause that is wanted here
        link = link.__cause__ or link.__context__
    logger.debug("%s\n%s", what, printable(without_secrets("".join(report.format()))))
