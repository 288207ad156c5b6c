"""Give the delivered model the description of its input, and save it in a folder as an MLflow model."""

import json
import pickle
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import sklearn
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType
from sklearn.base import BaseEstimator

from mlsel_plugin.config.describing import positions_of
from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.recipes import tags_of
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.models.columns import DateColumn
from mlsel_plugin.models.delivered import Attached, attach, detach, ranges_of, without_rare_labels
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.parsing import TextFormat
from mlsel_plugin.models.preprocessing import Features, as_frame
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.plan import joint_features
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.stats.metrics.responses import agree
from mlsel_plugin.tracking.delivery import mlsel_serving_v4 as serving
from mlsel_plugin.tracking.delivery import portable
from mlsel_plugin.tracking.delivery.profile import StudyNote, TrainingProfile
from mlsel_plugin.tracking.store.connection import untraced

DATA_FOLDER = "data/model"
MODEL_FILE, INPUTS_FILE = "model.pkl", "inputs.json"
EXAMPLE_ROWS = 3
CHECKED_ROWS = 50
NEEDED_BY_FORM = {"polars": ["polars", "pyarrow"], "arrow": ["pyarrow"]}


def deliver(model: BaseEstimator, data: Dataset, summary: Summary) -> BaseEstimator:
    """Return the fitted model as users get it: it reads new rows as in training, and pickles whole."""
    positions = _own_positions(data, summary)
    tags = tags_of(model)
    if tags and tags.input_tags.pairwise:  # its columns are the rows that it was fitted on
        inputs = InputDescription("other")
    else:
        inputs = InputDescription.learn(data.only(positions).X, summary.setup.settings["log_rows"])
    if positions:
        inputs = replace(inputs, positions=positions, study_width=len(data.feature_names))
    for column in inputs.columns:
        if isinstance(column, DateColumn):
            column.pattern = data.file_format.dates.get(str(column.name))
    marks = {key: mark for key, mark in asdict(data.file_format).items() if mark and key != "dates"}
    inputs = replace(inputs, text_format=text_format_of(read_settings(summary) | marks))
    if not summary.setup.settings["log_rows"]:
        model = without_rare_labels(model, inputs)
    return attach(model, inputs, portable.to_bytes)


def _own_positions(data: Dataset, summary: Summary) -> tuple[int, ...] | None:
    notes = [summary.setup.candidates[name] for name in summary.conclusions.selected.weights]
    return joint_features([positions_of(note, data) for note in notes])


def read_settings(summary: Summary) -> dict[str, Any]:
    """Return the `data.read` settings of a study. A study that ran from Python has none."""
    return dict((summary.source or {}).get("read", {}))


def text_format_of(read: dict[str, Any]) -> TextFormat:
    """Return the part of the `data.read` settings that is about single values."""
    missing = tuple(read.get("missing", ()))
    return TextFormat(read.get("decimal") or ".", read.get("thousands"), missing, read.get("dates"))


def check_loggable(study: Study, note: Callable[[str], None]) -> None:
    """Say before the search if a candidate could not be logged. Refuse if it was also to be registered."""
    if not study.settings.log_model:
        return
    if any(recipe.preprocess is None for recipe in study.plan.recipes.values()):
        for column in _with_two_kinds_of_gap(study.plan.data):
            note(
                f'The column "{column}" has gaps of two types, such as None and NaN, which MLflow makes one. '
                "A model that tells them apart cannot be logged. Give the gaps one type."
            )
    for name, recipe in study.plan.recipes.items():
        try:
            with quiet_optuna():
                portable.dumps([recipe.model, *recipe.space.examples()])
        except Exception as error:
            cause = f"candidates.{name}: It cannot be pickled ({one_line(error)}), so it cannot be logged."
            if study.settings.register_as:
                raise MlselError(f"{cause} Mend it, or remove register.") from None
            note(f"{cause} If it is selected, the study will have no logged model.")


def _with_two_kinds_of_gap(data: Dataset) -> list[str]:
    columns = data.X.items() if isinstance(data.X, pd.DataFrame) else ()
    return [name for name, c in columns if c.dtype == object and len(set(map(type, c[c.isna()]))) > 1]


