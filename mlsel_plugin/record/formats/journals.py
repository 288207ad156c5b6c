"""Give a journal of any earlier format today's facts and outcomes."""

import io
import pickle
import re
from typing import Any

import numpy as np

from mlsel_plugin.record.formats.studies import Content, upgraded_setup, without_blend
from mlsel_plugin.search.plan.jobs import DRAWS, PREDICTIONS, SAMPLE

FORMAT = 4
_STATE = re.compile(r"(?<=[0-9a-f]{24})\+[0-9a-f]{24}")


def upgraded_facts(facts: Content) -> Content:
    """Return the content of facts.json in today's format."""
    if facts["format"] == 1:
        facts = _with_settings(facts, preset="thorough", interval="folds")
    if facts["format"] <= 2:
        facts = facts | {"setup": upgraded_setup(facts["setup"])}
    if facts["format"] <= 3:
        facts = facts | {"setup": without_blend(facts["setup"])}
    return facts | {"format": FORMAT}


def unpacked_arrays(kind: str, packed: bytes) -> dict[str, Any]:
    """Return the fields of an outcome that hold arrays. A journal that was resumed has several formats."""
    if packed.startswith(pickle.PROTO):
        parts = pickle.loads(packed)
    else:
        parts = {}
        for key, values in np.load(io.BytesIO(packed)).items():
            part, _, name = key.partition(":")
            parts.setdefault(part, {})[name] = values
    if "outputs" in parts:
        return dict(parts)
    outputs = {SAMPLE if kind == "fit" else PREDICTIONS: parts.get("responses"), DRAWS: parts.get("draws")}
    if parts.get("importance"):
        outputs["importance"] = {"feature": np.arange(len(parts["importance"]["value"]))} | parts[
            "importance"
        ]
    return {
        "outputs": {name: arrays for name, arrays in outputs.items() if arrays},
        "raw_predictions": parts.get("undecided", {}),
    }


def matches(stored: str, present: str) -> bool:
    """Compare two fingerprints, or texts that hold some. Format 1 lacks the part after the "+"."""
    return stored in (present, _STATE.sub("", present))


def _with_settings(facts: Content, **settings: str) -> Content:
    """Spell out the settings whose default was another one when the study began."""
    origin = facts.get("origin")
    if origin:
        overrides = [*origin["overrides"], *(f"{name}={value}" for name, value in settings.items())]
        return facts | {"origin": origin | {"overrides": overrides}}
    return facts | {"options": settings | facts.get("options", {})}
