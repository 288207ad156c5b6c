"""Each feature's importance, from its values in the outer folds."""

import math

import numpy as np

from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.record.conclusions import Importance
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.stats.folds import corrected_se
from mlsel_plugin.stats.intervals import t_quantile
from mlsel_plugin.stats.metrics.responses import Floats


def importances(record: RawRecord) -> list[Importance] | None:
    """Return the features from the most important down, or None if the study did not measure them."""
    if (table := record.table("importance") if record.setup.settings.get("importance") else None) is None:
        return None
    names = [column["name"] for column in record.setup.data.columns]
    found = []
    for position, own in table.to_pandas().groupby("feature"):
        values, blocks = own["value"].to_numpy(), own["blocks"].iloc[0]
        feature = names[position] if names else int(position)
        found.append(_importance(feature, values, blocks, record.summary.assessment.held_share))
    return sorted(found, key=lambda each: math.inf if each.value is None else -each.value)


def _importance(feature: Label, values: Floats, blocks: Floats, held_share: float) -> Importance:
    """The interval comes from the folds, or on a single split from the jackknife over its blocks."""
    if not np.isfinite(values).all():
        return Importance(feature=feature, value=None, low=None, high=None)
    mean = float(values.mean())
    if len(values) > 1:
        half = t_quantile(len(values) - 1) * corrected_se(values.tolist(), held_share)
    elif len(blocks) > 1 and np.isfinite(blocks).all():
        half = t_quantile(len(blocks) - 1) * math.sqrt((len(blocks) - 1) * blocks.var())
    else:
        return Importance(feature=feature, value=mean, low=None, high=None)
    return Importance(feature=feature, value=mean, low=mean - half, high=mean + half)
