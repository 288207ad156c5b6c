"""The delivered model as an MLflow model: saved locally, then logged and registered."""

import json
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import sklearn
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.models import mlsel_serving_v1 as serving
from mlsel_plugin.results import wording
from mlsel_plugin.results.summary import Summary
from mlsel_plugin.tracking import portable
from mlsel_plugin.tracking.place import Place
from mlsel_plugin.tracking.runs import Run, clean_params, clean_tags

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


def log_model(client: MlflowClient, place: Place, folder: Path, summary: Summary, ending: Run) -> str:
    """Safe to repeat. Returns the model's id."""
    found = summary.conclusions
    made = client.search_logged_models([place.experiment], f"source_run_id = '{place.study}'")
    model = next((each for each in made if each.tags.get("mlsel.study") == place.study), None)
    params = clean_params(found.selected.params | {"candidate": found.selected.candidate})
    model = model or client.create_logged_model(place.experiment, "model", place.study, place.tags, params)
    model_id: str = model.model_id
    description = Model.load(folder)
    description.run_id, description.model_id = place.study, model_id
    description.save(folder / "MLmodel")
    client.log_model_artifacts(model_id, str(folder))
    client.finalize_logged_model(model_id, "READY")
    outputs = client.get_run(place.study).outputs
    if not (outputs and any(output.model_id == model_id for output in outputs.model_outputs)):
        client.log_outputs(place.study, [LoggedModelOutput(model_id, 0)])
    scores = [entry for entry in ending["metrics"] if entry[0].startswith(f"{found.prefix}_")]
    metrics = [Metric(key, value, ending["end"] or 0, step, model_id=model_id) for key, value, step in scores]
    client.log_batch(place.study, metrics, synchronous=True)
    return model_id


def register(client: MlflowClient, name: str, place: Place, model_id: str, summary: Summary) -> str:
    """Safe to repeat. Returns the version."""
    found = summary.conclusions
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for version in client.search_model_versions(f"run_id = '{place.study}'"):
        if version.name == name:
            return str(version.version)
    key, estimate = f"{found.prefix}_{found.metric}", found.estimate
    scores = {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
    tags = clean_tags(
        scores | {"mlsel.study": place.study, "mlsel.optimistic": str(estimate.optimistic).lower()}
    )
    text = f"{wording.score_name(found)} {wording.with_interval(estimate)}. {wording.meaning(summary)}"
    made = client.create_model_version(
        name, f"models:/{model_id}", place.study, tags, None, text, model_id=model_id
    )
    return str(made.version)
