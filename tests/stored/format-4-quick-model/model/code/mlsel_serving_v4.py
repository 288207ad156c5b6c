"""The pyfunc loader that is copied into each logged model. It imports nothing of mlsel.

Python keeps one module of a name per process, so a release that changes this file must rename it.
"""

import csv
import io
import os
import pickle
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.exceptions import MlflowException
from pyarrow import csv as arrow_csv
from sklearn.base import BaseEstimator

SEPARATORS = ",;\t|"
MOST_LINES_ABOVE_HEADER = 100
PICKLE_SWITCH = "MLFLOW_ALLOW_PICKLE_DESERIALIZATION"


class RefusedError(MlflowException, ValueError):
    """MLflow's server tells its client the message of no other kind of error."""


class Served:
    """A delivered model as MLflow calls it. The model itself gives its rows training's types."""

    def __init__(self, model: BaseEstimator) -> None:
        self.model = model

    def get_raw_model(self) -> BaseEstimator:
        return self.model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        try:
            return self._respond(data, (params or {}).get("output", "prediction"))
        except ValueError as error:
            raise RefusedError.invalid_parameter_value(str(error)) from error

    def _respond(self, data: Any, output: str) -> np.ndarray | pd.DataFrame:
        if output == "prediction":
            return self.model.predict(data)
        if output == "range":
            if not hasattr(self.model, "mlsel_ranges"):
                raise ValueError("This model gives no ranges. Run its study with ranges, such as 0.9.")
            return self.model.predict_range(data)
        if output != "proba":
            raise ValueError(f'output must be "prediction", "proba" or "range", not "{output}".')
        if not hasattr(self.model, "predict_proba"):
            raise ValueError('This model gives no probabilities. Ask for output "prediction".')
        return pd.DataFrame(self.model.predict_proba(data), columns=[str(c) for c in self.model.classes_])


def read_csv_as_text(text: str, names: list[str]) -> pd.DataFrame:
    """Read CSV without guessing any cell's type. The header is the first line that has the most `names`."""
    lines = io.StringIO(text.lstrip("\ufeff")).readlines()

    def known_names(layout: tuple[int, str]) -> int:
        header = next(csv.reader(islice(lines, layout[0], None), delimiter=layout[1]), [])
        return len(set(names) & {*header, *map(str.strip, header)})

    layouts = [(line, sep) for line in range(min(len(lines), MOST_LINES_ABOVE_HEADER)) for sep in SEPARATORS]
    start, sep = max(layouts, key=known_names, default=(0, ","))
    header = next(csv.reader(lines[start:], delimiter=sep), [])
    positions = [str(position) for position in range(len(header))]
    cells = arrow_csv.read_csv(
        pa.py_buffer("".join(lines[start:]).encode() + b"\n"),
        arrow_csv.ReadOptions(column_names=positions, use_threads=False),
        arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=True, invalid_row_handler=_skip_if_blank),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    ).to_pandas()
    return cells[1:].set_axis([name if name in names else name.strip() for name in header], axis=1)


def _skip_if_blank(row: arrow_csv.InvalidRow) -> str:
    """Refuse a row of another width than the header's: its cells may be in the wrong columns."""
    return "error" if row.text.strip() else "skip"


def _let_server_take_csv() -> None:
    """MLflow's server refuses CSV for columns of any type. Only for such columns, read it here instead.

    No other type will do: MLflow's "long" refuses gaps, its "double" whole numbers, and its "string" numbers.
    """
    from mlflow.pyfunc import scoring_server
    from mlflow.types.schema import AnyType

    usual = scoring_server.parse_csv_input

    def parse_csv_input(csv_input: io.StringIO, schema: Any = None) -> pd.DataFrame:
        has_columns = schema and not schema.is_tensor_spec()
        if not has_columns or not all(isinstance(each, AnyType) for each in schema.input_types()):
            return usual(csv_input, schema)
        try:
            return read_csv_as_text(csv_input.read(), schema.input_names())
        except (ValueError, csv.Error) as error:
            raise MlflowException.invalid_parameter_value(f"The CSV cannot be read: {error}") from None

    if usual.__module__ != __name__:
        scoring_server.parse_csv_input = parse_csv_input


def _let_mlflow_evaluate_probabilities() -> None:
    """`mlflow.models.evaluate` looks for `predict_proba` only in the models of three of its own loaders."""
    from mlflow.models.evaluation.evaluators import classifier

    usual: Any = classifier._extract_predict_fn_and_predict_proba_fn

    def methods_of(model: Any) -> Any:
        served: Any = getattr(model, "_model_impl", None)
        if type(served).__module__ == __name__:  # MLflow imports this module anew for each model
            return served.model.predict, getattr(served.model, "predict_proba", None)
        return usual(model)

    if usual.__module__ != __name__:
        classifier._extract_predict_fn_and_predict_proba_fn = methods_of


def _load_pyfunc(path: str) -> Served:
    if os.environ.get(PICKLE_SWITCH, "").lower() in ("false", "0"):
        raise ValueError(f"This model is a pickle, and {PICKLE_SWITCH} forbids loading those.")
    for extend in (_let_server_take_csv, _let_mlflow_evaluate_probabilities):
        with suppress(
            ImportError, AttributeError
        ):  # another MLflow may lack the function, and still predicts
            extend()
    return Served(pickle.loads(Path(path, "model.pkl").read_bytes()))
