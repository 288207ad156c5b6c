"""The manual's examples run, each page in a folder of its own."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from distributed.cli.dask_scheduler import main as scheduler
from distributed.cli.dask_worker import main as worker
from mlflow.cli import cli as mlflow_cli

from docs import generate
from mlsel_plugin.cli import main
from tests.commands import ROOT, call, call_json

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PROGRAMS = {
    "mlsel": main.commands,
    "mlflow": mlflow_cli.commands,
    "dask": {"scheduler": scheduler, "worker": worker},
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    return [shlex.split(part, comments=True) for part in re.split(r"\n|&&", block) if part.strip()]


def run_command(program, *arguments):
    studies = [study["run_id"] for study in reversed(call_json("list"))]
    ids = dict(zip(("RUN", "OTHER_RUN"), studies, strict=False))
    assert program == "mlsel"
    call(*(ids.get(word, word) for word in arguments))


def parse_command(program, name=None, *arguments):
    """For commands that start a server or need one. Other tests start those."""
    if program in PROGRAMS:
        command = PROGRAMS[program][name]
        if hasattr(command, "commands"):
            command, arguments = command.commands[arguments[0]], arguments[1:]
        command.make_context(name, list(arguments))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, uri):
    for table in ROOT.glob("projects/*/*.csv"):
        shutil.copy(table, ".")
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "yaml":
            Path(text.split()[1]).write_text(text)
        elif language != "text":
            for command in commands(text):
                {"sh": run_command, "console": parse_command}[language](*command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_generated_files_are_current():
    for file, text in generate.files().items():
        assert file.read_text(encoding="utf-8") == text, "Run: python docs/generate.py"


def test_every_generated_table_is_in_the_manual():
    marked = [found[2] for page in PAGES for found in generate.MARKED.finditer(page.read_text())]
    assert sorted(marked) == sorted(generate.TABLES)


def test_every_key_of_a_study_file_is_described():
    schema = json.loads((ROOT / "docs/study.schema.json").read_text())
    keys = [key for part in (schema, *schema["$defs"].values()) for key in part["properties"].items()]
    assert [name for name, key in keys if not key.get("description")] == []
