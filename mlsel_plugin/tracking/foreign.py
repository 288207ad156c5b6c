"""A model that another tool logged. It gets its rows through `mlflow.pyfunc`, which checks its signature."""

import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import PyFuncModel, load_model
from mlflow.types import DataType
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from mlsel_plugin.data.files.tables import Table
from mlsel_plugin.data.text import quoted
from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.stats.metrics.responses import METHODS, Array, gives
from mlsel_plugin.tracking.delivery.new_rows import NAME_IN_ORDER
from mlsel_plugin.tracking.store.connection import untraced

# The objectives of LightGBM's and XGBoost's boosters whose classes are 0, 1 and so on.
CLASSIFYING = ("binary", "multi", "cross_entropy")
_MADE_UP_NAME = re.compile(r"(Column_)?\d+")  # what LightGBM and CatBoost call the columns of an array


class Foreign:
    """The model in a folder. Its `task` and `classes` are None unless its own library tells them.

    Its "prediction" is what the pyfunc returns, which may be labels, numbers or probabilities.
    """

    def __init__(self, folder: Path) -> None:
        self.code = _OwnCode(folder)
        with self.code.in_use(), warnings.catch_warnings(action="ignore"):
            self.pyfunc = untraced(load_model)(str(folder), suppress_warnings=True)
        self.schema = self.pyfunc.metadata.get_input_schema()
        self.raw: Any = None
        with suppress(NotImplementedError):
            self.raw = self.pyfunc.get_raw_model()
        self.objective = _objective(self.raw)
        self.task, self.classes = _task_and_classes(self.raw, self.objective)
        self.feature_names: list[Any] | None = _feature_names(self.raw)
        if self.schema and self.schema.has_input_names():
            self.feature_names = self.schema.input_names()

    def features_of(self, table: Table, others: Sequence[str]) -> pd.DataFrame:
        """Return its columns of a table. Without names, it takes those that are not among the `others`."""
        if self.feature_names is None:
            skipped = {table.match(name) for name in others}
            matches = {name: name for name in table.names if name not in skipped}
        else:
            found = self._matches(table.names)
            matches = {name: found.get(name) or table.match(name) or "" for name in self.feature_names}
        types = dict(zip(matches, self.schema.input_types(), strict=False)) if self.schema else {}
        frame = pd.DataFrame(
            {name: _read(table, match, types.get(name)) for name, match in matches.items() if match}
        )
        if getattr(getattr(self.raw, "booster_", self.raw), "pandas_categorical", None):
            # LightGBM takes text only as categories, and gives them the codes that they had in training.
            texts = [name for name, values in frame.items() if values.dtype.kind == "O"]
            frame = frame.astype(dict.fromkeys(texts, "category"))
        return frame

    def respond(self, X: Features, kind: str) -> Array | None:
        """Return its "prediction", "proba" or "score" for new rows, or None if it gives no such thing."""
        if self.classes is not None and self.objective is None:
            return self._by_method(X, kind)
        if kind == "prediction":
            return self._call(self.pyfunc, X)
        if kind == "proba" and self.classes is not None:
            return self._booster_proba(X)
        return None

    def _by_method(self, X: Features, kind: str) -> Array | None:
        """Call a classifier's own method, behind the same signature."""
        is_estimator = isinstance(self.raw, BaseEstimator)
        if not (gives(self.raw, kind, self.classes) if is_estimator else hasattr(self.raw, METHODS[kind])):
            return None
        return self._call(PyFuncModel(self.pyfunc.metadata, self.raw, METHODS[kind]), X)

    def _booster_proba(self, X: Features) -> Array | None:
        if self.objective in ("binary:logitraw", "binary:hinge", "multi:softmax"):
            return None
        proba = self._call(self.pyfunc, X)
        return np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba

    def _call(self, pyfunc: PyFuncModel, X: Features) -> Array:
        """Return the output as an array, or as a DataFrame if it has several columns or a named one."""
        rows = self._as_signed(X)
        try:
            with self.code.in_use(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
                output = pyfunc.predict(rows)
        except Exception as error:
            if isinstance(error, MlflowException) and str(error).startswith("Failed to enforce schema"):
                cause = str(error).rpartition(". Error: ")[2]  # the rest quotes the rows
                raise MlselError(f"The rows do not fit its signature: {cause}") from None
            if self.feature_names is None and isinstance(rows, pd.DataFrame):
                raise MlselError(
                    f"It does not name its columns, and cannot use {quoted(map(str, rows.columns))} "
                    f"({one_line(error)}). List its own in its order ({NAME_IN_ORDER}), or log it with "
                    "a signature."
                ) from error
            raise
        if isinstance(output, dict) or (isinstance(output, list) and isinstance(output[0], dict)):
            output = pd.DataFrame(output)
        if isinstance(output, pd.Series):
            output = output.to_frame()
        has_columns = isinstance(output, pd.DataFrame) and (
            output.shape[1] > 1 or isinstance(output.columns[0], str)
        )
        if not has_columns:
            output = np.asarray(output)
            output = np.array(output.tolist()) if output.dtype == object else output
            output = output[:, 0] if output.shape[1:] == (1,) else output
        size = X.shape[0] if hasattr(X, "shape") else len(X)
        if output.shape[:1] != (size,):
            raise MlselError(
                f"It returns {output.size:,} values for {size:,} rows. It must give one for each."
            )
        values: Array = output
        return values

    def _as_signed(self, X: Features) -> Features:
        """Return its own columns in its order. Numbers get the signature's type, where none is lost."""
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        if isinstance(X, pd.DataFrame) and self.feature_names is not None:
            matches = self._matches(list(X.columns))
            optional = self.schema.optional_input_names() if self.schema and not self._takes_array else []
            missing = [name for name in self.feature_names if name not in matches and name not in optional]
            if missing:
                raise MlselError(f"The rows lack columns that the model needs: {quoted(missing)}. Add them.")
            X = X[list(matches.values())].set_axis(list(matches), axis=1)
        if self._takes_array:
            is_dense = isinstance(X, pd.DataFrame | np.ndarray | list)
            return _cast(np.asarray(X), self.schema.inputs[0].type) if is_dense else X
        if not isinstance(X, pd.DataFrame):
            return X
        X = X.copy()  # a model may change what it is given
        if self.schema and not self.schema.is_tensor_spec():
            names = self.schema.input_names() if self.schema.has_input_names() else X.columns
            for name, kind in zip(names, self.schema.input_types(), strict=False):
                if name in X and isinstance(kind, DataType):
                    X[name] = _cast(X[name], kind.to_numpy())
        return X

    @property
    def _takes_array(self) -> bool:
        return bool(self.schema and self.schema.is_tensor_spec() and not self.schema.has_input_names())

    def _matches(self, columns: list[Any]) -> dict[Any, Any]:
        """Return the column for each of its names that has one. LightGBM writes a space as "_"."""
        known = {str(name).replace(" ", "_"): name for name in columns} | {name: name for name in columns}
        return {name: known[name] for name in self.feature_names or [] if name in known}


class _OwnCode:
    """Keeps a model's own modules apart. Two versions of a model often ship modules of the same name."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)
        self.paths: list[str] = []
        self.modules: dict[str, ModuleType] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Let Python find this model's modules while the block runs, and only then."""
        before = set(sys.modules) - set(self.modules)
        sys.path[:0] = self.paths
        sys.modules.update(self.modules)
        try:
            yield
        finally:
            self.paths = [path for path in sys.path if str(path).startswith(self.folder)]
            sys.path[:] = [path for path in sys.path if path not in self.paths]
            new = [name for name in set(sys.modules) - before if self._is_own(sys.modules[name])]
            self.modules = {name: sys.modules.pop(name) for name in new}

    def _is_own(self, module: ModuleType) -> bool:
        spec = getattr(module, "__spec__", None)
        places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
        return any(str(place).startswith(self.folder) for place in places)


def _objective(raw: Any) -> str | None:
    """Return the objective of a native booster, or None for any other model."""
    if type(raw).__name__ != "Booster":
        return None
    if hasattr(raw, "save_config"):
        return str(json.loads(raw.save_config())["learner"]["objective"]["name"])
    return str(raw.dump_model(num_iteration=1).get("objective", "custom"))


def _task_and_classes(raw: Any, objective: str | None) -> tuple[str | None, Array | None]:
    if objective and objective.startswith(CLASSIFYING):
        if hasattr(raw, "save_config"):
            size = int(json.loads(raw.save_config())["learner"]["learner_model_param"]["num_class"])
        else:
            size = raw.num_model_per_iteration()
        return "classification", np.arange(max(size, 2))
    classes = getattr(raw, "classes_", None)
    if classes is not None and len(classes) > 1 and np.ndim(classes[0]) == 0:
        return "classification", np.array(np.asarray(classes).tolist())
    if isinstance(raw, BaseEstimator) and is_classifier(raw):
        return "classification", None
    if (isinstance(raw, BaseEstimator) and is_regressor(raw)) or objective not in (
        None,
        "custom",
        "reg:logistic",
    ):
        return "regression", None
    return None, None


def _feature_names(raw: Any) -> list[Any] | None:
    """Return the columns that the library recorded in training, if they had names."""
    for attribute in ("feature_names_in_", "feature_names_", "feature_names", "feature_name"):
        names = getattr(raw, attribute, None)
        if names is not None:
            names = list(names() if callable(names) else names)
            return None if all(_MADE_UP_NAME.fullmatch(str(name)) for name in names) else names
    return None


def _read(table: Table, name: str, kind: object) -> pd.Series:
    """Text stays text where the signature says so, and dates do unless it asks for them."""
    if kind == DataType.string:
        return table.column(name, as_labels=True)
    values = table.column(name)
    if values.dtype.kind in "Mm" and kind != DataType.datetime:
        return table.column(name, as_labels=True)
    return values


def _cast(values: Features, dtype: np.dtype[Any]) -> Features:
    """MLflow takes no whole numbers for a column of fractions, and no categories for one of text."""
    if isinstance(values.dtype, pd.CategoricalDtype) and dtype.kind in "UO":
        return values.astype(object)
    if values.dtype.kind not in "iuf" or dtype.kind not in "iuf":
        return values
    if dtype.kind == "f":
        return values.astype(dtype)
    with np.errstate(invalid="ignore"), suppress(ValueError, TypeError):
        whole = values.astype(dtype)
        if np.all(whole == values):
            return whole
    return values
