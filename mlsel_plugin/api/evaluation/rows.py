"""Take the new rows from Python or from a file, check them once, and hold them as every model needs them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mlsel_plugin.api.evaluation.choices import (
    KEYS,
    Request,
    column_of,
    drops_missing_target,
    how_to_give,
    positive_of,
    refuse_positive,
)
from mlsel_plugin.api.evaluation.copies import copies_among
from mlsel_plugin.api.evaluation.model import Classes, Model, positions
from mlsel_plugin.config.files.sources import SKLEARN
from mlsel_plugin.data.dataset import (
    Column,
    Features,
    Rows,
    as_columns,
    check_index,
    checked_weights,
    take,
    time_ranks,
)
from mlsel_plugin.data.files.tables import Table
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError, at, suggest
from mlsel_plugin.models.preprocessing import as_frame
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth
from mlsel_plugin.stats.units import runs_of_time
from mlsel_plugin.tracking.delivery.new_rows import check_order, listed_features

MOST_NEW_CLASSES = 100


@dataclass(frozen=True)
class GivenRows:
    """The new rows as they were read, from a file or from Python."""

    name: str
    features: Mapping[str, Features]  # by model
    columns: Mapping[str, pd.DataFrame]  # by role
    subgroups: Mapping[str, pd.Series]  # by column
    baselines: Mapping[str, pd.Series]  # by column
    findings: list[Finding]


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The checked rows. Those without a target have been left out."""

    features: Mapping[str, Features]  # by model
    truth: Truth
    classes: Classes | None
    groups: Rows | None  # numbered from 0
    numbers: Rows  # of the rows as they were given, from 1
    time: Rows | None  # numbered in their order, if the rows follow a time
    has_copies: bool  # whether `groups` only ties rows to their copies

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def units(self) -> int:
        """The number of groups, or else of rows."""
        return len(self) if self.groups is None else len(np.unique(self.groups))

    @property
    def is_in_time_order(self) -> bool:
        """Whether the rows follow a time."""
        return self.time is not None

    @cached_property
    def runs(self) -> Rows | None:
        """Each row's run of time, if those are the units of an interval."""
        has_groups = self.groups is not None and not self.has_copies
        return None if has_groups else runs_of_time(np.arange(len(self)), self.time)

    def held_out(self, responses: Responses) -> HeldOut:
        """Return a model's responses to these rows as one split, in the units of an interval."""
        split, runs = HeldSplit(np.arange(len(self)), self.truth, responses), self.runs
        return HeldOut([split], self.groups if runs is None else runs, has_runs=runs is not None)

    def at(self, rows: Rows) -> Self:
        """Return some of the rows, by position."""
        return replace(
            self,
            features={name: take(X, rows) for name, X in self.features.items()},
            truth=self.truth.at(rows),
            groups=None if self.groups is None else self.groups[rows],
            numbers=self.numbers[rows],
            time=None if self.time is None else self.time[rows],
        )

    def own_classes(self, model: Model) -> Rows:
        """Return the position of each row's label among the model's classes, or -1 for an unseen one."""
        assert self.classes is not None and model.classes is not None
        own: Rows = pd.Index(self.classes.spell(model.classes)).get_indexer(self.truth.y)
        return own


def check_rows(given: GivenRows, models: Sequence[Model], request: Request) -> LabelledRows:
    """Refuse rows that cannot be scored, and return the others."""
    is_missing = given.columns["y"].isna().any(axis=1).to_numpy()
    if is_missing.any() and not drops_missing_target(models, request):
        raise MlselError(
            f"The target is missing in {count(int(is_missing.sum()), 'row')}, first in data row "
            f"{is_missing.argmax() + 1}. Fill them in, or leave them out with --drop-missing-target "
            "(drop_missing_target=True in Python)."
        )
    kept = np.flatnonzero(~is_missing)
    if len(kept) < 2:
        raise MlselError(f"The data has {count(len(kept), 'row')} with a target. An evaluation needs more.")
    columns = {role: column.iloc[kept] for role, column in given.columns.items()}
    for role in ("groups", "sample_weight"):
        gaps = kept[columns[role].isna().any(axis=1).to_numpy()] if role in columns else []
        if len(gaps):
            raise MlselError(f"{role}: It is missing in data row {gaps[0] + 1}. Fill it in.")
    single = {role: column.iloc[:, 0] for role, column in columns.items()}
    weights = checked_weights(single["sample_weight"]) if "sample_weight" in single else None
    if models[0].classes is None:
        classes, truth = None, Truth(_plain_target(columns["y"], models[0], request), weights)
    else:
        labels = _labels(columns["y"], models)
        classes = Classes([*(model.classes for model in models if model.classes is not None), labels])
        positive = positive_of(models[0], classes, request.positive)
        truth = Truth(classes.spell(labels), weights, classes.sorted, positive)
    features = {name: take(X, kept) if is_missing.any() else X for name, X in given.features.items()}
    groups = pd.factorize(single["groups"])[0] if "groups" in single else None
    copies = copies_among(models, features, truth.y) if groups is None else None
    return LabelledRows(
        features,
        truth,
        classes,
        copies if groups is None else groups,
        kept + 1,
        _time_order(single.get("time"), len(kept), models, request),
        has_copies=copies is not None,
    )


