"""The pyfunc loader that is copied into each logged model. It imports nothing of mlsel.

Python keeps one module of a name per process, so a change that older models could not live with
needs a new file name.
"""

import csv
import io
import pickle
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

SEPARATORS = ",;\t|"
MOST_LINES_ABOVE_HEADER = 100


class Served:
    """A delivered model as MLflow calls it. The model itself gives its rows training's types."""

    def __init__(self, model: BaseEstimator) -> None:
        self.model = model

    def get_raw_model(self) -> BaseEstimator:
        return self.model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        output = (params or {}).get("output", "prediction")
        if output == "prediction":
            return self.model.predict(data)
        if output != "proba":
            raise ValueError(f'output must be "prediction" or "proba", not "{output}".')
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
    cells = pd.read_csv(io.StringIO("".join(lines[start:])), sep=sep, header=None, dtype=str, na_filter=False)
    return cells[1:].set_axis([name if name in names else name.strip() for name in cells.iloc[0]], axis=1)


def _let_server_take_csv() -> None:
    """MLflow's server refuses CSV for columns of any type. Only for such columns, read it here instead.

    No other type will do: MLflow's "long" refuses gaps, its "double" whole numbers, and its "string" numbers.
    """
    from mlflow.pyfunc import scoring_server
    from mlflow.types.schema import AnyType

    usual = scoring_server.parse_csv_input

    def parse_csv_input(csv_input: io.StringIO, schema: Any = None) -> pd.DataFrame:
        if (
            schema
            and not schema.is_tensor_spec()
            and all(isinstance(t, AnyType) for t in schema.input_types())
        ):
            return read_csv_as_text(csv_input.read(), schema.input_names())
        return usual(csv_input, schema)

    if usual.__module__ != __name__:
        scoring_server.parse_csv_input = parse_csv_input


def _load_pyfunc(path: str) -> Served:
    with suppress(ImportError, AttributeError):  # another MLflow may lack the function, and still serves JSON
        _let_server_take_csv()
    return Served(pickle.loads(Path(path, "model.pkl").read_bytes()))
