"""What the charts of a search's scores share."""

import numpy as np
from matplotlib.axes import Axes

from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.storage import Record


def delivering_fold(record: Record) -> Fold:
    """The fold whose search chose the delivered θ."""
    return record.summary.searches[-1].fold


def frame_scores(axes: Axes, found: Conclusions, chosen: float) -> str:
    """Keep a few wild scores from flattening the rest. Returns a note if any is left out of view."""
    sign = -1 if found.greater_is_better else 1
    losses = sign * np.concatenate([np.asarray(line.get_ydata(), dtype=float) for line in axes.lines])
    losses = losses[np.isfinite(losses)]
    baseline = found.baseline.estimate.value if found.baseline else None
    anchor = max(sign * chosen, sign * (chosen if baseline is None else baseline))
    best = losses.min()
    worst = anchor + max(anchor - best, abs(anchor) / 2)
    if losses.max() <= worst or worst == best:
        return ""
    axes.set_ylim(*sorted([sign * (best - (worst - best) / 20), sign * worst]))
    return "The worst scores are off the chart."
