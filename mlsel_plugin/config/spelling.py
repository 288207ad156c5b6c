"""Read a study file's text as it was typed: names keep their spelling, and invisible characters are named."""

import re
import unicodedata

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from mlsel_plugin.errors import MlselError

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
