"""Which classes are taken for which: the confusion matrix, and the same by class."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsel_plugin.report.names import width

MOST_IN_MATRIX, MOST_IN_TABLE, MOST_MISTAKES = 40, 100, 5
HEADER_WIDTH = 40  # the letters that the names of a matrix's columns may take on a phone


@dataclass(frozen=True)
class ClassRow:
    """How well one class is found. `rival` is the class that it is most often taken for, and how often."""

    number: int
    label: str
    rows: float
    recall: float | None
    precision: float | None
    rival: tuple[str, float] | None


@dataclass(frozen=True)
class Confusion:
    """The predicted against the actual classes of one target. No two classes are ever put together."""

    target: str
    labels: list[str]
    counts: list[list[float]]  # by actual class, then by predicted class; empty if there are too many
    classes: list[ClassRow]  # all of them or, of very many, those with the most mistakes
    mistakes: list[tuple[str, str, float]]  # the commonest

    @property
    def is_numbered(self) -> bool:
        """Whether the names are too wide for the matrix's columns, so that numbers stand for them."""
        return sum(map(width, self.labels)) > HEADER_WIDTH

    @property
    def letters(self) -> int:
        """The width of a row of the matrix, in digits. The page scales its font by this."""
        heads = [str(k + 1) if self.is_numbered else label for k, label in enumerate(self.labels)]
        cells = [max(len(f"{n:,.1f}".removesuffix(".0")) for n in own) for own in np.transpose(self.counts)]
        return sum(max(width(head), cell) + 1 for head, cell in zip(heads, cells, strict=True))


def confusion(y: pd.Series, prediction: pd.Series, weights: pd.Series, target: str) -> Confusion:
    """Return the weighted counts of each actual and predicted class."""
    codes, classes = pd.factorize(pd.concat([y, prediction]), sort=True)
    labels, size, weight = [str(label) for label in classes], len(classes), weights.to_numpy()
    actual, predicted = codes[: len(y)], codes[len(y) :]
    is_right = actual == predicted
    rows, called = np.bincount(actual, weight, size), np.bincount(predicted, weight, size)
    right = np.bincount(actual, weight * is_right, size)
    errors = pd.Series(weight[~is_right]).groupby([actual[~is_right], predicted[~is_right]]).sum()
    errors = errors[errors > 0].sort_values(ascending=False, kind="stable")
    rivals = {a: (labels[p], float(n)) for (a, p), n in errors.groupby(level=0).head(1).items()}
    counts: list[list[float]] = []
    if size <= MOST_IN_MATRIX:
        cells = np.bincount(actual * size + predicted, weight, size * size)
        counts = cells.reshape(size, size).astype(float).tolist()
    shown = np.sort(np.argsort(right - rows, kind="stable")[:MOST_IN_TABLE])
    return Confusion(
        target,
        labels,
        counts,
        [
            ClassRow(
                k + 1,
                labels[k],
                rows[k],
                _share(right[k], rows[k]),
                _share(right[k], called[k]),
                rivals.get(k),
            )
            for k in shown
        ],
        [(labels[a], labels[p], float(n)) for (a, p), n in errors.head(MOST_MISTAKES).items()],
    )


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
