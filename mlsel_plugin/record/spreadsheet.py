"""CSV that a spreadsheet shows as text, and never runs."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")  # with either decimal mark


def write_csv(frame: Any, target: Any) -> None:
    """Write a table as CSV in which no text is read as a formula."""
    texts = {
        name: column.map(_inert)
        for name, column in frame.items()
        if not pd.api.types.is_numeric_dtype(column)
    }
    frame.assign(**texts).rename(columns=_inert).to_csv(target, index=False, errors="backslashreplace")


def _inert(cell: Any) -> Any:
    return (
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    )