def check_sizes(given: GivenRows) -> None:
    """Refuse columns that have not one value for each row."""
    for X in given.features.values():
        size = X.shape[0] if hasattr(X, "shape") else len(X)
        for role, column in given.columns.items():
            if len(column) != size:
                raise MlselError(
                    f"X has {count(size, 'row')}, but {role} has {len(column):,}. Give one for each row."
                )


def _time_order(times: pd.Series | None, size: int, models: Sequence[Model], request: Request) -> Rows | None:
    """Without a column of times that can be sorted, a study's time is taken to follow the rows."""
    if times is not None:
        with suppress(MlselError):  # times with gaps, or with no certain order
            return time_ranks(times)
        return np.asarray(pd.factorize(times)[0])
    has_time = request.roles.get("time") is not False and any("time" in model.roles for model in models)
    return np.arange(size) if has_time else None


def _plain_target(target: pd.DataFrame, lead: Model, request: Request) -> Array:
    """Return a target of numbers, or one of several columns."""
    refuse_positive(lead, request.positive)
    if lead.task == "classification":
        return np.array(target.to_numpy().tolist())
    y: Array = target.astype(object).apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    is_wrong = ~np.isfinite(y)
    if is_wrong.any():
        value = target.to_numpy()[is_wrong][0]
        raise MlselError(f'The target holds "{value}", and the models predict numbers. Correct that row.')
    return y if y.shape[1] > 1 else y[:, 0]


def _labels(target: pd.DataFrame, models: Sequence[Model]) -> Array:
    if target.shape[1] != 1:
        raise MlselError(f"y has {target.shape[1]} columns. Give one label for each row.")
    labels = np.array(target.iloc[:, 0].tolist())
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        raise MlselError("The target holds fractions, and the models predict classes. Check the target.")
    for model in models:
        assert model.classes is not None
        own = model.classes.tolist()
        unseen = labels[positions(labels, own) < 0]
        if len(unseen) == len(labels) or len(np.unique(unseen)) > max(MOST_NEW_CLASSES, len(own)):
            raise MlselError(
                f'The target has labels such as "{unseen[0]}", and {model.name} has classes such as '
                f'"{own[0]}". Check the target, and write its labels as in training.'
            )
    return labels


WITHOUT = {"groups": "count as independent", "sample_weight": "all weigh the same"}


class Reader(Protocol):
    """Reads a file as one model needs it. Each item has the model's `features`, and the whole `table`."""

    def read(self, path: str, overrides: Sequence[str], others: Sequence[str]) -> Iterator[Any]: ...


Stored = Mapping[Model, Reader]


