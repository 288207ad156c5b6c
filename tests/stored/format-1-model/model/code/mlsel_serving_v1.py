"""The pyfunc loader that is copied into each logged model.

Python keeps one module of a name per process, so a change that older models could not live with
needs a new file name.
"""

import importlib
import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


class Served:
    def __init__(self, model: Any, inputs: dict[str, Any]) -> None:
        self.model = model
        self.inputs = inputs

    def get_raw_model(self) -> Any:
        return self.model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        output = (params or {}).get("output", "prediction")
        rows = self._as_in_training(data)
        if output == "prediction":
            return self.model.predict(rows)
        if output != "proba":
            raise ValueError(f'output must be "prediction" or "proba", not "{output}".')
        if not hasattr(self.model, "predict_proba"):
            raise ValueError('This model gives no probabilities. Ask for output "prediction".')
        return pd.DataFrame(self.model.predict_proba(rows), columns=[str(c) for c in self.model.classes_])

    def _as_in_training(self, data: Any) -> Any:
        form = self.inputs["form"]
        if form == "list":
            return data.iloc[:, 0].tolist() if isinstance(data, pd.DataFrame) else list(data)
        if form == "array":
            return data.to_numpy() if isinstance(data, pd.DataFrame) else data
        frame = pd.DataFrame({c["name"]: _restore(data[str(c["name"])], c) for c in self.inputs["columns"]})
        return importlib.import_module("polars").from_pandas(frame) if form == "polars" else frame


def _restore(values: Any, column: dict[str, Any]) -> Any:
    """JSON loses a column's type: give it back."""
    if column["kind"] == "date":
        moments = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce")
        if (moments.isna() & values.notna() & (values != "")).any():
            raise ValueError(f'The column "{column["name"]}" must hold dates, or text as 2024-01-31.')
        return moments.dt.tz_convert(column["zone"])
    if column["kind"] == "number":
        return pd.to_numeric(values)
    labels = values.astype(object).where(values.notna(), np.nan)
    return labels.astype("category") if column["categorical"] else labels


def _load_pyfunc(path: str) -> Served:
    folder = Path(path)
    model = pickle.loads((folder / "model.pkl").read_bytes())
    return Served(model, json.loads((folder / "inputs.json").read_text(encoding="utf-8")))
