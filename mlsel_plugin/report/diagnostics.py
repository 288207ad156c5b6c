"""What the winners' predictions of held-out rows show, and the delivered model's fitted curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsel_plugin.data.text import number
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import drawing
from mlsel_plugin.report.classification import Confusion, calibration, confusion, roc
from mlsel_plugin.report.drawing import INK, TEST, TRAINING, VALIDATION, Chart

MOST_TARGETS = 3
MOST_ROWS = 500
EXTREME_ROWS = 10


@dataclass(frozen=True)
class Diagnostics:
    """The pictures of the held-out predictions, and how many rows they rest on."""

    predictions: int
    rows: int
    targets: int
    shown: int  # of the targets
    confusions: list[Confusion]
    charts: list[Chart]


def diagnostics(record: Record) -> Diagnostics | None:
    """Return the pictures of the held-out predictions, or None if the record has none."""
    if record.predictions is None:
        return None
    data = record.setup.data
    rows = record.predictions[record.predictions["winner"]]
    weights = rows["weight"] / rows["weight"].mean() if "weight" in rows else 1.0
    rows = rows.assign(weight=weights)
    # One target is the column "y". Several are "y_0", "y_1" and so on.
    suffixes = [name.removeprefix("y") for name in rows if name == "y" or name.startswith("y_")]
    shown = suffixes[:MOST_TARGETS]
    is_regression = record.conclusions.task == "regression"
    confusions = []
    charts = []
    for suffix in shown:
        target = f"target {suffix.removeprefix('_')}" if suffix else data.roles["y"]
        actual = rows[f"y{suffix}"]
        predicted = rows[f"prediction{suffix}"]
        if is_regression:
            charts += residual_charts(actual, predicted, rows["weight"], target)
        else:
            confusions.append(confusion(actual, predicted, rows["weight"], target))
    if not is_regression and data.classes is not None:
        reported = record.conclusions.estimates.get("roc_auc")
        charts = [roc(rows, data, reported), calibration(rows, data)]
    return Diagnostics(len(rows), rows["row"].nunique(), len(suffixes), len(shown), confusions, charts)


def residual_charts(actual: pd.Series, predicted: pd.Series, weights: pd.Series, target: str) -> list[Chart]:
    """Draw the actual values, and the residuals, against the predictions."""
    y = actual.to_numpy(dtype=float)
    prediction = predicted.to_numpy(dtype=float)
    residuals = y - prediction
    mean = np.average(residuals, weights=weights)
    deviation = np.sqrt(np.average((residuals - mean) ** 2, weights=weights))
    # A sample alone would hide the very rows that a reader looks for.
    worst = np.argsort(np.abs(residuals))[-EXTREME_ROWS:]
    shown = np.union1d(drawing.sampled(len(y), MOST_ROWS), worst)
    sample = f" {len(shown):,} of {len(y):,} are drawn, the worst among them." if len(shown) < len(y) else ""

    fit = drawing.new_axes()
    drawing.dots(fit, prediction[shown], y[shown], VALIDATION, most=len(shown), alpha=0.4)
    ends = [prediction.min(), prediction.max()]
    fit.plot(ends, ends, color=INK, linewidth=1, linestyle="--")

    spread = drawing.new_axes()
    drawing.dots(spread, prediction[shown], residuals[shown], VALIDATION, most=len(shown), alpha=0.4)
    spread.axhline(0, color=INK, linewidth=1, linestyle="--")
    means = drawing.binned_means(prediction, residuals, weights)
    spread.plot(means["x"], means["y"], color=TEST)
    return [
        Chart(
            f"Actual against predicted: {target}",
            drawing.to_svg(fit, f"fit/{target}"),
            f"Perfect predictions would lie on the dashed line.{sample}",
            x_label="predicted",
            y_label="actual",
        ),
        Chart(
            f"Residuals: {target}",
            drawing.to_svg(spread, f"residuals/{target}"),
            f"Mean {number(mean)}, standard deviation {number(deviation)}. A bend means a "
            "missed pattern, and a funnel uneven noise.",
            [("━", TEST, "local mean")],
            x_label="predicted",
            y_label="actual minus predicted",
        ),
    ]


def fitted_curve(record: Record) -> Chart | None:
    """Draw the delivered model along its one feature, if the record has that curve."""
    curve = record.frame("curve")
    if curve is None:
        return None
    data = record.setup.data
    rows = curve[curve["kind"] == "row"]
    model = curve[curve["kind"] == "model"]
    axes = drawing.new_axes()
    drawing.dots(axes, rows["x"], rows["y"], TRAINING, most=MOST_ROWS)
    low, high = axes.get_ylim()
    axes.plot(model["x"], model["y"], color=VALIDATION, linewidth=2)
    reach = (high - low) / 2  # a curve that swings wildly must not flatten the rows
    axes.set_ylim(np.clip(axes.get_ylim(), low - reach, high + reach).tolist())
    key = [
        ("●", TRAINING, "rows" if data.rows <= MOST_ROWS else f"{MOST_ROWS} of {data.rows:,} rows"),
        ("━", VALIDATION, "the delivered model"),
    ]
    feature = str(data.columns[0]["name"]) if data.columns else "x"
    is_in_view = model["y"].between(*axes.get_ylim()).all()
    note = "" if is_in_view else "The curve runs off the chart."
    svg = drawing.to_svg(axes, "curve")
    return Chart(record.conclusions.selected.candidate, svg, note, key, feature, data.roles["y"])
