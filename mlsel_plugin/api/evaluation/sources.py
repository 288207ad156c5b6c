"""Take the new rows from Python objects or from a file, and find the column of each role."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from scipy import sparse

from mlsel_plugin.api.evaluation.choices import KEYS, Request, column_of, how_to_give
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import GivenRows
from mlsel_plugin.config.files.sources import SKLEARN
from mlsel_plugin.data.dataset import Column, Features, Inputs, as_columns
from mlsel_plugin.data.files.tables import Table
from mlsel_plugin.data.leaks import Finding, misaligned
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.tracking.models import DeliveredModel

WITHOUT = {"groups": "count as independent", "sample_weight": "all weigh the same"}


class Source(ABC):
    """Where the new rows come from."""

    def read(self, models: dict[Model, DeliveredModel], request: Request, name: str | None) -> GivenRows:
        """Return each model's features, and the columns of the roles. The first model leads."""
        given = {role: request.roles.get(role) for role in KEYS}
        wanted = {role: column_of(role, [*models]) if own is None else own for role, own in given.items()}
        if wanted["y"] is None or wanted["y"] is False:
            raise MlselError(f"Name the target ({how_to_give('y')}). No study says which column it is.")
        if isinstance(wanted["y"], str):
            _refuse_a_feature(wanted["y"], [*models])
        features = self.features(models, [each for each in wanted.values() if isinstance(each, str)])
        columns, findings = {}, []
        for role, value in wanted.items():
            if isinstance(value, str) and (value := self.column(value, role)) is None:
                if role == "y" or given[role] is not None:
                    raise MlselError(
                        f'The rows have no column "{wanted[role]}" to be the {KEYS[role]} '
                        f"({how_to_give(role)}). {self.remedy(str(wanted[role]))}"
                    )
                if role in WITHOUT:
                    findings.append(_missing(role, f'The rows lack the study\'s column "{wanted[role]}"'))
            if value is not None and value is not False:
                columns[role] = as_columns(role, value)
        X = next(iter(features.values()))
        findings += misaligned(Inputs(X, given["y"], given["groups"], given["time"], given["sample_weight"]))
        if wanted["groups"] is None and (orphan := next((m for m in models if m.summary is None), None)):
            findings.append(_missing("groups", f"The study of {orphan.name} is gone, with any groups it had"))
        return GivenRows(name or self.name, features, columns, findings)

    @property
    @abstractmethod
    def name(self) -> str:
        """What to call the rows, if the user gives no name."""

    @abstractmethod
    def features(self, models: dict[Model, DeliveredModel], others: Sequence[str]) -> dict[Model, Features]:
        """Return the rows for each model. A model without column names does not get the columns `others`."""

    @abstractmethod
    def column(self, name: str, role: str) -> Column:
        """Return a column's values, or None if there is no such column. Call `features` first."""

    @abstractmethod
    def remedy(self, name: str) -> str:
        """Say what may be wrong when no column has this name."""


class InMemory(Source):
    """The `X` of a Python call."""

    name = "new rows"

    def __init__(self, X: Features) -> None:
        if not (isinstance(X, list | tuple) or len(getattr(X, "shape", ()))):
            raise MlselError(
                f"X is a {type(X).__name__}. Give a DataFrame, an array, a sparse matrix or a list."
            )
        self.X: Features = X.tocsr() if sparse.issparse(X) else list(X) if isinstance(X, tuple) else X
        self.names = list(getattr(X, "column_names", getattr(X, "columns", [])))

    def features(self, models: dict[Model, DeliveredModel], others: Sequence[str]) -> dict[Model, Features]:
        kept = [name for name in self.names if name not in others]
        unnamed = self.X[kept] if len(kept) < len(self.names) else self.X
        return {model: self.X if model.predictor.inputs.has_names else unnamed for model in models}

    def column(self, name: str, role: str) -> Column:
        return self.X[name] if name in self.names else None

    def remedy(self, name: str) -> str:
        return suggest(name, self.names) if self.names else "Give one value for each row."


@dataclass
class InFile(Source):
    """A table file. Each model reads it as its study read its own, but for the `overrides`."""

    path: str
    overrides: Sequence[str]
    table: Table = field(init=False)  # as the leading model reads it
    has_text_labels: bool = field(init=False)

    @property
    def name(self) -> str:
        return Path(self.path.removeprefix(SKLEARN)).stem

    def features(self, models: dict[Model, DeliveredModel], others: Sequence[str]) -> dict[Model, Features]:
        features: dict[Model, Features] = {}
        for model, delivered in models.items():
            with at(model.name):
                (rows,) = delivered.read(self.path, self.overrides, [*others, delivered.id_column or ""])
                if not delivered.inputs.has_names and rows.features.shape[1] == len(rows.table.names):
                    raise MlselError(
                        f"It takes {len(rows.table.names)} unnamed columns, which leaves none of the table "
                        "for the target. Give those columns in the same order, and the target."
                    )
            if not features:
                self.table = rows.table
                self.has_text_labels = model.classes is not None and model.classes.dtype.kind == "U"
            features[model] = rows.features
        return features

    def column(self, name: str, role: str) -> pd.Series | None:
        if (found := self.table.match(name)) is None:
            return None
        with at(self.path):
            return self.table.column(found, role == "groups" or (role == "y" and self.has_text_labels))

    def remedy(self, name: str) -> str:
        return self.table.remedy(name)


def _refuse_a_feature(target: str, models: Sequence[Model]) -> None:
    """A model would be scored against one of its own inputs."""
    for model in models:
        inputs = model.predictor.inputs
        if inputs.has_names and target in [column.name for column in inputs.columns]:
            raise MlselError(
                f'"{target}" is a feature of {model.name}, so it cannot be the target. Give the true target '
                f"({how_to_give('y')})."
            )


def _missing(role: str, cause: str) -> Finding:
    return Finding(
        "missing_role",
        f"{cause}, so the rows {WITHOUT[role]}. Name the column ({how_to_give(role)}). If that is right "
        f"without one, say so: --set data.{KEYS[role]}=null, or {role}=False.",
    )
