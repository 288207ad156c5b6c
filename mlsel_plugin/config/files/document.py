"""Read a study file's YAML within limits, and apply `--set` to it."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from mlsel_plugin.errors import MlselError, at, one_line

LIMITS = {"MLSEL_MAX_STUDY_BYTES": 500_000, "MLSEL_MAX_STUDY_VALUES": 50_000, "MLSEL_MAX_STUDY_DEPTH": 40}


def read_document(path: Path) -> dict[Any, Any]:
    """Return the keys and values of a study file, not yet checked."""
    try:
        _check("MLSEL_MAX_STUDY_BYTES", path.stat().st_size, "bytes")
        document = parse(path.read_bytes())
    except OSError as error:
        raise MlselError(f"It cannot be read: {error.strerror}. Check the path.") from None
    if not isinstance(document, dict):
        raise MlselError("It holds no keys, such as data and candidates. `mlsel init` writes a study file.")
    return document


def parse(content: bytes | str, path: str = "") -> Any:
    """Return the value of some YAML, which stands at the dotted `path` of a study file."""
    try:
        _measure(YAML(typ="safe", pure=True).parse(content))
        yaml = YAML(typ="safe", pure=True)
        node = yaml.compose(content)
        return None if node is None else yaml.constructor.construct_document(as_typed(node, path))
    except MlselError:
        raise
    except Exception as error:  # the parser raises plain errors too, as for the date 2024-13-01
        if mark := getattr(error, "problem_mark", None):
            text = content if isinstance(content, str) else content.decode("utf-8-sig", "replace")
            for number, line in enumerate(text.splitlines()[: mark.line + 1], 1):
                if number >= mark.line:  # the parser may notice the fault a line late
                    refuse_invisible(line.partition("#")[0], number)
            if text.lstrip().startswith("```"):
                raise MlselError("It starts with a code fence. Remove the lines with ```.") from None
            problem = " ".join(str(getattr(error, "problem", "")).split(" with value")[0].split())
            raise MlselError(
                f"line {mark.line + 1}: This is not valid YAML: {problem}. Indent with spaces, give each key "
                "once, and put quotes round text that holds a colon."
            ) from None
        raise MlselError(
            f"It is not YAML in UTF-8 ({one_line(error)}). Mend it, and save it as UTF-8."
        ) from None


def override(document: dict[Any, Any], assignments: Iterable[str]) -> dict[Any, Any]:
    """Apply settings such as protocol.outer=3."""
    for assignment in filter(None, assignments):
        key, equals, value = assignment.partition("=")
        with at(f"--set {key}"):
            if not (key and equals):
                raise MlselError("Give it as key=value, such as protocol.outer=3.")
            is_bare_text = value.startswith(tuple("%,|>#@*&!`"))  # YAML would need quotes inside the shell's
            path = key.strip()
            document = _with(document, path.split("."), value if is_bare_text else parse(value, path))
    return document


def _with(section: Any, path: list[str], value: Any) -> Any:
    """Return a copy of the section with the value set, since an alias may share it with another key."""
    if not path:
        return value
    if isinstance(section, list) and path[0].isdecimal() and int(path[0]) < len(section):
        return [_with(item, path[1:], value) if k == int(path[0]) else item for k, item in enumerate(section)]
    if not isinstance(section, dict | None):
        raise MlselError(f'What stands above "{path[0]}" has no such part. Set that key whole.')
    section = section or {}
    key = next((own for own in section if str(own) == path[0]), path[0])
    return section | {key: _with(section.get(key), path[1:], value)}


@dataclass
class _OpenCollection:
    """A list or a mapping whose end the parser has not reached."""

    anchor: str | None
    values_before: int
    height: int = 0


def _measure(stream: Iterable[events.Event]) -> None:
    """Count values and depth as if every alias were written out, without writing any out."""
    values, anchored = 0, {}
    opened: list[_OpenCollection] = []
    for event in stream:
        height = 0
        if isinstance(event, events.CollectionStartEvent):
            opened.append(_OpenCollection(event.anchor, values))
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            closed = opened.pop()
            height = closed.height + 1
            anchored[closed.anchor] = values - closed.values_before, height
        elif isinstance(event, events.AliasEvent):
            if any(event.anchor == each.anchor for each in opened):
                raise MlselError(f"The alias *{event.anchor} stands inside itself. Remove it.")
            size, height = anchored.get(event.anchor, (1, 0))
            values += size
        elif isinstance(event, events.ScalarEvent):
            values += 1 + len(event.value) // 100
            anchored[event.anchor] = 1 + len(event.value) // 100, 0
        if opened:
            opened[-1].height = max(opened[-1].height, height)
        _check("MLSEL_MAX_STUDY_VALUES", values, "values, with its aliases written out")
        _check("MLSEL_MAX_STUDY_DEPTH", len(opened) + height, "levels of nesting")


def _check(variable: str, amount: int, what: str) -> None:
    limit = os.environ.get(variable, str(LIMITS[variable]))
    if not limit.isdecimal():
        raise MlselError(f"The environment variable {variable} must be a whole number.")
    if amount > int(limit):
        raise MlselError(
            f"It has more than {int(limit):,} {what}. Make it smaller, or raise the environment variable "
            f"{variable}."
        )


# The places that hold names, as dotted paths. There YAML must not read 1.10 as 1.1, or 007 as 7.
NAME_VALUES = re.compile(
    r"name|reuse|experiment|trials_experiment|tags\..+|candidates\..+\.model\.name"
    r"|data\.(path|target|features|drop|categorical|groups|time|weight|id)"
)
NAME_KEYS = ("tags", "candidates", "metrics", "trials")
_CONVERTED = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "timestamp"))
# Spaces that YAML does not take for spaces. They come with text that is copied from a web page.
_INVISIBLE = "[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]"


def as_typed(node: Node, path: str, is_key: bool = False) -> Node:
    """Return a copy of the node at `path` in which the names are text. Refuse a stray invisible character."""
    if isinstance(node, MappingNode):
        pairs = []
        for key, value in node.value:
            below = path if key.value == "<<" else f"{path}.{key.value}".removeprefix(".")
            pairs.append((as_typed(key, path, is_key=True), as_typed(value, below)))
        return MappingNode(node.tag, pairs, node.start_mark, node.end_mark)
    if isinstance(node, SequenceNode):
        return SequenceNode(
            node.tag, [as_typed(item, path) for item in node.value], node.start_mark, node.end_mark
        )
    is_name = path in NAME_KEYS if is_key else bool(NAME_VALUES.fullmatch(path))
    if isinstance(node, ScalarNode) and node.style is None and (is_key or not is_name):
        refuse_invisible(node.value, node.start_mark.line + 1)
    if is_name and node.tag in _CONVERTED:
        return ScalarNode("tag:yaml.org,2002:str", node.value, node.start_mark, node.end_mark)
    return node


def refuse_invisible(text: str, line: int) -> None:
    """Refuse an invisible character that stands where YAML expects a space, or at either end of the text."""
    if found := re.search(rf"(?:^[ -]*|[:,] *)({_INVISIBLE})|({_INVISIBLE}) *(?::|$)", text):
        character = found[1] or found[2]
        raise MlselError(
            f"line {line}: It holds an invisible {unicodedata.name(character).lower()} "
            f"(U+{ord(character):04X}). Type an ordinary space in its place, or remove it."
        )
