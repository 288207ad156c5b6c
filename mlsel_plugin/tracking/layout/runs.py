"""Describe a run as plain data that fits MLflow's limits. The artifacts keep every name and value whole."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypedDict
from urllib.parse import quote

from mlsel_plugin.data.text import shorten
from mlsel_plugin.search.fitting.curves import thinned
from mlsel_plugin.search.plan.jobs import Curve

STUDY_KEY = "/"
RESULT_TAG = "mlsel.result"
CURVE = "curve"  # the metric that has a fit's values by step
CLOSED = ("FINISHED", "FAILED")
LONGEST_NAME, LONGEST_PARAM, LONGEST_TAG = 250, 6000, 8000


class Run(TypedDict):
    """A run that waits to be written to MLflow. Its times are in milliseconds."""

    key: str  # its path in the tree
    name: str
    status: str
    start: int
    end: int | None
    tags: dict[str, str]
    params: dict[str, str]
    metrics: list[Any]  # each a key, a value and a step


def make_run(
    key: str,
    name: str,
    status: str,
    span: tuple[float, float | None],
    tags: dict[str, str],
    params: dict[str, str] | None = None,
    metrics: Mapping[str, float | None] | None = None,
    curve: Curve = (),
) -> Run:
    """Return a run. `span` is in seconds. The caller cleans the tags and params, which many runs share."""
    start, end = span
    points = [(clean_key(name), value, 0) for name, value in (metrics or {}).items()]
    points += [(CURVE, value, step) for step, value in thinned(curve)]
    return Run(
        key=key,
        name=clean_text(name, LONGEST_NAME),
        status=status,
        start=int(start * 1000),
        end=None if end is None else int(end * 1000),
        tags=tags,
        params=params or {},
        metrics=[point for point in points if point[1] is not None and math.isfinite(point[1])],
    )


def killed(run: Run, seconds: float = 0) -> Run:
    """Return the run with the status KILLED, and with this duration."""
    return run | {"status": "KILLED", "end": run["start"] + int(seconds * 1000)}


def parent_of(key: str) -> str:
    """Return the key of the run's parent."""
    return key.rpartition("/")[0] or STUDY_KEY


def key_of(candidate: str, fold: object = None, trial: int | None = None, split: int | None = None) -> str:
    """Return a run's path in the study's tree, such as "/ridge/fold-0/trial-3"."""
    steps = [
        f"/{word}-{n}" for word, n in (("fold", fold), ("trial", trial), ("split", split)) if n is not None
    ]
    return f"/{_path_name(candidate)}{''.join(steps)}"


def candidate_mark(candidate: str) -> tuple[str, str]:
    """Return the `mlsel.` tag and the value that find a candidate's runs. A filter cannot hold every name."""
    if re.fullmatch(r"[\w.\-]+( [\w.\-]+)*", candidate) and len(candidate) <= 100:
        return "candidate", candidate
    return "candidate_id", _short_hash(candidate)


@lru_cache(1024)
def _path_name(candidate: str) -> str:
    """Return the name in a form that is safe inside MLflow's filters, which cannot escape a quote."""
    safe = quote(candidate, safe="", errors="backslashreplace")
    return safe if len(safe) <= 200 else f"{safe[:180]}-{_short_hash(candidate)}"


@lru_cache(4096)
def clean_key(key: str, length: int = LONGEST_NAME) -> str:
    """Return a key that MLflow accepts. "pinball@0.9" becomes "pinball_at_0.9", as in its own metrics."""
    return escaped_key(re.sub(r"(pinball|tweedie|precision)@(?=\d)", r"\1_at_", key), length)


def escaped_key(key: str, length: int = LONGEST_NAME) -> str:
    """Replace all that MLflow refuses. A changed key gets a short hash, so that two keys stay distinct."""
    safe = re.sub(r"[^\w.\- ]|^\.+", "_", key)
    if safe == key and 0 < len(key) <= length:
        return key
    return f"{safe[: length - 10]}_{_short_hash(key)[:4]}"


def clean_text(text: str, length: int) -> str:
    """Return text that any database can store, cut to this length."""
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    return shorten(text.replace("\0", "\\0"), length)


def clean_params(values: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Return the values as params that MLflow accepts."""
    return {
        clean_key(f"{prefix}{key}"): clean_text(str(value), LONGEST_PARAM) for key, value in values.items()
    }


def distinct_in_any_case(params: Mapping[str, str]) -> dict[str, str]:
    """Return the params under keys that also differ for MySQL, which ignores case and accents."""
    distinct, taken = {}, set()
    for key, value in params.items():
        letters = unicodedata.normalize("NFKD", key.casefold())
        folded = "".join(letter for letter in letters if not unicodedata.combining(letter))
        distinct[f"{key[: LONGEST_NAME - 5]}_{_short_hash(key)[:4]}" if folded in taken else key] = value
        taken.add(folded)
    return distinct


def clean_tags(values: Mapping[str, object]) -> dict[str, str]:
    """Return the values as tags that MLflow accepts, without those that are None."""
    return {clean_key(key): clean_text(str(v), LONGEST_TAG) for key, v in values.items() if v is not None}


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
