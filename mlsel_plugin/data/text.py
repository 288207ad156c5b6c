"""Write counts, scores, times and θ as text."""

from collections.abc import Mapping
from typing import Any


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
