"""Pictures of a classification: its confusion matrix, ROC curves and calibration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from mlsel_plugin.record.summary import DataNote
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import FAINT, PALETTE, VALIDATION, Chart
from mlsel_plugin.report.names import abridge

MOST_CLASSES, MOST_MISTAKES = 12, 5


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, with its labels."""

    target: str
    labels: list[str]
    counts: list[list[float]]  # by actual class, then by predicted class
    mistakes: list[tuple[str, str, float]]  # the commonest, where the matrix is too small for every class


def confusion(y: pd.Series, prediction: pd.Series, weights: pd.Series, target: str) -> Confusion:
    """Return the weighted confusion matrix. The smallest of many classes are put together."""
    codes, classes = pd.factorize(pd.concat([y, prediction]), sort=True)
    actual, predicted = codes[: len(y)], codes[len(y) :]
    labels, mistakes = [str(label) for label in classes], []
    if len(classes) > MOST_CLASSES:
        errors = pd.DataFrame({"a": actual, "p": predicted, "weight": weights.to_numpy()})[
            actual != predicted
        ]
        pairs = errors.groupby(["a", "p"])["weight"].sum().sort_values(ascending=False, kind="stable")
        mistakes = [(labels[a], labels[p], float(n)) for (a, p), n in pairs.head(MOST_MISTAKES).items()]
        kept = np.sort(np.argsort(-np.bincount(actual), kind="stable")[: MOST_CLASSES - 1])
        places = np.full(len(classes), len(kept))
        places[kept] = np.arange(len(kept))
        actual, predicted = places[actual], places[predicted]
        labels = [*(labels[k] for k in kept), f"{len(classes) - len(kept)} others"]
    size = len(labels)
    counts = np.bincount(actual * size + predicted, weights, minlength=size * size).reshape(size, size)
    return Confusion(target, labels, counts.astype(float).tolist(), mistakes)


def roc(rows: pd.DataFrame, data: DataNote) -> Chart:
    """Draw the ROC curve of the positive class, or of each of the largest classes."""
    assert data.classes is not None
    is_binary, frequent = len(data.classes) == 2, rows["y"].value_counts().to_dict()
    ranked = sorted(data.classes, key=lambda label: -frequent.get(label, 0))
    labels = [data.positive] if is_binary else ranked[: len(PALETTE)]
    kinds = [
        [f"proba_{label}" for label in labels],
        ["score"] if is_binary else [f"score_{k}" for k in labels],
    ]
    columns = max(kinds, key=lambda names: len(_having(rows, names)))
    if not len(known := _having(rows, columns)):
        return Chart("ROC curve", None, "Left out: the model gives neither probabilities nor scores.")
    axes, key = _unit_square("false positive rate", "true positive rate"), []
    for label, column, color in zip(labels, columns, PALETTE, strict=False):
        if (is_class := known["y"] == label).nunique() == 2:
            false, true, _ = roc_curve(is_class, known[column], sample_weight=known["weight"])
            shown = drawing.spaced(len(false), 300)
            axes.plot(false[shown], true[shown], color=color)
            key.append(("━", color, f'"{abridge(label, 40)}": AUC {auc(false, true):.3f}'))
    if not key:
        return Chart("ROC curve", None, "Left out: the held-out rows are all of one class.")
    which = "Each class" if len(labels) == len(data.classes) else f"Each of the {len(labels)} largest classes"
    note = "" if is_binary else f"{which} against the rest. "
    if len(known[[name for name in ("fold", "split") if name in known]].drop_duplicates()) > 1:
        note += "The folds are pooled, so this AUC can differ from their mean. "
    return Chart("ROC curve", drawing.to_svg(axes, "roc"), note + _coverage(known, rows), key)


def calibration(rows: pd.DataFrame, data: DataNote) -> Chart:
    """Draw how often a class occurs against its predicted probability."""
    assert data.classes is not None
    columns = [f"proba_{label}" for label in data.classes]
    if not len(known := _having(rows, columns)):
        return Chart("Calibration", None, "Left out: the model gives no probabilities.")
    if len(columns) == 2:
        subject = f'"{data.positive}"'
        means = drawing.binned_means(
            known[f"proba_{data.positive}"], known["y"] == data.positive, known["weight"]
        )
    else:
        subject, proba = "the likeliest class", known[columns].to_numpy()
        means = drawing.binned_means(
            proba.max(axis=1), known["y"] == np.array(data.classes)[proba.argmax(axis=1)], known["weight"]
        )
    axes = _unit_square("predicted probability", "observed share")
    axes.plot(means["x"], means["y"], color=VALIDATION, marker="o", markersize=5)
    note = f"The probability of {subject}, in bins of about equal size. The diagonal is perfect calibration. "
    return Chart("Calibration", drawing.to_svg(axes, "calibration"), note + _coverage(known, rows))


def _having(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return the rows that have this response. The folds' winners may be models that give different ones."""
    return rows[rows[columns[0]].notna()] if columns[0] in rows else rows[:0]


def _coverage(known: pd.DataFrame, rows: pd.DataFrame) -> str:
    return "" if len(known) == len(rows) else f"Only {len(known):,} of {len(rows):,} predictions have one."


def _unit_square(x_label: str, y_label: str) -> Axes:
    axes = drawing.new_axes(x_label, y_label)
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=np.linspace(0, 1, 6), yticks=np.linspace(0, 1, 6))
    return axes
