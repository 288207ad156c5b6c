"""The errors that users see."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

FAILED, BAD_INPUT, NOT_UPLOADED, INTERRUPTED = 1, 2, 3, 130  # exit statuses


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
    """The remedy for a wrong name: the nearest right one, or else the list."""
    names = {str(option).casefold(): str(option) for option in options}
    wanted = str(word).casefold()
    nearest = [name for name in names if name.endswith(f"__{wanted}")] or get_close_matches(wanted, names, 1)
    if nearest:
        return f'Did you mean "{names[nearest[0]]}"?'
    listed = list(names.values())
    return f"Choose from: {', '.join(listed[:20])}{', ...' if len(listed) > 20 else '.'}"


def one_line(error: BaseException) -> str:
    """Return an exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())
