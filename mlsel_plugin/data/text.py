"""Write counts, scores, times and θ as text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def shorten(text: str, length: int) -> str:
    """Cut a text to a length, and mark the cut."""
    return text if len(text) <= length else text[: length - 1] + "…"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, in the plural where that is due."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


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


MOST_LISTED = 12
METRIC_NAMES = {
    "mse": "MSE", "rmse": "RMSE", "mae": "MAE", "mape": "MAPE", "r2": "R²", "roc_auc": "ROC AUC", "f1": "F1",
    "poisson": "Poisson deviance", "gamma": "gamma deviance",
}  # fmt: skip


def metric_name(metric: str) -> str:
    """Return a metric's name as prose has it."""
    return METRIC_NAMES.get(metric, metric.replace("_", " "))


def listed(items: Sequence[str], most: int = MOST_LISTED) -> str:
    """Join items as a sentence lists them. Of more than `most`, the last ones are only counted."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} others"]
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def quoted(names: Iterable[str]) -> str:
    """List the user's names in a sentence."""
    return listed([f'"{name}"' for name in names])


def percent(share: float | None) -> str:
    """Format a share in whole percent. Only all is 100%, and only none is 0%."""
    if share is None:
        return "-"
    text = f"{share:.0%}"
    if 1e-9 < share < 1 - 1e-9:
        return {"0%": "<1%", "100%": ">99%"}.get(text, text)
    return text
