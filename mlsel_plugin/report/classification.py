"""Pictures of a classifier's probabilities or scores: its ROC curves and its calibration."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import auc, roc_curve

from mlsel_plugin.data.text import number
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.record.summary import DataNote
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import FAINT, PALETTE, VALIDATION, Chart


def roc(rows: pd.DataFrame, data: DataNote, reported: Estimate | None) -> Chart:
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
    axes, key = _unit_square(), []
    is_pooled = len(known[[name for name in ("fold", "split") if name in known]].drop_duplicates()) > 1
    area = "pooled AUC" if is_pooled else "AUC"
    for label, column, color in zip(labels, columns, PALETTE, strict=False):
        if (is_class := known["y"] == label).nunique() == 2:
            false, true, _ = roc_curve(is_class, known[column], sample_weight=known["weight"])
            shown = drawing.spaced(len(false), 300)
            axes.plot(false[shown], true[shown], color=color)
            key.append(("━", color, f'"{label}": {area} {auc(false, true):.3f}'))
    if not key:
        return Chart("ROC curve", None, "Left out: the held-out rows are all of one class.")
    which = "Each class" if len(labels) == len(data.classes) else f"Each of the {len(labels)} largest classes"
    note = "" if is_binary else f"{which} against the rest. "
    if is_pooled:
        note += "This is one curve for the rows of all folds. "
    if reported and reported.value is not None and (is_pooled or not is_binary):
        over = "the folds" if is_binary else "all classes and the folds" if is_pooled else "all classes"
        note += f"The study's ROC AUC, {number(reported.value)}, is a mean over {over}, so it can differ. "
    svg, note = drawing.to_svg(axes, "roc"), note + _coverage(known, rows)
    return Chart("ROC curve", svg, note, key, "false positive rate", "true positive rate")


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
    axes = _unit_square()
    axes.plot(means["x"], means["y"], color=VALIDATION, marker="o", markersize=5)
    note = f"The probability of {subject}, in bins of about equal size. The diagonal is perfect calibration. "
    svg, note = drawing.to_svg(axes, "calibration"), note + _coverage(known, rows)
    return Chart("Calibration", svg, note, [], "predicted probability", "observed share")


def _having(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return the rows that have this response. The folds' winners may be models that give different ones."""
    return rows[rows[columns[0]].notna()] if columns[0] in rows else rows[:0]


def _coverage(known: pd.DataFrame, rows: pd.DataFrame) -> str:
    if len(known) == len(rows):
        return ""
    return f"It shows {len(known):,} of {len(rows):,} predictions: other folds' winners give no such values."


def _unit_square() -> Axes:
    axes = drawing.new_axes()
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=np.linspace(0, 1, 6), yticks=np.linspace(0, 1, 6))
    return axes
