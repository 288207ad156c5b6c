"""Save the delivered model in a folder, as an MLflow model."""

import json
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import sklearn
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.delivery import portable
from mlsel_plugin.models import mlsel_serving_v1 as serving
from mlsel_plugin.record.summary import Summary

MODEL_FILE, INPUTS_FILE = "data/model/model.pkl", "data/model/inputs.json"
EXAMPLE_ROWS = 3


def save_model(model: Any, data: Dataset, summary: Summary, folder: Path) -> None:
    columns = summary.setup.data.columns
    form = "list" if isinstance(data.X, list) else "array"
    if columns and all(isinstance(column["name"], str) for column in columns):
        form = "polars" if type(data.X).__module__.startswith("polars") else "frame"
    content, requirements = portable.dumps(model)
    extras = ["mlflow", *(["polars", "pyarrow"] if form == "polars" else [])]
    description = Model()
    description.add_flavor(
        "sklearn",
        pickled_model=MODEL_FILE,
        serialization_format="cloudpickle",
        sklearn_version=sklearn.__version__,
    )
    inputs, example = _inputs(data, form, columns)
    labels = {"U": "string", "b": "boolean", "i": "long", "u": "long"}
    kind = labels.get(data.y.dtype.kind, "double") if data.task == "classification" else "double"
    outputs = Schema(
        [ColSpec(kind)] if data.y.ndim == 1 else [TensorSpec(np.dtype(float), (-1, data.y.shape[1]))]
    )
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, warnings.catch_warnings(action="ignore"):
        (source := Path(scratch, "model")).mkdir()
        (source / "model.pkl").write_bytes(content)
        (source / "inputs.json").write_text(json.dumps({"form": form, "columns": columns}), encoding="utf-8")
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=Path(serving.__file__).stem,
            data_path=str(source),
            code_paths=[serving.__file__],
            mlflow_model=description,
            signature=ModelSignature(
                inputs, outputs, ParamSchema([ParamSpec("output", "string", "prediction")])
            ),
            input_example=example if summary.setup.settings["log_rows"] else None,
            pip_requirements=sorted(
                {*requirements, *(f"{name}=={metadata.version(name)}" for name in extras)}
            ),
        )


def _inputs(data: Dataset, form: str, columns: list[dict[str, Any]]) -> tuple[Schema | None, Any]:
    """Named columns take any type: MLflow's "long" refuses gaps, and its "double" whole numbers."""
    if form in ("frame", "polars"):
        example = data.frame.head(EXAMPLE_ROWS).astype(object)
        example = example.where(example.notna(), None).map(
            lambda v: v.isoformat() if hasattr(v, "isoformat") else v
        )
        return Schema([ColSpec(AnyType(), column["name"], required=False) for column in columns]), example
    rows = data.features(np.arange(min(EXAMPLE_ROWS, len(data))))
    if form == "list" and isinstance(rows[0], str):
        return Schema([ColSpec("string")]), rows
    rows = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
    if rows.dtype.kind not in "biuf":
        return None, None
    return Schema([TensorSpec(rows.dtype, (-1, *rows.shape[1:]))]), rows
