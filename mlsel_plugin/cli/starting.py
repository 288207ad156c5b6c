"""mlsel init and ui."""

from pathlib import Path

import click

from mlsel_plugin.cli.common import json_option, say, say_json, store_option, writing
from mlsel_plugin.cli.running import set_option
from mlsel_plugin.errors import MlselError


@click.command()
@click.argument("data", metavar="DATA.csv")
@click.option("--target", metavar="COLUMN", help="The column to predict.")
@set_option
@click.option("--force", is_flag=True, help="Overwrite files that are there.")
@json_option
def init(data: str, target: str | None, overrides: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Write a commented study file and an MLproject, in this folder."""
    from mlsel_plugin.cli.template import project_files
    from mlsel_plugin.config.files.studyfile import Origin

    origin = Origin(data, str(Path.cwd()), target, list(overrides))
    if not origin.is_table:
        raise MlselError(f"{data} is not a table. Give a CSV, TSV, Parquet or xlsx file.")
    files = project_files(origin)
    taken = [name for name in ("study.yaml", "MLproject") if Path(name).exists()]
    if taken and not force:
        raise MlselError(f"{taken[0]} is here already. Go to another folder, or overwrite it with --force.")
    for name, content in files.items():
        with writing(name):
            Path(name).write_text(content, encoding="utf-8")
    if as_json:
        say_json({"files": list(files)})
    else:
        say(f"Wrote {', '.join(files)}. Read study.yaml, then run: mlsel run study.yaml")


@click.command()
@click.option(
    "--port", type=click.IntRange(1, 65535), help="By default the last one for this store, or 5000."
)
@store_option
def ui(port: int | None, tracking_uri: str | None) -> None:
    """Start MLflow's UI on the local store, and print the link that opens the studies."""
    from mlsel_plugin.cli.local_ui import serve, studies_link
    from mlsel_plugin.tracking.layout.place import is_served, url
    from mlsel_plugin.tracking.reading import Store

    store = Store(tracking_uri)
    fragment = studies_link(store)
    if is_served(store.uri):
        say(f"The studies are on a server: {url(store.uri, fragment)}")
    else:
        serve(store.uri, port, fragment)
