"""Give the labels of several models and of the new rows one spelling, so that "1", 1 and 1.0 are equal."""

from collections.abc import Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.preprocessing import as_label
from mlsel_plugin.stats.metrics.responses import Array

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
