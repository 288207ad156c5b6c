"""Read a study file's YAML within limits, and apply `--set` to it."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from ruamel.yaml import YAML, events
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from mlsel_plugin.config.files.schema import StepSection, StudyFile, number_from_text
from mlsel_plugin.config.settings import Text
from mlsel_plugin.errors import MlselError, at, one_line

LIMITS = {"MLSEL_MAX_STUDY_BYTES": 500_000, "MLSEL_MAX_STUDY_VALUES": 50_000, "MLSEL_MAX_STUDY_DEPTH": 40}
YAML_TYPES = {
    "tag:yaml.org,2002:int": int,
    "tag:yaml.org,2002:float": float,
    "tag:yaml.org,2002:bool": bool,
    "tag:yaml.org,2002:timestamp": date,
}
# Spaces that YAML does not take for spaces. They come with text that is copied from a web page.
INVISIBLE = "[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]"
Keys = tuple[str, ...]  # a place in a study file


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
    keys = tuple(path.split(".")) if path else ()
    try:
        _measure(YAML(typ="safe", pure=True).parse(content))
        yaml = YAML(typ="safe", pure=True)
        node = yaml.compose(content)
        return None if node is None else yaml.constructor.construct_document(_with_names(node, keys))
    except MlselError:
        raise
    except Exception as error:  # the parser raises plain errors too, as for the date 2024-13-01
        raise MlselError(_explain(error, content)) from None


def _explain(error: Exception, content: bytes | str) -> str:
    """Return the message for an error of the YAML parser."""
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"It is not YAML in UTF-8 ({one_line(error)}). Mend it, and save it as UTF-8."
    text = content if isinstance(content, str) else content.decode("utf-8-sig", "replace")
    for number, line in enumerate(text.splitlines()[: mark.line + 1], 1):
        if number >= mark.line:  # the parser may notice the fault a line late
            _refuse_invisible(line.partition("#")[0], number)
    if text.lstrip().startswith("```"):
        return "It starts with a code fence. Remove the lines with ```."
    problem = str(getattr(error, "problem", "")).partition(" with value")[0]
    return (
        f"line {mark.line + 1}: This is not valid YAML: {' '.join(problem.split())}. Indent with spaces, "
        "give each key once, and put quotes round text that holds a colon."
    )


def override(document: dict[Any, Any], assignments: Iterable[str]) -> dict[Any, Any]:
    """Apply settings such as protocol.outer=3."""
    for assignment in filter(None, assignments):
        key, equals, value = assignment.partition("=")
        with at(f"--set {key}"):
            if not (key and equals):
                raise MlselError("Give it as key=value, such as protocol.outer=3.")
            is_bare_text = value.startswith(tuple("%,|>#@*&!`"))  # YAML would need quotes inside the shell's
            path = key.strip()
            steps = re.split(r"(?<!@\d)\.|\.(?!\d)", path)  # the dot in pinball@0.9 parts no keys
            document = _with(document, steps, value if is_bare_text else parse(value, path))
    return document


def _with(section: Any, path: list[str], value: Any) -> Any:
    """Return a copy of the section with the value set, since an alias may share it with another key."""
    if not path:
        return value
    if isinstance(section, list) and path[0].isdecimal() and int(path[0]) < len(section):
        items, position = list(section), int(path[0])
        items[position] = _with(items[position], path[1:], value)
        return items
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


def _with_names(node: Node, path: Keys) -> Node:
    """Return a copy of the node at `path` in which the names are text."""
    if isinstance(node, MappingNode):
        pairs = []
        for key, value in node.value:
            below = path if key.value == "<<" else (*path, str(key.value))
            _check_unquoted(key)
            pairs.append((_as_written(key, _key_types(path)), _with_names(value, below)))
        return MappingNode(node.tag, pairs, node.start_mark, node.end_mark)
    if isinstance(node, SequenceNode):
        items = [_with_names(item, path) for item in node.value]
        return SequenceNode(node.tag, items, node.start_mark, node.end_mark)
    types = _types_at(path)
    if Text not in types:  # a name may hold any character
        _check_unquoted(node)
    return _as_written(node, types)


def _as_written(node: Node, types: list[Any]) -> Node:
    """Keep a scalar as text in a place that takes text. YAML would read 1.10 as 1.1, and 007 as 7."""
    kind = YAML_TYPES.get(str(node.tag))
    if kind is None or not (str in types or Text in types):
        return node
    if kind is bool and bool in types:
        return node
    if kind in types and str(number_from_text(node.value)) == node.value:  # the number loses nothing
        return node
    return ScalarNode("tag:yaml.org,2002:str", node.value, node.start_mark, node.end_mark)


@cache
def _types_at(path: Keys) -> list[Any]:
    """Return the types that the schema allows at `path`. A list counts as its items."""
    if not path:
        return [StudyFile]
    above, key = _types_at(path[:-1]), path[-1]
    declared = []
    for kind in above:
        if get_origin(kind) is dict:
            declared.append(get_args(kind)[1])
        elif isinstance(kind, type) and issubclass(kind, BaseModel):
            fields = kind.model_fields.items()
            declared += [field.rebuild_annotation() for name, field in fields if key == (field.alias or name)]
    if not declared and key.isdecimal():  # a position in a list, as --set writes it
        return above
    if key == "model" and StepSection not in above and declared:  # it may be a list of steps
        declared.append(StepSection)
    return [kind for annotation in declared for kind in _alternatives(annotation)]


def _key_types(path: Keys) -> list[Any]:
    """Return the types that the keys of the mapping at `path` may have."""
    if path[:1] == ("costs",):  # they are classes
        return _types_at(("data", "positive"))
    mappings = [kind for kind in _types_at(path) if get_origin(kind) is dict]
    return [get_args(mapping)[0] for mapping in mappings]


def _alternatives(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        is_text = arguments[:2] == get_args(Text)
        return [Text] if is_text else _alternatives(arguments[0])
    if origin is Literal:
        return [bool for value in arguments if isinstance(value, bool)]
    if origin in (Union, UnionType, list):
        return [kind for argument in arguments for kind in _alternatives(argument)]
    return [annotation]


def _check_unquoted(node: Node) -> None:
    if isinstance(node, ScalarNode) and node.style is None:
        _refuse_invisible(node.value, node.start_mark.line + 1)


def _refuse_invisible(text: str, line: int) -> None:
    """Refuse an invisible character that stands where YAML expects a space, or at either end of the text."""
    found = re.search(rf"(?:^[ -]*|[:,] *)({INVISIBLE})|({INVISIBLE}) *(?::|$)", text)
    if found:
        character = found[1] or found[2]
        raise MlselError(
            f"line {line}: It holds an invisible {unicodedata.name(character).lower()} "
            f"(U+{ord(character):04X}). Type an ordinary space in its place, or remove it."
        )
