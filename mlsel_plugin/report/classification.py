"""Pictures of a classifier's held-out predictions: ROC curves, calibration and the confusion matrix."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from mlsel_plugin.data.text import number
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.record.summary import DataNote
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import FAINT, PALETTE, VALIDATION, Chart
from mlsel_plugin.report.names import width

MOST_IN_MATRIX = 40
MOST_IN_TABLE = 100
MOST_MISTAKES = 5
HEADER_WIDTH = 40  # the letters that the names of a matrix's columns may take on a phone


def roc(rows: pd.DataFrame, data: DataNote, reported: Estimate | None) -> Chart:
    """Draw the ROC curve of the positive class, or of each of the largest classes."""
    assert data.classes is not None
    if len(data.classes) == 2:
        labels = [data.positive]
        scores = ["score"]
    else:
        sizes = rows["y"].value_counts().to_dict()
        labels = sorted(data.classes, key=lambda label: -sizes.get(label, 0))[: len(PALETTE)]
        scores = [f"score_{label}" for label in labels]
    probabilities = [f"proba_{label}" for label in labels]
    columns = max(probabilities, scores, key=lambda names: len(_having(rows, names)))
    known = _having(rows, columns)
    if known.empty:
        return Chart("ROC curve", None, "Left out: the model gives neither probabilities nor scores.")

    is_pooled = len(known.filter(["fold", "split"]).drop_duplicates()) > 1
    area = "pooled AUC" if is_pooled else "AUC"
    axes = _unit_square()
    key = []
    for label, column, color in zip(labels, columns, PALETTE, strict=False):
        is_class = known["y"] == label
        if is_class.nunique() == 2:
            false_rate, true_rate, _ = roc_curve(is_class, known[column], sample_weight=known["weight"])
            shown = drawing.spaced(len(false_rate), 300)
            axes.plot(false_rate[shown], true_rate[shown], color=color)
            key.append(("━", color, f'"{label}": {area} {auc(false_rate, true_rate):.3f}'))
    if not key:
        return Chart("ROC curve", None, "Left out: the held-out rows are all of one class.")
    note = _roc_note(len(data.classes), is_pooled, reported) + _missing_rows_note(known, rows)
    svg = drawing.to_svg(axes, "roc")
    return Chart("ROC curve", svg, note, key, "false positive rate", "true positive rate")


def _roc_note(n_classes: int, is_pooled: bool, reported: Estimate | None) -> str:
    """Say what the curves are of, and why their areas can differ from the study's AUC."""
    note = ""
    averaged_over = []
    if n_classes > 2:
        which = "Each class" if n_classes <= len(PALETTE) else f"Each of the {len(PALETTE)} largest classes"
        note += f"{which} against the rest. "
        averaged_over.append("all classes")
    if is_pooled:
        note += "This is one curve for the rows of all folds. "
        averaged_over.append("the folds")
    if averaged_over and reported and reported.value is not None:
        over = " and ".join(averaged_over)
        note += f"The study's ROC AUC, {number(reported.value)}, is a mean over {over}, so it can differ. "
    return note


def calibration(rows: pd.DataFrame, data: DataNote) -> Chart:
    """Draw how often a class occurs against its predicted probability."""
    assert data.classes is not None
    columns = [f"proba_{label}" for label in data.classes]
    known = _having(rows, columns)
    if known.empty:
        return Chart("Calibration", None, "Left out: the model gives no probabilities.")
    if len(columns) == 2:
        subject = f'"{data.positive}"'
        probability = known[f"proba_{data.positive}"]
        occurred = known["y"] == data.positive
    else:
        subject = "the likeliest class"
        proba = known[columns].to_numpy()
        probability = proba.max(axis=1)
        occurred = known["y"] == np.array(data.classes)[proba.argmax(axis=1)]
    means = drawing.binned_means(probability, occurred, known["weight"])
    axes = _unit_square()
    axes.plot(means["x"], means["y"], color=VALIDATION, marker="o", markersize=5)
    note = f"The probability of {subject}, in bins of about equal size. The diagonal is perfect calibration. "
    note += _missing_rows_note(known, rows)
    svg = drawing.to_svg(axes, "calibration")
    return Chart("Calibration", svg, note, [], "predicted probability", "observed share")


def _having(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return the rows that have this response. The folds' winners may be models that give different ones."""
    return rows[rows[columns[0]].notna()] if columns[0] in rows else rows[:0]


def _missing_rows_note(known: pd.DataFrame, rows: pd.DataFrame) -> str:
    if len(known) == len(rows):
        return ""
    return f"It shows {len(known):,} of {len(rows):,} predictions: other folds' winners give no such values."


def _unit_square() -> Axes:
    """Return axes from 0 to 1, with the diagonal."""
    axes = drawing.new_axes()
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=np.linspace(0, 1, 6), yticks=np.linspace(0, 1, 6))
    return axes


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
        heads = self.labels
        if self.is_numbered:
            heads = [str(k + 1) for k in range(len(heads))]
        total = 0
        for head, column in zip(heads, np.transpose(self.counts), strict=True):
            cells = [f"{count:,.1f}".removesuffix(".0") for count in column]
            total += max(map(width, [head, *cells])) + 1
        return total


def confusion(y: pd.Series, prediction: pd.Series, weights: pd.Series, target: str) -> Confusion:
    """Return the weighted counts of each actual and predicted class."""
    codes, classes = pd.factorize(pd.concat([y, prediction]), sort=True)
    actual, predicted = np.split(codes, [len(y)])
    labels = [str(label) for label in classes]
    size = len(labels)
    weight = weights.to_numpy()
    is_right = actual == predicted

    counts: list[list[float]] = []
    if size <= MOST_IN_MATRIX:
        cells = np.bincount(actual * size + predicted, weight, size * size)
        counts = cells.reshape(size, size).astype(float).tolist()

    errors = pd.Series(weight[~is_right]).groupby([actual[~is_right], predicted[~is_right]]).sum()
    errors = errors[errors > 0].sort_values(ascending=False, kind="stable")
    mistakes = [(labels[a], labels[p], float(n)) for (a, p), n in errors.head(MOST_MISTAKES).items()]
    rivals = {a: (labels[p], float(n)) for (a, p), n in errors.groupby(level=0).head(1).items()}

    n_actual = np.bincount(actual, weight, size)
    n_predicted = np.bincount(predicted, weight, size)
    n_right = np.bincount(actual[is_right], weight[is_right], size)
    most_missed = np.argsort(n_right - n_actual, kind="stable")[:MOST_IN_TABLE]
    by_class = []
    for k in sorted(most_missed):
        recall = _share(n_right[k], n_actual[k])
        precision = _share(n_right[k], n_predicted[k])
        by_class.append(ClassRow(k + 1, labels[k], n_actual[k], recall, precision, rivals.get(k)))
    return Confusion(target, labels, counts, by_class, mistakes)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
