"""The user's names on a page: whole where they fit, always distinct, and never reordering their sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from unicodedata import east_asian_width

from markupsafe import Markup, escape

from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import printable
from mlsel_plugin.features import sections
from mlsel_plugin.features.feature import Levels
from mlsel_plugin.record.storage import Record

KEPT = 30  # characters of a long name: at its start, at its end, and where it first differs from the others
LONGEST_NAME = 4 * KEPT
LONGEST_TEXT = 2000

_RTL = "\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_RTL_LETTER = re.compile(f"[{_RTL}]")
_RTL_QUOTE = rf'(?<=")(?<![^\s(]")(?=[^"]*[{_RTL}])[^"]+(?=")'
_RTL_WORDS = rf"[{_RTL}](?:[{_RTL}\d _-]*[{_RTL}\d])?"
_UNSEEN_SPACE = re.compile(r"^\s|\s$|\s(?=\s)|[\t\n]")


class Names:
    """Writes the names of one page as HTML, alone or inside a sentence."""

    def __init__(self, names: Iterable[object] = (), kept: int = KEPT) -> None:
        self.labels = _labels({str(name) for name in names}, kept)
        special = [name for name in self.labels if len(name) > LONGEST_NAME or is_right_to_left(name)]
        known = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in sorted(special, key=len, reverse=True)]
        any_name = "|".join([_RTL_QUOTE, *known, _RTL_WORDS])
        self.pattern = re.compile(f"({any_name})")

    def label(self, name: object) -> str:
        """Return a name as plain text."""
        return self.labels.get(str(name)) or _label(str(name))

    def html(self, name: object) -> Markup:
        """Return a name as HTML. One that is written right to left is isolated from its neighbours."""
        label = self.label(name)
        return Markup("<bdi>{}</bdi>").format(label) if is_right_to_left(label) else escape(label)

    def sentence(self, text: str) -> Markup:
        """Return a text as HTML, with each name in it as `html` gives it."""
        if text.isascii() and len(text) <= LONGEST_NAME:
            return escape(printable(text))
        parts = self.pattern.split(text)  # the names are at the odd places
        return Markup().join(
            self.html(part) if place % 2 else printable(shorten(part, LONGEST_TEXT))
            for place, part in enumerate(parts)
        )


def names_in(record: Record) -> Iterator[object]:
    """Yield the texts of a study that its user chose."""
    setup = record.setup
    yield from (record.summary.name, *setup.candidates, *(metric.name for metric in setup.metrics))
    yield from (*setup.data.roles.values(), *(setup.data.classes or ()))
    yield from (column["name"] for column in setup.data.columns)
    yield from (group for group in record.summary.assessment.groups if group is not None)
    for section in sections(record.summary).values():
        for table in section.tables:
            yield from (table.column or "", *(score.label for score in table.scores))
        for chart in section.charts:
            if isinstance(chart, Levels):
                yield from (score.label for score in chart.scores)
    for column in record.trials.filter(regex="^param_"):
        yield column.removeprefix("param_")
        yield from {value for value in record.trials[column] if isinstance(value, str)}


def abridge(name: object, length: int = 60) -> str:
    """Put a name on one line, and cut it in the middle, for a place that cannot wrap it."""
    text = " ".join(printable(str(name)).split())
    if len(text) <= length:
        return text
    tail = length // 3
    head = length - tail - 1
    return f"{text[:head]}…{text[-tail:]}"


def is_right_to_left(text: str) -> bool:
    """Return whether a text has a letter of a script such as Arabic or Hebrew."""
    return _RTL_LETTER.search(text) is not None


def width(text: str) -> int:
    """Return the room that a text takes, in Latin letters."""
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def _labels(names: set[str], kept: int) -> dict[str, str]:
    """Return a label for each name. Those that would still look the same are numbered."""
    ordered = sorted(names)
    labels = {}
    seen: Counter[str] = Counter()
    for place, name in enumerate(ordered):
        neighbours = ordered[max(place - 1, 0) : place] + ordered[place + 1 : place + 2]
        label = _label(name, neighbours, kept)
        seen[label] += 1
        labels[name] = label if seen[label] == 1 else f"{label} ({seen[label]})"
    return labels


def _label(name: str, neighbours: Iterable[str] = (), kept: int = KEPT) -> str:
    """Return a name cut short if it is long, with a sign for each space that would not be seen."""
    if len(name) > 4 * kept:
        name = _cut(name, neighbours, kept)
    return _UNSEEN_SPACE.sub("␣", printable(name)) or '""'


def _cut(name: str, neighbours: Iterable[str], kept: int) -> str:
    """Keep a name's start, its end, and the part where it first differs from its neighbours."""
    shared = max((_shared_start(name, other) for other in neighbours), default=0)
    latest = len(name) - 2 * kept
    start = min(max(kept, shared - kept // 2), latest)
    middle = name[start : start + kept]
    if start > kept:
        middle = "…" + middle
    if start < latest:
        middle += "…"
    return name[:kept] + middle + name[-kept:]


def _shared_start(a: str, b: str) -> int:
    """Return how many characters two texts have in common at their start."""
    for place, (ours, theirs) in enumerate(zip(a, b, strict=False)):
        if ours != theirs:
            return place
    return min(len(a), len(b))
