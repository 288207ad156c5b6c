"""mlsel predict: apply a model to a table file."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mlsel_plugin.cli.common import json_option, stdout_kept_clear, store_option, writing
from mlsel_plugin.cli.running import set_option
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError, at, printable

if TYPE_CHECKING:
    import pandas as pd

    from mlsel_plugin.tracking.delivery.new_rows import NewRows
    from mlsel_plugin.tracking.models import StoredModel

CHUNK_ROWS = 20_000
MOST_WARNINGS = 10


@click.command()
@click.argument("name", metavar="MODEL")
@click.argument("data", metavar="DATA.csv")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Its suffix gives the format. By default stdout.",
)
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option("--range", "with_range", is_flag=True, help="Add each prediction's range: low and high.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column to the output.")
@set_option
@store_option
@json_option
def predict(
    name: str,
    data: str,
    output: Path | None,
    proba: bool,
    with_range: bool,
    keep: tuple[str, ...],
    overrides: tuple[str, ...],
    tracking_uri: str | None,
    as_json: bool,
) -> None:
    """Apply a model to a table, and write a line for each row.

    MODEL is a study's run id, or any model's URI, such as models:/NAME@ALIAS. The study's id column
    is copied to the output. The table is read as the study's was. To change that: --set data.read.sep=";"
    """
    from mlsel_plugin.cli.prediction_files import writer_for, written_whole
    from mlsel_plugin.tracking.models import StoredModel

    if output and output.exists() and Path(data).exists() and output.samefile(data):
        raise MlselError(f"{output} is the input. Name another file for the predictions.")
    write = writer_for(output, as_json)
    model = StoredModel.find(name, tracking_uri)
    if with_range and model.ranges is None:
        raise MlselError("--range: This model gives no ranges. Run its study with --set ranges=0.9.")
    with (
        writing(output or "stdout"),
        written_whole(output) as stream,
        stdout_kept_clear(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*keep_default_na")  # here no "NA" was taken for a gap
        warnings.filterwarnings("ignore", "No value of")  # such rows are counted for the whole file
        warnings.showwarning = lambda message, *_, **__: _warn(str(message))
        write(_predictions(model, data, overrides, keep, proba, with_range), stream)


def _warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


def _predictions(
    model: "StoredModel",
    path: str,
    overrides: tuple[str, ...],
    keep: tuple[str, ...],
    proba: bool,
    with_range: bool,
) -> Iterator["pd.DataFrame"]:
    """Yield the output for one chunk of the file after another."""
    from mlsel_plugin.tracking.delivery.novelties import Novelties

    ids = [model.id_column] if model.id_column else []
    novelties = Novelties(model.inputs)
    first = last = 0  # row numbers
    for number, rows in enumerate(model.read(path, overrides, [*ids, *keep], CHUNK_ROWS)):
        if number == 0 and ids and rows.table.match(ids[0]) is None:
            click.echo(f'The table has no id column "{ids.pop()}", so the output has none.', err=True)
        with at(path):
            yield _output(model, rows, [*ids, *keep], proba, with_range)
        novelties.add(rows.features)
        numbers = rows.table.cells.index
        if len(numbers):
            first = first or numbers[0]
            last = numbers[-1]
    for sentence in islice(novelties.sentences(), MOST_WARNINGS):
        _warn(printable(sentence))
    skipped = last - first + 1 - novelties.rows
    if novelties.rows and skipped and not (ids or keep):
        _warn(
            f"{count(skipped, 'empty row')} got no prediction, so later lines do not stand beside their "
            "rows. To match them, copy a column with --keep."
        )


def _output(
    model: "StoredModel", rows: "NewRows", kept: list[str], proba: bool, with_range: bool
) -> "pd.DataFrame":
    import pandas as pd

    from mlsel_plugin.api.evaluation.outputs import named_probabilities

    with at("--keep"):
        copied = {name: rows.table.verbatim(name) for name in map(rows.table.find, kept)}
    made = pd.DataFrame(model.respond(rows.features)).reset_index(drop=True)
    named = named_probabilities(made) if proba and model.classes is None else None
    if named is not None:
        made = pd.DataFrame({"prediction": made.get("prediction", named.idxmax(axis=1))})
    elif made.shape[1] == 1:
        made.columns = ["prediction"]
    elif not all(isinstance(name, str) for name in made.columns):  # a pyfunc may name its own
        made = made.add_prefix("prediction_")
    if named is not None:
        made = made.join(named.rename(columns=lambda name: f"proba_{str(name).removeprefix('proba_')}"))
    elif proba:
        probabilities = model.respond(rows.features, "proba")
        if probabilities is None or model.classes is None:
            raise MlselError("--proba: This model gives no probabilities of one target. Leave the flag out.")
        names = [f"proba_{label}" for label in model.classes]
        made = made.join(pd.DataFrame(probabilities, columns=names))
    if with_range and model.ranges:
        ends = model.ranges.around(model.inputs.conform(rows.features), made["prediction"].to_numpy())
        made = made.join(ends.set_axis(made.index))
    for name in copied:
        if name in made.columns:
            raise MlselError(f'The output has its own column "{name}". Rename the one in the table.')
    return pd.DataFrame(copied, made.index).join(made)
