"""mlsel predict: apply a delivered model to a table file."""

import io
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from mlsel_plugin.cli.common import json_option, stdout_kept_clear, store_option, writing
from mlsel_plugin.cli.running import set_option
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError, at

if TYPE_CHECKING:
    import pandas as pd

    from mlsel_plugin.tracking.delivery.new_rows import NewRows
    from mlsel_plugin.tracking.models import DeliveredModel

CHUNK_ROWS = 20_000
BINARY_SUFFIXES = (".parquet", ".pq", ".feather", ".xlsx", ".xlsm", ".xls", ".ods", ".gz", ".zip")


@click.command()
@click.argument("name", metavar="MODEL")
@click.argument("data", metavar="DATA.csv")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="By default stdout.")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column to the output.")
@set_option
@store_option
@json_option
def predict(
    name: str,
    data: str,
    output: Path | None,
    proba: bool,
    keep: tuple[str, ...],
    overrides: tuple[str, ...],
    tracking_uri: str | None,
    as_json: bool,
) -> None:
    """Apply a model to a table, and write CSV with a line for each row.

    MODEL is a study's run id, models:/ID, models:/NAME/VERSION or models:/NAME@ALIAS. The study's id column
    is copied to the output. The table is read as the study's was. To change that: --set data.read.sep=";"
    """
    from mlsel_plugin.tracking.models import DeliveredModel

    if output and output.exists() and Path(data).exists() and output.samefile(data):
        raise MlselError(f"{output} is the input. Name another file for the predictions.")
    if output and output.suffix.lower() in BINARY_SUFFIXES:
        raise MlselError(
            f'--output: Predictions are written as CSV, or with --json as JSON, not as "{output.suffix}". '
            f"Name the file {output.with_suffix('.json' if as_json else '.csv').name}."
        )
    model = DeliveredModel.find(name, tracking_uri)
    with writing(output or "stdout"), _written_whole(output) as stream, stdout_kept_clear():
        if proba and not hasattr(model.estimator, "predict_proba"):
            raise MlselError("--proba: This model gives no probabilities. Leave the flag out.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*keep_default_na")  # here no "NA" was taken for a gap
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            (_write_json if as_json else _write_csv)(
                _predictions(model, data, overrides, keep, proba), stream
            )


def _predictions(
    model: "DeliveredModel", path: str, overrides: tuple[str, ...], keep: tuple[str, ...], proba: bool
) -> Iterator["pd.DataFrame"]:
    """Yield the output for one chunk of the file after another."""
    ids = [model.id_column] if model.id_column else []
    first, last, written = 0, 0, 0
    for number, rows in enumerate(model.read(path, overrides, [*ids, *keep], CHUNK_ROWS)):
        if number == 0 and ids and rows.table.match(ids[0]) is None:
            click.echo(f'The table has no id column "{ids.pop()}", so the output has none.', err=True)
        with at(path):
            yield _output(model, rows, [*ids, *keep], proba)
        numbers = rows.table.cells.index
        if len(numbers):
            first, last, written = first or numbers[0], numbers[-1], written + len(numbers)
    if written and not (ids or keep) and (skipped := last - first + 1 - written):
        click.echo(
            f"Warning: {count(skipped, 'empty row')} got no prediction, so later lines do not stand beside "
            "their rows. To match them, copy a column with --keep.",
            err=True,
        )


def _output(model: "DeliveredModel", rows: "NewRows", kept: list[str], proba: bool) -> "pd.DataFrame":
    import pandas as pd

    with at("--keep"):
        copied = {name: rows.table.verbatim(name) for name in map(rows.table.find, kept)}
    values = model.respond(rows.features)
    made = (
        pd.DataFrame(values).add_prefix("prediction_")
        if values.ndim > 1
        else pd.DataFrame({"prediction": values})
    )
    if proba:
        if (probabilities := model.respond(rows.features, "predict_proba")).ndim != 2 or values.ndim > 1:
            raise MlselError("--proba: This model predicts several targets. Leave the flag out.")
        made = made.join(
            pd.DataFrame(probabilities, columns=[f"proba_{c}" for c in model.estimator.classes_])
        )
    if taken := [name for name in copied if name in made.columns]:
        raise MlselError(f'The output has its own column "{taken[0]}". Rename the one in the table.')
    return pd.DataFrame(copied, made.index).join(made)


def _write_csv(chunks: Iterable["pd.DataFrame"], stream: IO[str]) -> None:
    from mlsel_plugin.record.spreadsheet import write_csv

    def as_csv(frame: "pd.DataFrame") -> str:
        write_csv(frame, text := io.StringIO())
        return text.getvalue().encode(errors="backslashreplace").decode()

    for number, chunk in enumerate(chunks):
        # As text, or long whole numbers beside a gap would be rounded.
        for name in [name for name, dtype in chunk.dtypes.items() if dtype.kind == "O"]:
            chunk[name] = chunk[name].astype(object).map(str, na_action="ignore")
        stream.write(as_csv(chunk).removeprefix(as_csv(chunk.head(0)) if number else ""))


def _write_json(chunks: Iterable["pd.DataFrame"], stream: IO[str]) -> None:
    stream.write("[")
    for number, chunk in enumerate(chunks):
        records = chunk.astype(object).where(chunk.notna(), None).to_dict("records")
        stream.write((", " if number else "") + json.dumps(records, default=str)[1:-1])
    stream.write("]")


@contextmanager
def _written_whole(output: Path | None) -> Iterator[IO[str]]:
    """Yield a stream whose text reaches the file or stdout only if all of it was written."""
    if output is None or (output.exists() and not output.is_file()):  # a pipe cannot be replaced
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as draft:
            yield draft
            draft.seek(0)
            with click.open_file(str(output or "-"), "wb") as target:
                shutil.copyfileobj(draft.buffer, target)
        return
    output = output.resolve()
    with tempfile.TemporaryDirectory(prefix=".mlsel-", dir=output.parent) as folder:
        with (file := Path(folder, "unfinished")).open("w", encoding="utf-8", newline="") as stream:
            yield stream
        if output.exists():
            shutil.copymode(output, file)
        file.replace(output)