def save_model(model: BaseEstimator, data: Dataset, summary: Summary, folder: Path) -> None:
    """Save the model in `folder`. Raise if its saved form does not repeat its predictions."""
    model, log_rows = deliver(model, data, summary), summary.setup.settings["log_rows"]
    inputs: InputDescription = model.mlsel_inputs
    data = data.only(_own_positions(data, summary))
    content, requirements = portable.dumps(Attached(detach(model), inputs, ranges_of(model)))
    served, schema = serving.Served(pickle.loads(content)), _input_schema(inputs)
    _check_repeats(detach(model), served, data, rebuilds_columns=bool(schema) and inputs.has_names)
    pins = [f"{name}=={metadata.version(name)}" for name in ["mlflow", *NEEDED_BY_FORM.get(inputs.form, [])]]
    description = Model()
    description.add_flavor(
        "sklearn",
        pickled_model=f"{DATA_FOLDER}/{MODEL_FILE}",
        serialization_format="cloudpickle",
        sklearn_version=sklearn.__version__,
    )
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, warnings.catch_warnings(action="ignore"):
        source = Path(scratch, "model")
        source.mkdir()
        (source / MODEL_FILE).write_bytes(content)
        (source / INPUTS_FILE).write_text(json.dumps(_facts(data, summary)), encoding="utf-8")
        TrainingProfile.learn(inputs, data, log_rows).save(source)
        untraced(mlflow.pyfunc.save_model)(
            str(folder),
            loader_module=Path(serving.__file__).stem,
            data_path=str(source),
            code_paths=[serving.__file__],
            mlflow_model=description,
            signature=ModelSignature(
                schema, _output_schema(data), ParamSchema([ParamSpec("output", "string", "prediction")])
            ),
            input_example=_example(served, inputs, data) if log_rows else None,
            pip_requirements=sorted({*requirements, *pins}),
        )


def _facts(data: Dataset, summary: Summary) -> dict[str, Any]:
    """What `mlsel predict` and `mlsel evaluate` need, so that they work when the study is gone."""
    study = StudyNote.of(summary).model_dump(mode="json")
    read = read_settings(summary) | {"found": asdict(data.file_format)}
    return {"read": read, "id": study["roles"].get("id"), "study": study}


def _check_repeats(
    fitted: BaseEstimator, served: serving.Served, data: Dataset, rebuilds_columns: bool
) -> None:
    """Raise unless the saved model repeats the fitted one on some training rows."""
    positions = np.unique(np.linspace(0, len(data) - 1, CHECKED_ROWS).astype(int))
    rows = sent = data.features(positions)
    if rebuilds_columns:  # as MLflow does for a signature, which loses each column's dtype
        frame = as_frame(rows).reset_index(drop=True)
        sent = pd.DataFrame({name: pd.Series(list(values)) for name, values in frame.items()})
    with warnings.catch_warnings(action="ignore"):
        try:
            due = fitted.predict(rows)
            is_repeatable = agree(due, fitted.predict(data.features(positions)))
        except Exception:  # such as a precomputed kernel, which takes only the columns that it was fitted on
            return
        if is_repeatable and not agree(due, served.predict(sent)):
            raise ValueError("Its saved form predicts other values for the same training rows.")


def _input_schema(inputs: InputDescription) -> Schema | None:
    """Named columns take any type, and arrays have no schema: MLflow's types would refuse good rows.

    MLflow would also drop a column whose name is a number, once JSON has made text of that name.
    """
    names = [column.name for column in inputs.columns]
    if inputs.has_names and all(isinstance(name, str) and name for name in names):
        return Schema([ColSpec(AnyType(), str(name), required=False) for name in names])
    is_text = inputs.form in ("list", "series") and any(c.value_type is str for c in inputs.columns)
    return Schema([ColSpec("string")]) if is_text else None


def _output_schema(data: Dataset) -> Schema:
    if data.y.ndim > 1:
        return Schema([TensorSpec(np.dtype(float), (-1, data.y.shape[1]))])
    if data.task == "regression":
        return Schema([ColSpec("double")])
    labels = {"U": "string", "b": "boolean", "i": "long", "u": "long"}
    return Schema([ColSpec(labels.get(data.y.dtype.kind, "double"))])


def _example(served: serving.Served, inputs: InputDescription, data: Dataset) -> Features | None:
    """The first training rows in values that JSON holds, or None if the model cannot take them so."""
    rows = data.features(np.arange(min(EXAMPLE_ROWS, len(data))))
    with suppress(Exception):
        if inputs.has_names:
            cells = {str(name): list(map(_as_json, values)) for name, values in as_frame(rows).items()}
            rows = pd.DataFrame(cells, dtype=object)
        elif inputs.columns and inputs.form != "matrix":
            rows = list(map(_as_json, rows))
        else:
            rows = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
            if rows.dtype.kind not in "biuf":
                return None
        served.predict(rows)
        return rows
    return None


def _as_json(value: Any) -> Any:
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool | int | float):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
