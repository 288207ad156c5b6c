"""The user's names, cut to a size that a page can hold."""

from mlsel_plugin.text import printable

MOST_LISTED = 12


def abridge(name: object, length: int = 60) -> str:
    """Put a name on one line, and cut it in the middle. Long names often differ only at their ends."""
    text, tail = " ".join(printable(str(name)).split()), length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def listed(items: list[str]) -> str:
    """Join items as a sentence lists them."""
    if len(items) > MOST_LISTED:
        items = [*items[: MOST_LISTED - 1], f"{len(items) - MOST_LISTED + 1} others"]
    *first, last = (abridge(item, 150) for item in items)
    return f"{', '.join(first)} and {last}" if first else last
