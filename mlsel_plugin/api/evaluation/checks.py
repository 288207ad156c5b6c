"""The warnings of an evaluation. docs/warnings.md explains each code."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import betabinom

from mlsel_plugin.api.evaluation.answer import ModelScore
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import LabelledRows
from mlsel_plugin.conclusions.diagnostics import FEWEST_GROUPS, FEWEST_ROWS
from mlsel_plugin.data.dataset import Features, take
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import count, number, shorten
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.stats.metrics.built_in import Metric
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


LEAST_MOVE, FALSE_ALARMS = 0.1, 0.05
MOST_NAMED = 5


def about_rows(rows: LabelledRows, given: int) -> Iterator[Finding]:
    """Yield the warnings that are the same for all models. `given` counts rows without a target too."""
    if given > len(rows):
        yield Finding("dropped_rows", f"Rows left out for want of a target: {given - len(rows):,}.")
    weights = rows.truth.row_weights
    effective = round(weights.sum() ** 2 / (weights @ weights))
    if effective < FEWEST_ROWS or rows.units < FEWEST_GROUPS:
        noun = "row" if rows.truth.weights is None else "effective row"
        size = count(effective, noun) if effective < FEWEST_ROWS else count(rows.units, "group")
        yield Finding("few_rows", f"The scores rest on {size}: too few for their intervals to be trusted.")
    if rows.classes is not None and len(np.unique(rows.truth.y[weights > 0])) == 1:
        yield Finding(
            "one_class",
            "All new rows have one class, so a model that always predicts it would look perfect. Add rows "
            "of the other classes.",
        )


def about_copies(is_copy: NDArray[np.bool_], rows: LabelledRows) -> Iterator[Finding]:
    """Yield a warning if new rows repeat each other."""
    if is_copy.any():
        yield Finding(
            "repeated_rows",
            f"{is_copy.sum():,} of the {len(rows):,} rows repeat an earlier row, first data row "
            f"{rows.numbers[is_copy.argmax()]}. That makes the intervals and p-values too small. Remove the "
            "copies, or declare them as groups.",
        )


def about_overlap(model: Model, overlap: Overlap | None, rows: LabelledRows) -> Iterator[Finding]:
    """Yield a warning if the model was trained on some of the rows, or if that cannot be known."""
    if overlap is None:
        cause = "its study set log_rows: false" if model.predictor.profile else "the first release logged it"
        yield Finding(
            "unknown_overlap",
            f"{model.name} has no hashes of its training rows, because {cause}. So it is not known whether "
            "it was trained on these rows. Run its study again with log_rows: true. If you know that the "
            "rows are new, you can move an alias yourself, in MLflow.",
        )
    elif overlap.is_beyond_chance:
        how = "" if overlap.is_exact else " but for the last digits of some numbers"
        yield Finding(
            "training_rows",
            f"{overlap.rows:,} of the {len(rows):,} rows were also in the study of {model.name}{how}, first "
            f"data row {rows.numbers[overlap.is_match.argmax()]}. They make its score too good. Remove them.",
        )
    elif overlap.rows > len(rows) / 2:
        yield Finding(
            "chance_matches",
            f"{overlap.rows:,} of the {len(rows):,} rows equal a training row of {model.name}, as chance "
            "explains where columns have few values. Copies would not show. Check that the rows are new.",
        )


def about_novelties(model: Model, rows: LabelledRows, may_quote: bool) -> Iterator[Finding]:
    """Yield warnings for the classes and categories that the model never saw."""

    def example(values: Sequence[object]) -> str:
        return f', such as "{shorten(str(values[0]), 40)}"' if may_quote else ""

    if model.classes is not None and len(labels := rows.truth.y[rows.own_classes(model) < 0]):
        yield Finding(
            "unseen_class",
            f"{model.name} never saw the class of {count(len(labels), 'row')}{example(labels.tolist())}. "
            "They count as its errors.",
        )
    if unseen := model.predictor.unseen(rows.features[model]):
        columns = [f'"{name}" ({len(values):,} new{example(values)})' for name, values in unseen.items()]
        yield Finding("unseen_categories", f"{model.name} never saw some categories of {_listed(columns)}.")


def about_moves(model: Model, distances: dict[str, float], rows: LabelledRows) -> Iterator[Finding]:
    """Yield a warning that names the columns that moved more than two samples of one population would."""
    if (profile := model.predictor.profile) is None or not distances:
        return
    trained = (model.summary and model.summary.setup.data.groups) or profile.rows
    spread = 1 / rows.units + 1 / trained
    # McDiarmid's bound on how far any of the distances can exceed its mean by chance.
    slack = math.sqrt(spread * math.log(len(distances) / FALSE_ALARMS) / 2)
    moved = []
    for name, distance in distances.items():
        shares = np.array(profile.histograms[name].shares)
        by_chance = np.sqrt(shares * (1 - shares) * spread / (2 * math.pi)).sum()
        if distance > max(LEAST_MOVE, by_chance + slack):
            moved.append(f'"{name}" ({distance:.0%})')
    if moved:
        yield Finding(
            "moved_columns",
            f"These columns have moved since {model.name} was trained: {_listed(moved)}. That share of the "
            "rows would have to change for the column to look as it did.",
        )


def about_scores(score: ModelScore, main: Metric) -> Iterator[Finding]:
    """Yield warnings for metrics without a value, and for a score that is worse than the study said."""
    if undefined := [name for name, each in score.metrics.items() if each.value is None]:
        yield Finding(
            "undefined_metric",
            f"{score.model} has no {_listed(undefined)} on these rows. The rows may lack a class or have a "
            "new one, the model may give no probabilities, or the scorer may have failed.",
        )
    expected = score.expected.value if score.expected else None
    if score.value is None or expected is None:
        return
    if score.agrees is False and main.loss(score.value - expected) > 0:
        yield Finding(
            "worse_than_study",
            f"{score.model} does worse than its study estimated, by more than chance explains: {main.name} "
            f"{number(score.value)} against {number(expected)}.",
        )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