class Source(ABC):
    """Where the new rows come from."""

    name: str  # what to call the rows, if the user gives no name
    in_order: list[str] | None  # the columns of the models that do not name their own

    def read(self, models: Stored, request: Request, name: str | None) -> GivenRows:
        """Return each model's features, and the columns of the roles. The first model leads."""
        given = {role: request.roles.get(role) for role in KEYS}
        wanted = {role: column_of(role, [*models]) if own is None else own for role, own in given.items()}
        _check_target(wanted["y"], [*models], self.in_order or [])
        ids = [model.roles["id"] for model in models if "id" in model.roles]
        features = self.features(models, [*ids, *(each for each in wanted.values() if isinstance(each, str))])
        columns, findings = {}, []
        for role, own in wanted.items():
            values = self.column(own, role) if isinstance(own, str) else own
            if values is not None and values is not False:
                columns[role] = as_columns(role, values)
            elif isinstance(own, str) and (role == "y" or given[role] is not None):
                raise MlselError(
                    f'The rows have no column "{own}" to be the {KEYS[role]} ({how_to_give(role)}). '
                    f"{self.remedy(own)}"
                )
            elif isinstance(own, str) and role in WITHOUT:
                findings.append(_missing(role, f'The rows lack the study\'s column "{own}"'))
            check_index(next(iter(features.values())), given[role], role)
        orphans = [model.name for model in models if model.study is None and not model.is_foreign]
        if orphans and wanted["groups"] is None:
            cause = f"The study of {orphans[0]} is gone, with its metric and any groups it had"
            findings.append(_missing("groups", cause))
        subgroups = [name for model in models if model.study for name in model.study.subgroups]
        baselines = [model.baseline_column for model in models if model.baseline_column]
        optional = self._present(subgroups, "subgroups"), self._present(baselines, "baseline")
        return GivenRows(name or self.name, features, columns, *optional, findings)

    def _present(self, names: Sequence[str], role: str) -> dict[str, pd.Series]:
        """Return those of these columns that the rows have."""
        found = {name: self.column(name, role) for name in names}
        return {name: as_columns(name, own).iloc[:, 0] for name, own in found.items() if own is not None}

    @abstractmethod
    def features(self, models: Stored, others: Sequence[str]) -> dict[str, Features]:
        """Return the rows for each model. A model without column names does not get the columns `others`."""

    @abstractmethod
    def column(self, name: str, role: str) -> Column:
        """Return a column's values, or None if there is no such column. Call `features` first."""

    @abstractmethod
    def remedy(self, name: str) -> str:
        """Say what may be wrong when no column has this name."""


class InMemory(Source):
    """The `X` of a Python call. `in_order` lists the columns of the models that do not name their own."""

    name = "new rows"

    def __init__(self, X: Features, in_order: Sequence[str] | None = None) -> None:
        if sparse.issparse(X):
            X = X.tocsr()
        elif isinstance(X, tuple):
            X = list(X)
        elif not (isinstance(X, list) or len(getattr(X, "shape", ()))):
            raise MlselError(
                f"X is a {type(X).__name__}. Give a DataFrame, an array, a sparse matrix or a list."
            )
        self.X = X
        self.names = list(getattr(X, "column_names", getattr(X, "columns", [])))
        self.in_order = None if in_order is None else list(in_order)
        for name in self.in_order or ():
            if name not in self.names:
                raise MlselError(f'features: X has no column "{name}". {suggest(name, self.names)}')

    def features(self, models: Stored, others: Sequence[str]) -> dict[str, Features]:
        kept = self.in_order or [name for name in self.names if name not in others]
        unnamed = self.X if kept == self.names else as_frame(self.X)[kept]
        for model in models:
            if model.is_foreign and model.feature_names is None and not self.in_order:
                with at(model.name):
                    check_order(model.predictor.respond, unnamed)
        return {model.name: unnamed if model.feature_names is None else self.X for model in models}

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

    def __post_init__(self) -> None:
        self.name = Path(self.path.removeprefix(SKLEARN)).stem
        self.in_order = listed_features(self.overrides)

    def features(self, models: Stored, others: Sequence[str]) -> dict[str, Features]:
        features: dict[str, Features] = {}
        for model, stored in models.items():
            with at(model.name):
                (rows,) = stored.read(self.path, self.overrides, others)
                takes_all = model.feature_names is None and rows.features.shape[1] == len(rows.table.names)
                if takes_all and not model.is_foreign:
                    raise MlselError(
                        f"It takes {len(rows.table.names)} unnamed columns, which leaves none of the table "
                        "for the target. Give those columns in the same order, and the target."
                    )
            if not features:
                self.table = rows.table
                self.has_text_labels = model.classes is not None and model.classes.dtype.kind == "U"
            features[model.name] = rows.features
        return features

    def column(self, name: str, role: str) -> pd.Series | None:
        found = self.table.match(name)
        if found is None:
            return None
        with at(self.path):
            if role == "time":
                return self.table.times(found)
            return self.table.column(found, role == "groups" or (role == "y" and self.has_text_labels))

    def remedy(self, name: str) -> str:
        return self.table.remedy(name)


def _check_target(target: Column, models: Sequence[Model], in_order: list[str]) -> None:
    """Refuse to go without a target, or to score a model against one of its own inputs."""
    if target is None or target is False:
        raise MlselError(f"Name the target ({how_to_give('y')}). No study says which column it is.")
    for model in models:
        names = model.feature_names or in_order
        if isinstance(target, str) and target in names:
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
