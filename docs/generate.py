"""Write the schema, and the manual's tables of keys, metrics and commands, from their declarations.

python docs/generate.py
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mlsel_plugin.cli import main
from mlsel_plugin.cli.template import schema
from mlsel_plugin.config.files.schema import CandidateSection, DataSection, ProtocolSection
from mlsel_plugin.config.settings import DataOptions, Options, Settings
from mlsel_plugin.data.files.options import ReadOptions
from mlsel_plugin.stats.metrics.built_in import NAMES, built_in

DOCS = Path(__file__).parent
# Between these two marks stands the table of that name.
MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
COMMON_OPTIONS = {"--json", "--verbose", "--tracking-uri"}
READS = {"prediction": "Labels", "proba": "Probabilities", "score": "Rankings"}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"|{'|'.join(map(cell, line))}|\n" for line in lines)


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("<", "&lt;")


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def keys(model: type[BaseModel]) -> str:
    """List the keys of a section, its own before those that it inherits."""
    names = dict.fromkeys([*model.__annotations__, *model.model_fields])
    rows = [[code([name]), model.model_fields[name].description] for name in names]
    return table(["Key", "Meaning"], rows)


def default(field: FieldInfo) -> str:
    if field.default is None:
        return ""
    return code([json.dumps(field.default).strip('"')])


def settings() -> str:
    rows = []
    for name in dict.fromkeys([*Options.model_fields, *Settings.model_fields]):
        field = Settings.model_fields[name]
        if name not in DataOptions.model_fields:
            rows.append([code([field.alias or name]), default(field), field.description])
    return table(["Setting", "Default", "Meaning"], rows)


def metrics() -> str:
    lower, higher = defaultdict(list), defaultdict(list)
    for name in NAMES:
        metric = built_in(name)
        kind = "Numbers" if metric.task == "regression" else READS[metric.needs[0]]
        side = higher if metric.greater_is_better else lower
        side[kind].append(name)
    rows = [[kind, code(lower[kind]), code(higher[kind])] for kind in lower | higher]
    return table(["For", "Lower is better", "Higher is better"], rows)


def commands() -> str:
    rows = []
    for name, command in main.commands.items():
        usage = command.collect_usage_pieces(click.Context(command))[1:]
        shown = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        own = [max(each.opts, key=len) for each in shown if COMMON_OPTIONS.isdisjoint(each.opts)]
        rows.append([code([" ".join(["mlsel", name, *usage])]), command.get_short_help_str(200), code(own)])
    return table(["Command", "Job", "Options"], rows)


TABLES = {
    "data": lambda: keys(DataSection),
    "read": lambda: keys(ReadOptions),
    "protocol": lambda: keys(ProtocolSection),
    "candidate": lambda: keys(CandidateSection),
    "settings": settings,
    "metrics": metrics,
    "commands": commands,
}


def files() -> dict[Path, str]:
    """Return the text that each generated file should have."""
    texts = {DOCS / "study.schema.json": schema()}
    for page in DOCS.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        if MARKED.search(text):
            texts[page] = MARKED.sub(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n{found[3]}", text)
    return texts


if __name__ == "__main__":
    for file, content in files().items():
        file.write_text(content, encoding="utf-8")
