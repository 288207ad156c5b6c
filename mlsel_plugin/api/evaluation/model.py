"""A model to evaluate, with what its study says about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Features, Rows
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import as_label
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.stats.metrics.responses import Array
from mlsel_plugin.tracking.delivery.profile import TrainingProfile


class Predictor(Protocol):
    """The part of a delivered model that needs no store."""

    @property
    def estimator(self) -> BaseEstimator: ...
    @property
    def inputs(self) -> InputDescription: ...
    @property
    def profile(self) -> TrainingProfile | None: ...
    def respond(self, X: Features, method: str = ...) -> np.ndarray: ...
    def unseen(self, X: Features) -> dict[str, list[Any]]: ...


@dataclass(frozen=True, eq=False)
class Model:
    """A delivered model under the name that the user gave. `summary` is None if its study is gone."""

    name: str
    predictor: Predictor
    summary: Summary | None
    study: str | None = None
    version: str | None = None

    @property
    def about(self) -> str | None:
        """Its candidate and its study, by their names."""
        if self.summary is None:
            return None
        return f'{self.summary.conclusions.selected.candidate} of the study "{self.summary.name}"'

    @cached_property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        if self.summary:
            return self.summary.task
        return "classification" if hasattr(self.predictor.estimator, "classes_") else "regression"

    @cached_property
    def classes(self) -> Array | None:
        """The labels that the model can predict. None unless it predicts one column of labels."""
        if self.task == "regression" or (self.summary and self.summary.setup.data.classes is None):
            return None
        return np.array(np.asarray(self.predictor.estimator.classes_).tolist())

    @property
    def roles(self) -> dict[str, str]:
        """The study's column for each role, such as "y" or "groups"."""
        return self.summary.setup.data.roles if self.summary else {}

    @property
    def may_quote_rows(self) -> bool:
        """Whether the study allowed values of its rows in MLflow."""
        if self.summary:
            return bool(self.summary.setup.settings["log_rows"])
        return self.predictor.profile is not None and self.predictor.profile.hashes is not None


Label: TypeAlias = str | int | float | bool
FLAGS = {"false": "0", "true": "1"}


class Classes:
    """All classes of several lists of labels. A class is spelled as in the first list that has it."""

    def __init__(self, lists: Iterable[ArrayLike]) -> None:
        self.known: list[Label] = []
        for labels in lists:
            distinct = pd.unique(np.asarray(labels))
            self.known += distinct[positions(distinct, self.known) < 0].tolist()
        self.sorted: Array = np.unique(self.known)

    def spell(self, labels: ArrayLike) -> Array:
        """Return each label as it is in `sorted`."""
        spelled: Array = np.array(self.known)[positions(labels, self.known)]
        return spelled


def positions(labels: ArrayLike, classes: Sequence[Label]) -> Rows:
    """Return the position of each label among the classes, or -1 for a label that is none of them."""
    by_text = {as_label(each): position for position, each in enumerate(classes)}
    by_number: dict[Decimal | None, list[int]] = {}
    for position, each in enumerate(classes):
        by_number.setdefault(_as_number(each), []).append(position)
    by_number.pop(None, None)

    def find(label: Label) -> int:
        if as_label(label) in by_text:
            return by_text[as_label(label)]
        first, *others = by_number.get(_as_number(label), [-1])
        if others:
            raise MlselError(
                f'The label {label} could be the class "{classes[first]}" or "{classes[others[0]]}". '
                "Write the labels as text, as in training."
            )
        return first

    codes, distinct = pd.factorize(np.asarray(labels))
    found: Rows = np.array([find(label) for label in distinct.tolist()], dtype=int)[codes]
    return found


def _as_number(label: Label) -> Decimal | None:
    try:
        number = Decimal(FLAGS.get(str(label).lower(), str(label)))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None
