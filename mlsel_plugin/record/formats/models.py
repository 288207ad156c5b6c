"""Open a stored model of any release. The first one saved no description of the input with it."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mlsel_plugin.data.files.tables import PARQUET_SUFFIXES
from mlsel_plugin.models.columns import CategoricalColumn, Column, DateColumn, LabelColumn, NumberColumn
from mlsel_plugin.models.delivered import inputs_of
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.parsing import NUMBER, TextFormat, is_a
from mlsel_plugin.models.preprocessing import Features
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.fitting.preprocessing import PREPROCESS
from mlsel_plugin.stats.metrics.responses import agree

# Text that may stand for a value of another type: a number, a flag, a date, a time, a duration or a bin.
MAYBE_NOT_TEXT = re.compile(
    rf"(?i){NUMBER}|true|false|\d{{4}}[-q]\d.*|\d\d:\d\d.*|-?\d+ days.*|[(\[].*, .*[)\]]"
)


class UnknownLabels(Column):
    """Categories of which it is not known whether they were text. Only what is surely text is taken so."""

    kind = "category"

    def __init__(self, values: pd.Series, was_text: bool, is_categorical: bool) -> None:
        super().__init__(values)
        self.was_text, self.is_categorical = was_text, is_categorical

    def conform(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        labels = values.astype(object).mask(values.isin(["", *map(str, text_format.missing)]) | values.isna())
        if not self.was_text and text_format.is_certain:
            for label in labels[is_a(labels, str)].unique():
                if MAYBE_NOT_TEXT.fullmatch(label):
                    raise ValueError(
                        f'The model does not record the type of the categories of "{self.name}", so '
                        f'"{label}" could be misread. Give a Parquet file with the types of training, or run '
                        "the study again."
                    )
        return labels.astype("category") if self.is_categorical else labels


class UnknownColumn(Column):
    """A column of an array, of which nothing is known. It keeps the type that its file gives it."""

    kind = "number"

    def conform(self, values: pd.Series, text_format: TextFormat) -> pd.Series:
        return values


def stored_inputs(
    model: BaseEstimator, folder: Path, facts: dict[str, Any], summary: Callable[[], Summary | None]
) -> InputDescription:
    """Return the description of the input of the model that was saved in `folder`."""
    inputs = inputs_of(model)
    if inputs:
        return inputs
    file = folder / "input_example.json"
    example = json.loads(file.read_text(encoding="utf-8")) if file.exists() else None
    return describe(model, facts, example, summary())


def stored_facts(file: Path, summary: Callable[[], Summary | None]) -> dict[str, Any]:
    """Return a model's inputs.json with all of today's fields. Its "study" is None if it carries none."""
    facts: dict[str, Any] = json.loads(file.read_bytes())
    if "read" not in facts:
        study = summary()
        facts["read"] = study.source.get("read", {}) if study and study.source else {}
    return {"id": None, "study": None} | facts


def describe(
    model: BaseEstimator, facts: dict[str, Any], example: Any, summary: Summary | None
) -> InputDescription:
    """Describe the input from the model's inputs.json, its input_example.json, and its study if known."""
    if facts["form"] == "list":
        return InputDescription("list", [UnknownLabels(pd.Series([], name=0), True, False)], 1)
    if not facts["columns"]:
        width = (summary.setup.data.features or 1) if summary else _width(model)
        unknown = [UnknownColumn(pd.Series([], name=position)) for position in range(width or 0)]
        return InputDescription("matrix", unknown, width, np.dtype(float))
    source = summary.source if summary else None
    from_text_file = source is not None and not source["path"].lower().endswith(PARQUET_SUFFIXES)
    shown = pd.DataFrame(**example, dtype=object) if isinstance(example, dict) else pd.DataFrame()
    columns = [
        _column(column, _known_labels(model, column["name"]), shown.get(column["name"]), from_text_file)
        for column in facts["columns"]
    ]
    inputs = InputDescription("frame", columns, len(columns))
    return replace(inputs, form="polars", dtype={}) if facts["form"] == "polars" else inputs


def respond(model: BaseEstimator, method: str, X: Features, inputs: InputDescription) -> np.ndarray:
    """Call a method of the model. Refuse a model that reads a category's code, if that was not recorded."""
    if inputs_of(model):
        return np.asarray(getattr(model, method)(X))
    rows = inputs.conform(X)
    values = np.asarray(getattr(model, method)(rows))
    for name in rows.select_dtypes("category") if isinstance(rows, pd.DataFrame) else ():
        if _reads_codes(model, method, rows, name, values):
            raise ValueError(
                f'It depends on the order of the categories of "{name}", which its release did not record. '
                "Run the study again"
            )
    return values


def _reads_codes(model: BaseEstimator, method: str, rows: pd.DataFrame, name: Any, due: np.ndarray) -> bool:
    """Whether the answer changes when each category gets another code."""
    known, changed = rows[name].cat.categories, rows.copy()
    order = [*known[-1:], *known[:-1]]
    if len(known) == 1:
        order.insert(0, f"{known[0]}?" if isinstance(known[0], str) else known[0] + 1)
    changed[name] = rows[name].cat.set_categories(order)
    try:
        return not agree(due, getattr(model, method)(changed))
    except Exception:  # it refuses an unknown category, so it reads them by value
        return False


def _column(
    facts: dict[str, Any], labels: list[str], example: pd.Series | None, from_text_file: bool
) -> Column:
    def of(values: Any, dtype: Any = None) -> pd.Series:
        return pd.Series(values, dtype=dtype, name=facts["name"])

    shown = [] if example is None else example.dropna().tolist()
    if facts["kind"] == "number":
        return NumberColumn(of([], "int64"))
    if facts["kind"] == "date":
        return DateColumn(of([], "datetime64[us, UTC]").dt.tz_convert(facts["zone"]))
    if labels:
        # With a gap among them, since the model's own code never takes a gap for a category such as "NA".
        return LabelColumn(of([*filter(None, labels), None], object), "category")
    if facts["categorical"] and shown and not any(isinstance(value, str) for value in shown):
        return CategoricalColumn(of(shown, "category"))
    was_text = bool(shown) and all(isinstance(v, str) and not re.match(r"\d{4}-|\d\d:|P\d", v) for v in shown)
    return UnknownLabels(of([]), from_text_file or was_text or facts["kind"] == "text", facts["categorical"])


def _first_model(model: BaseEstimator) -> BaseEstimator:
    """One of the fold models of an average, or else the model itself."""
    return model.models[0] if type(model).__name__ in ("AverageRegressor", "AverageClassifier") else model


def _preprocessor(model: BaseEstimator) -> BaseEstimator | None:
    return getattr(_first_model(model), "named_steps", {}).get(PREPROCESS)


def _known_labels(model: BaseEstimator, name: Any) -> list[str]:
    """The labels that automatic preprocessing learned. It compares them as text."""
    return list(dict.fromkeys(getattr(_preprocessor(model), "spellings_", {}).get(name, {}).values()))


def _width(model: BaseEstimator) -> int | None:
    preprocessed = len(getattr(_preprocessor(model), "kinds_", ()))
    return preprocessed or getattr(_first_model(model), "n_features_in_", None)
