"""Write the Markdown of a run's description, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from mlsel_plugin.report.markup import as_markdown
from mlsel_plugin.report.names import abridge
from mlsel_plugin.tracking.layout.runs import clean_text

DESCRIPTION = "mlflow.note.content"
CUT = "\n\n*The rest does not fit here. It is in the tables linked above, and in the study's artifacts.*"
_ESCAPED = re.compile(r"\\(.)")
_INSIDE_A_WORD = re.compile(r"(?<=[^\W_])&#95;(?=[^\W_])")
_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_WORDS = rf"[{_RIGHT_TO_LEFT}](?:[ _\u200c\u200d-]*(?:[{_RIGHT_TO_LEFT}]|\d+(?:\.\d+)?))*"
_PHRASE = re.compile(rf"{_WORDS}(?: ?\({_WORDS}\)(?:[ _-]*{_WORDS})?)*")


def markdown_text(text: str, length: int = 400) -> str:
    """Escape text for MLflow's pages, which would show the backslash before such signs as "<" and "@".

    Each right-to-left phrase is isolated, or a browser would swap it with the names and numbers beside it.
    """
    escaped = as_markdown(clean_text(text, length))
    with_entities = _ESCAPED.sub(lambda sign: f"&#{ord(sign[1])};", escaped)
    return _PHRASE.sub("\u2068\\g<0>\u2069", _INSIDE_A_WORD.sub("_", with_entities))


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


def fitted(text: str, most_bytes: int, remark: str = CUT) -> str:
    """Return the text, or as many whole lines as fit and a remark that the rest is missing."""
    encoded = text.encode()
    if len(encoded) <= most_bytes:
        return text
    return encoded[: most_bytes - len(remark)].rpartition(b"\n")[0].decode().rstrip() + remark
