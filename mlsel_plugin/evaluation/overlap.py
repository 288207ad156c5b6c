"""Find the new rows that a model's study had too, and tell copies from rows that match by chance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import betabinom

from mlsel_plugin.data.dataset import take
from mlsel_plugin.delivery.profile import TrainingProfile
from mlsel_plugin.evaluation.model import Model
from mlsel_plugin.evaluation.rows import LabelledRows

UNLIKELY = 0.01


@dataclass(frozen=True, eq=False)
class Overlap:
    """Which new rows equal a row of the study, in features and target."""

    is_match: NDArray[np.bool_]
    is_beyond_chance: bool

    @property
    def rows(self) -> int:
        """The number of rows that match."""
        return int(self.is_match.sum())


def find_overlap(model: Model, rows: LabelledRows, distances: dict[str, float]) -> Overlap | None:
    """Return the overlap, or None if the model has no hashes of its rows. `distances` are its columns'."""
    if (profile := model.predictor.profile) is None or profile.hashes is None:
        return None
    is_match = _matches(model, profile, rows)
    # Where all rows match by chance, the study's own table still shows by its size and its histograms.
    is_same_table = is_match.all() and len(rows) == profile.rows and max(distances.values(), default=0) < 1e-9
    return Overlap(is_match, bool(is_same_table) or _is_beyond_chance(is_match, profile))


def _matches(model: Model, profile: TrainingProfile, rows: LabelledRows) -> NDArray[np.bool_]:
    X, y, is_possible = rows.features[model], rows.truth.y, np.ones(len(rows), dtype=bool)
    if model.classes is not None:
        # A label's hash depends on whether all labels look like numbers. So add a row of each class.
        own = rows.own_classes(model)
        X = take(X, np.append(np.arange(len(rows)), np.zeros(len(model.classes), dtype=int)))
        y, is_possible = np.append(model.classes[own], model.classes), own >= 0
    found = profile.was_in_training(model.predictor.inputs, X, y)
    assert found is not None
    return found[: len(rows)] & is_possible


def _is_beyond_chance(is_match: NDArray[np.bool_], profile: TrainingProfile) -> bool:
    """A new row equals a training row by chance about as often as a training row equals another one."""
    if not profile.repeated:
        return bool(is_match.any())
    pairs = profile.rows / 2  # repeated rows come in twos or more, so they are not independent trials
    chance = betabinom(len(is_match), profile.repeated * pairs + 0.5, (1 - profile.repeated) * pairs + 0.5)
    return bool(chance.sf(is_match.sum() - 1) < UNLIKELY)
