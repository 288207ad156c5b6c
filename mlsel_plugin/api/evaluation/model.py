"""A model to evaluate, and its labels in one spelling, so that "1", 1 and 1.0 are equal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Features, Rows
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import as_label
from mlsel_plugin.models.ranges import RangeRule
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.responses import Array
from mlsel_plugin.tracking.delivery.profile import StudyNote, TrainingProfile

Label: TypeAlias = str | int | float | bool
FLAGS = {"false": "0", "true": "1"}


class Predictor(Protocol):
    """A fitted model, ours or anyone's."""

    @property
    def classes(self) -> Array | None:
        """The labels that it predicts, in the order of its probabilities, if they are known."""

    def respond(self, X: Features, kind: str) -> Array | None:
        """Return its "prediction", "proba" or "score", or None if it gives no such thing."""


@dataclass(frozen=True, eq=False)
class Model:
    """A predictor under the name that the user gave, and what is known of it."""

    name: str
    predictor: Predictor
    task: str | None
    feature_names: list[Any] | None  # None if it takes columns by position
    estimator: BaseEstimator | None = None  # for the scorers that need the model itself
    has_assumed_classes: bool = False  # nobody said which labels its numbers or its one column stand for
    # Only a model that a study delivered has these.
    inputs: InputDescription | None = None
    profile: TrainingProfile | None = None
    study: StudyNote | None = None
    ranges: RangeRule | None = None

    @property
    def classes(self) -> Array | None:
        """The labels that the model can predict. None unless it predicts one column of labels."""
        return self.predictor.classes

    @property
    def is_foreign(self) -> bool:
        """Whether another tool logged it."""
        return self.inputs is None

    @property
    def roles(self) -> dict[str, str]:
        """The study's column for each role, such as "y" or "groups"."""
        return self.study.roles if self.study else {}

    @property
    def baseline_column(self) -> str | None:
        """The column of predictions that its study had to beat."""
        return self.study.baseline_column if self.study else None

    def has_positive(self, positive: object) -> bool:
        """Return whether this is the positive class of its study."""
        own = self.study.positive if self.study else None
        return positive == own or (own is not None and positions([str(positive)], [own])[0] == 0)

    def constraint_for(self, positive: object) -> Constraint | None:
        """Return what its threshold was to reach, if that was said of this positive class."""
        return self.study.constraint if self.study and self.has_positive(positive) else None

    @property
    def may_quote_rows(self) -> bool:
        """Whether values of the rows may go to MLflow. Only a study can forbid that."""
        if self.study:
            return self.study.log_rows
        return self.is_foreign or (self.profile is not None and self.profile.hashes is not None)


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
    by_value: dict[Decimal | str, list[int]] = {}
    for position, each in enumerate(classes):
        by_value.setdefault(_value(each), []).append(position)

    def find(label: Label) -> int:
        if as_label(label) in by_text:
            return by_text[as_label(label)]
        first, *others = by_value.get(_value(label), [-1])
        if others:
            raise MlselError(
                f'The label {label} could be the class "{classes[first]}" or "{classes[others[0]]}". '
                "Write the labels as text, as in training."
            )
        return first

    codes, distinct = pd.factorize(np.asarray(labels))
    found: Rows = np.array([find(label) for label in distinct.tolist()], dtype=int)[codes]
    return found


def _value(label: Label) -> Decimal | str:
    """Return the number that a label stands for, or else its text without padding."""
    text = str(label).strip()
    try:
        number = Decimal(FLAGS.get(text.lower(), text))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text
