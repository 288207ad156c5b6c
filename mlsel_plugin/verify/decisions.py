"""Check that each predicted label follows from its fold's threshold."""

from collections.abc import Iterator

import numpy as np

from mlsel_plugin.layout.runs import key_of
from mlsel_plugin.metrics.responses import ranking
from mlsel_plugin.record.held_out import read_splits
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.splitting.splits import FINAL
from mlsel_plugin.verify.problems import Problem


def check_thresholds(searches: Searches) -> Iterator[Problem]:
    """Yield a problem for each split whose labels are not those that the chosen trial's threshold gives."""
    record = searches.record
    if (setting := record.setup.settings.get("threshold")) is None:
        return
    for (name, fold, _), split in read_splits(record, "predictions").items():
        threshold = searches[str(name), FINAL if fold == FINAL else int(fold)].chosen.get("threshold")
        values = ranking(split.truth, split.responses, ("proba", "score")).astype(float)
        is_positive = split.responses["prediction"] == split.truth.positive
        is_known = threshold is not None and setting in ("tune", threshold)
        if not is_known or not np.array_equal(is_positive, values >= threshold):
            yield Problem(
                key_of(str(name), fold), f"The predictions do not follow from the threshold {threshold}."
            )
