"""Find the new rows that are copies, of a study's rows or of each other, and do not just match by chance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import betabinom

from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import LabelledRows
from mlsel_plugin.data.dataset import Features, take
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.tracking.delivery.profile import row_hashes

UNLIKELY, VERY_UNLIKELY = 0.01, 1e-4
TIMES_CHANCE = 10
FEWEST_COPIES = 0.04  # as a share of the rows, with their originals
LookUp = Callable[[InputDescription, Features, ArrayLike], NDArray[np.bool_] | None]


@dataclass(frozen=True, eq=False)
class Overlap:
    """Which new rows equal a row of the study, in features and target."""

    is_match: NDArray[np.bool_]
    is_beyond_chance: bool
    is_exact: bool = True  # if not, some fractions differ as they do after rounding

    @property
    def rows(self) -> int:
        """The number of rows that match."""
        return int(self.is_match.sum())


def find_overlap(model: Model, rows: LabelledRows, distances: dict[str, float]) -> Overlap | None:
    """Return the overlap, or None if the model has no hashes of its rows. `distances` are its columns'."""
    if (profile := model.predictor.profile) is None or profile.repeated is None:
        return None
    is_match = _matches(model, rows, profile.was_in_training)
    # Where all rows match by chance, the study's own table still shows by its size and its histograms.
    is_same_table = is_match.all() and len(rows) == profile.rows and max(distances.values(), default=0) < 1e-9
    if profile.repeated:
        is_beyond_chance = bool(is_same_table) or _chance(is_match, profile.repeated, profile.rows) < UNLIKELY
    else:
        is_beyond_chance = bool(is_match.any())
    if (coarse := profile.coarse) and not is_match.all():
        is_near = is_match | _matches(model, rows, coarse.has)
        # New rows that crowd where training is dense match more often too, so this test is strict.
        only_near = is_near & ~is_match
        is_frequent = only_near.mean() > TIMES_CHANCE * coarse.repeated
        if is_frequent and _chance(only_near, coarse.repeated, profile.rows) < VERY_UNLIKELY:
            return Overlap(is_near, is_beyond_chance=True, is_exact=False)
    return Overlap(is_match, is_beyond_chance)


def find_copies(models: Sequence[Model], rows: LabelledRows) -> NDArray[np.bool_]:
    """Tell for each new row whether it repeats an earlier one. None does if chance or groups explain that."""
    profiles = [profile for model in models if (profile := model.predictor.profile)]
    # By chance, the share of rows that repeat grows at most in step with their number.
    by_chance = [
        (profile.repeated + 3 / profile.rows) * max(1, len(rows) / profile.rows)
        for profile in profiles
        if profile.repeated is not None
    ]
    if rows.groups is None and by_chance:
        inputs = {model: model.predictor.inputs for model in models}
        hashes = pd.DataFrame({
            model.name: row_hashes(own, own.conform(rows.features[model]), rows.truth.y)
            for model, own in inputs.items()
        })  # fmt: skip
        if hashes.duplicated(keep=False).mean() > max(FEWEST_COPIES, 2 * min(by_chance)):
            return np.asarray(hashes.duplicated())
    return np.zeros(len(rows), dtype=bool)


def _matches(model: Model, rows: LabelledRows, look_up: LookUp) -> NDArray[np.bool_]:
    X, y, is_possible = rows.features[model], rows.truth.y, np.ones(len(rows), dtype=bool)
    if model.classes is not None:
        # A label's hash depends on whether all labels look like numbers. So add a row of each class.
        own = rows.own_classes(model)
        X = take(X, np.append(np.arange(len(rows)), np.zeros(len(model.classes), dtype=int)))
        y, is_possible = np.append(model.classes[own], model.classes), own >= 0
    found = look_up(model.predictor.inputs, X, y)
    assert found is not None
    return found[: len(rows)] & is_possible


def _chance(is_match: NDArray[np.bool_], repeated: float, trained: int) -> float:
    """Return the probability of so many matches, if new rows match as often as training rows repeat."""
    pairs = trained / 2  # repeated rows come in twos or more, so they are not independent trials
    matches = betabinom(len(is_match), repeated * pairs + 0.5, (1 - repeated) * pairs + 0.5)
    return float(matches.sf(is_match.sum() - 1))
