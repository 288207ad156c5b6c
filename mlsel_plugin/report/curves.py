"""Draw the curves that the features describe."""

from datetime import datetime

import numpy as np

from mlsel_plugin.features.feature import Curve, Levels, Section
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import TEST, TRAINING, VALIDATION, Chart

MOST_MARKED = 8  # points


def charts_of(section: Section) -> list[Chart | Levels]:
    """Return a section's charts. The page itself sets levels, whose names must be free to wrap."""
    return [
        _drawn(chart, f"{section.title}/{place}") if isinstance(chart, Curve) else chart
        for place, chart in enumerate(section.charts)
    ]


def _drawn(curve: Curve, name: str) -> Chart:
    axes = drawing.new_axes()
    x = np.asarray(curve.x)
    marker = "o" if len(x) <= MOST_MARKED else ""
    color = VALIDATION if curve.training is None else TEST
    axes.plot(x, curve.y, color=color, marker=marker, zorder=3)
    key = [("━", color, curve.meaning)]
    band = curve.band
    if band and np.isfinite(band.low).any():
        axes.fill_between(x, band.low, band.high, color=drawing.tint(color), linewidth=0)
        key.append(("■", drawing.tint(color), band.meaning))
    if curve.training is not None:
        axes.plot(x, curve.training, color=TRAINING, marker=marker)
        key.append(("━", TRAINING, "training"))
    for line in curve.lines:
        if line.x is not None:
            axes.axvline(line.x, color=TEST, linewidth=1.2)
            key.append(("│", TEST, line.meaning))
        elif line.y is not None:
            axes.axhline(line.y, color=TRAINING, linewidth=1, linestyle="--")
            key.append(("╌", TRAINING, line.meaning))
    if curve.y_limits:
        low, high = curve.y_limits
        axes.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    if isinstance(curve.x[0], datetime):
        drawing.dated(axes)
    elif (x % 1 == 0).all():
        axes.locator_params("x", integer=True)
    svg = drawing.to_svg(axes, name)
    return Chart(curve.title, svg, curve.note, key, curve.x_label, curve.y_label)
