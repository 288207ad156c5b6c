"""Check the new rows once, and hold them as every model needs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from mlsel_plugin.api.evaluation.choices import Request, drops_missing_target, positive_of
from mlsel_plugin.api.evaluation.model import Classes, Model, positions
from mlsel_plugin.data.dataset import Features, Rows, checked_weights, take
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import count
from mlsel_plugin.errors import MlselError
from mlsel_plugin.stats.metrics.responses import Array, Truth

MOST_NEW_CLASSES = 100


@dataclass(frozen=True)
class GivenRows:
    """The new rows as they were read, from a file or from Python."""

    name: str
    features: Mapping[Model, Features]
    columns: Mapping[str, pd.DataFrame]  # by role
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The checked rows. Those without a target have been left out."""

    features: Mapping[Model, Features]
    truth: Truth
    classes: Classes | None
    groups: Rows | None  # numbered from 0
    numbers: Rows  # of the rows as they were given, from 1
    is_in_time_order: bool

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def units(self) -> int:
        """The number of groups, or else of rows."""
        return len(self) if self.groups is None else len(np.unique(self.groups))

    def at(self, rows: Rows) -> Self:
        """Return some of the rows, by position."""
        return replace(
            self,
            features={model: take(X, rows) for model, X in self.features.items()},
            truth=self.truth.at(rows),
            groups=None if self.groups is None else self.groups[rows],
            numbers=self.numbers[rows],
        )

    def own_classes(self, model: Model) -> Rows:
        """Return the position of each row's label among the model's classes, or -1 for an unseen one."""
        assert self.classes is not None and model.classes is not None
        own: Rows = pd.Index(self.classes.spell(model.classes)).get_indexer(self.truth.y)
        return own


def check_rows(given: GivenRows, models: Sequence[Model], request: Request) -> LabelledRows:
    """Refuse rows that cannot be scored, and return the others."""
    _check_sizes(given)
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
        if role in columns and (gaps := columns[role].isna().any(axis=1).to_numpy()).any():
            raise MlselError(f"{role}: It is missing in data row {kept[gaps.argmax()] + 1}. Fill it in.")
    single = {role: column.iloc[:, 0] for role, column in columns.items()}
    weights = checked_weights(single["sample_weight"]) if "sample_weight" in single else None
    if models[0].classes is None:
        classes, truth = None, Truth(_plain_target(columns["y"], models[0], request), weights)
    else:
        labels = _labels(columns["y"], models)
        classes = Classes([*(model.classes for model in models if model.classes is not None), labels])
        positive = positive_of(models[0], classes, request.positive)
        truth = Truth(classes.spell(labels), weights, classes.sorted, positive)
    return LabelledRows(
        {model: take(X, kept) if is_missing.any() else X for model, X in given.features.items()},
        truth,
        classes,
        pd.factorize(single["groups"])[0] if "groups" in single else None,
        kept + 1,
        _is_in_time_order(given, models, request),
    )


def _check_sizes(given: GivenRows) -> None:
    for X in given.features.values():
        size = X.shape[0] if hasattr(X, "shape") else len(X)
        for role, column in given.columns.items():
            if len(column) != size:
                raise MlselError(
                    f"X has {count(size, 'row')}, but {role} has {len(column):,}. Give one for each row."
                )


def _is_in_time_order(given: GivenRows, models: Sequence[Model], request: Request) -> bool:
    if request.roles.get("time") is False:
        return False
    return "time" in given.columns or any("time" in model.roles for model in models)


def _plain_target(target: pd.DataFrame, lead: Model, request: Request) -> Array:
    """Return a target of numbers, or one of several columns."""
    if request.positive is not None:
        raise MlselError(f"positive: It names one of two classes, and {lead.name} has not two. Remove it.")
    if lead.task == "classification":
        return np.array(target.to_numpy().tolist())
    y: Array = target.astype(object).apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    if (is_wrong := ~np.isfinite(y)).any():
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
        unseen = labels[positions(labels, own := model.classes.tolist()) < 0]
        if len(unseen) == len(labels) or len(np.unique(unseen)) > max(MOST_NEW_CLASSES, len(own)):
            raise MlselError(
                f'The target has labels such as "{unseen[0]}", and {model.name} has classes such as '
                f'"{own[0]}". Check the target, and write its labels as in training.'
            )
    return labels
