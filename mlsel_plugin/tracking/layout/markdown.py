"""Write the Markdown of a run's description, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from mlsel_plugin.errors import printable
from mlsel_plugin.report.names import abridge
from mlsel_plugin.tracking.layout.runs import clean_text

DESCRIPTION = "mlflow.note.content"
CUT = "\n\n*The rest does not fit here. It is in the tables linked above, and in the study's artifacts.*"
_MARKUP = re.compile(r"[\\`*\[\]<>|&#~!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_WORDS = rf"[{_RIGHT_TO_LEFT}](?:[ _\u200c\u200d-]*(?:[{_RIGHT_TO_LEFT}]|\d+(?:\.\d+)?))*"
_PHRASE = re.compile(rf"{_WORDS}(?: ?\({_WORDS}\)(?:[ _-]*{_WORDS})?)*")


def markdown_text(text: str, length: int = 400) -> str:
    """Escape text with entities, which every Markdown dialect shows as they are. "www." would be a link.

    Each right-to-left phrase is isolated, or a browser would swap it with the names and numbers beside it.
    """
    plain = clean_text(" ".join(printable(text).split()), length)
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", _PHRASE.sub("\u2068\\g<0>\u2069", plain))


def anchor(text: str, target: str) -> str:
    """Return a link with this text."""
    return f"[{markdown_text(abridge(text, 80))}]({target})"


def anchors(targets: dict[str, str | None]) -> str:
    """Return a line of links, without those that have no target."""
    return " · ".join(anchor(text, target) for text, target in targets.items() if target)


def labelled(lines: Iterable[tuple[str, str]]) -> str:
    """Return a line for each label and its text. A wide gap in the text becomes a dot."""
    return "  \n".join(
        f"**{markdown_text(label)}** {markdown_text(text.replace('   ', ' · '))}" for label, text in lines
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table whose cells are Markdown already. MLflow pads none, so spaces stand between them."""
    head, *body = ("&ensp;|&nbsp;&nbsp;&nbsp;".join(row) for row in (header, *rows))
    return "\n".join(f"|{line}|" for line in (head, "|".join(["---"] * len(header)), *body))


def paragraphs(*parts: str | None) -> str:
    """Join the parts that have any text."""
    return "\n\n".join(filter(None, parts))


def fitted(text: str, most_bytes: int) -> str:
    """Return the text, or as many whole lines as fit and a remark that the rest is missing."""
    if len(encoded := text.encode()) <= most_bytes:
        return text
    return encoded[: most_bytes - len(CUT)].rpartition(b"\n")[0].decode().rstrip() + CUT
