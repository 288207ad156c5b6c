"""Check the new rows: for those that a model was trained on, and for all else that docs/warnings.md lists."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import betabinom, spearmanr

from mlsel_plugin.api.evaluation.answer import ModelScore
from mlsel_plugin.api.evaluation.model import Model
from mlsel_plugin.api.evaluation.rows import LabelledRows
from mlsel_plugin.api.evaluation.scoring import far_better_than_study, worse_than_study
from mlsel_plugin.conclusions.diagnostics import FEWEST_GROUPS, FEWEST_ROWS
from mlsel_plugin.data.dataset import Features, take, time_span
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import count, listed, metric_name, number, shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.metrics.responses import Responses
from mlsel_plugin.tracking.delivery.profile import group_hashes

UNLIKELY, VERY_UNLIKELY = 0.01, 1e-4
TIMES_CHANCE, SHARE_ABOVE_CHANCE = 10, 0.5
Marks = NDArray[np.bool_]  # one for each new row
LookUp = Callable[[InputDescription, Features, ArrayLike], Marks | None]


@dataclass(frozen=True, eq=False)
class Overlap:
    """Which new rows were in a model's study. Unless it is beyond chance, they only happen to match."""

    is_match: Marks
    is_beyond_chance: bool
    by: str = "rows"  # or "rounded rows", "features" or "groups"
    has_same_features: Marks | None = None

    @property
    def rows(self) -> int:
        """The number of rows that match."""
        return int(self.is_match.sum())


def find_overlap(
    model: Model, rows: LabelledRows, distances: dict[str, float], groups: pd.Series | None
) -> Overlap | None:
    """Return the overlap, or None if it cannot be known. `distances` are those of the model's columns."""
    profile, inputs = model.profile, model.inputs
    if profile is None or inputs is None or profile.repeated is None:
        return None
    # Where all rows match by chance, the study's own table still shows by its size and its histograms.
    looks_the_same = len(rows) == profile.rows and max(distances.values(), default=0) < 1e-9
    is_match = _matches(model, inputs, rows, profile.was_in_training)
    if profile.coarse and not is_match.all():
        only_near = _matches(model, inputs, rows, profile.coarse.has) & ~is_match
        if _is_far_beyond_chance(only_near, profile.coarse.repeated, profile.rows):
            return Overlap(is_match | only_near, True, "rounded rows")
    is_unlikely = not profile.repeated or _chance(is_match, profile.repeated, profile.rows) < UNLIKELY
    if (is_match.any() and is_unlikely) or (is_match.all() and looks_the_same):
        return Overlap(is_match, True)
    same = None
    if profile.features:
        same = profile.features.has(inputs, rows.features[model.name])
        if _is_far_beyond_chance(same, profile.features.repeated, profile.rows):
            return Overlap(same, True, "features")
    if groups is not None and "groups" in model.roles:
        if profile.groups is None:
            return None
        in_known_group = np.isin(group_hashes(groups.iloc[rows.numbers - 1]), profile.groups)
        if in_known_group.any():
            return Overlap(in_known_group, True, "groups")
    return Overlap(is_match, False, has_same_features=same)


def _matches(
    model: Model, inputs: InputDescription, rows: LabelledRows, look_up: LookUp
) -> NDArray[np.bool_]:
    X, y, is_possible = rows.features[model.name], rows.truth.y, np.ones(len(rows), dtype=bool)
    if model.classes is not None:
        # A label's hash depends on whether all labels look like numbers. So add a row of each class.
        own = rows.own_classes(model)
        X = take(X, np.append(np.arange(len(rows)), np.zeros(len(model.classes), dtype=int)))
        y, is_possible = np.append(model.classes[own], model.classes), own >= 0
    found = look_up(inputs, X, y)
    assert found is not None
    return found[: len(rows)] & is_possible


def _is_far_beyond_chance(is_match: Marks, repeated: float, trained: int) -> bool:
    """New rows that crowd where training is dense match more often too, so this test is strict."""
    is_frequent = is_match.mean() > min(TIMES_CHANCE * repeated, repeated + SHARE_ABOVE_CHANCE)
    return bool(is_frequent) and _chance(is_match, repeated, trained) < VERY_UNLIKELY


def _chance(is_match: NDArray[np.bool_], repeated: float, trained: int) -> float:
    """Return the probability of so many matches, if new rows match as often as training rows repeat."""
    pairs = trained / 2  # repeated rows come in twos or more, so they are not independent trials
    matches = betabinom(len(is_match), repeated * pairs + 0.5, (1 - repeated) * pairs + 0.5)
    return float(matches.sf(is_match.sum() - 1))


LEAST_MOVE, FALSE_ALARMS = 0.1, 0.05
MOST_NAMED = 5
SEEN = {
    "rows": "were also in the study of {}",
    "rounded rows": "were also in the study of {} but for the last digits of some numbers",
    "features": "were also in the study of {} but for their target",
    "groups": "belong to groups that were also in the study of {}",
}


def about_rows(rows: LabelledRows) -> Iterator[Finding]:
    """Yield the warnings that are the same for all models."""
    weights = rows.truth.row_weights
    effective = round(weights.sum() ** 2 / (weights @ weights))
    noun = "row" if rows.truth.weights is None else "effective row"
    if rows.has_copies and rows.units < effective:
        effective, noun = rows.units, "distinct row"
    if effective < FEWEST_ROWS or rows.units < FEWEST_GROUPS:
        size = count(effective, noun) if effective < FEWEST_ROWS else count(rows.units, "group")
        yield Finding("few_rows", f"The scores rest on {size}: too few for their intervals to be trusted.")
    if rows.classes is not None and len(np.unique(rows.truth.y[weights > 0])) == 1:
        yield Finding(
            "one_class",
            "All new rows have one class, so a model that always predicts it would look perfect. Add rows "
            "of the other classes.",
        )


def ranks_backwards(model: Model, responses: Responses, rows: LabelledRows) -> bool:
    """Return whether the model clearly ranks the target, or one of its classes, the wrong way round."""
    prediction, y = responses["prediction"], rows.truth.y
    if y.ndim > 1:
        return False
    pairs = [(prediction, y)]
    if rows.classes is not None and model.classes is not None:
        labels = rows.classes.sorted
        scores = responses["proba"] if responses.has("proba") else prediction[:, None] == labels
        own = rows.truth.column_of(rows.classes.spell(model.classes))
        pairs = [(scores[:, place], y == labels[place]) for place in own]
    return any(
        spearmanr(score, truth, alternative="less").pvalue < UNLIKELY / len(pairs)
        for score, truth in pairs
        if (score != score[0]).any() and (truth != truth[0]).any()
    )


def about_overlap(model: Model, overlap: Overlap | None, rows: LabelledRows) -> Iterator[Finding]:
    """Yield a warning if the model was trained on some of the rows, or if that cannot be known."""
    if overlap is None:
        cause = "it does not carry their hashes"
        if model.is_foreign:
            cause = "no study delivered it"
        elif model.study and not model.study.log_rows:
            cause = "its study set log_rows: false"
        yield Finding(
            "unknown_overlap",
            f"The training rows of {model.name} are unknown, because {cause}. If these rows are among them, "
            "its score is too good. If you know that they are new, say so with --assume-new "
            "(assume_new=True in Python).",
        )
    elif overlap.is_beyond_chance:
        remedy = "Remove them."
        if overlap.by == "groups":
            remedy += " If the model is meant for known groups, say so: --set data.groups=false."
        yield Finding(
            "training_rows",
            f"{overlap.rows:,} of the {len(rows):,} rows {SEEN[overlap.by].format(model.name)}, first data "
            f"row {rows.numbers[overlap.is_match.argmax()]}. They make its score too good. {remedy}",
        )
    elif overlap.rows > len(rows) / 2:
        yield Finding(
            "chance_matches",
            f"{overlap.rows:,} of the {len(rows):,} rows equal a training row of {model.name}, as chance "
            "explains where columns have few values. Copies would not show. Check that the rows are new.",
        )


def about_leaks(model: Model) -> Iterator[Finding]:
    """Repeat the study's warnings of a leak, which flatters the model on new rows just as much."""
    for message in model.study.leaks if model.study else ():
        yield Finding("target_leak", f"The study of {model.name} must be run again. {message}")


def about_time(model: Model, times: pd.Series | None, is_gate: bool) -> Iterator[Finding]:
    """Yield a warning if rows are older than the model's last training row. A gate must be able to tell."""
    last = model.profile.last_time if model.profile else None
    if last is None:
        return
    first: float | str | None = None
    if times is not None and times.notna().any():
        with suppress(MlselError):  # such as text, which has no certain order
            first = time_span(times.dropna())[0]
    remedy = "If their time does not matter, say so: --set data.time=false, or time=False."
    if type(first) is not type(last):
        if is_gate:
            yield Finding(
                "missing_role",
                f"The rows have no time that shows them to be later than the study of {model.name}. Name "
                f"that column (--time, or time= in Python). {remedy}",
            )
    elif first < last:  # type: ignore[operator]
        yield Finding(
            "earlier_rows",
            f"Some rows are older than the last row in the study of {model.name}. It has seen what came "
            f"after them, which makes its score too good. Remove them. {remedy}",
        )


def about_novelties(model: Model, rows: LabelledRows, may_quote: bool) -> Iterator[Finding]:
    """Yield warnings for the classes and categories that the model never saw."""

    def example(values: Sequence[object]) -> str:
        return f', such as "{shorten(str(values[0]), 40)}"' if may_quote else ""

    labels = [] if model.classes is None else rows.truth.y[rows.own_classes(model) < 0].tolist()
    if labels:
        yield Finding(
            "unseen_categories",
            f"{model.name} never saw the class of {count(len(labels), 'row')}{example(labels)}. "
            "They count as its errors.",
        )
    if model.inputs is None or not model.inputs.columns:
        return
    unseen = model.inputs.unseen(model.inputs.typed_frame(rows.features[model.name]))
    if unseen:
        columns = [f'"{name}" ({len(values):,} new{example(values)})' for name, values in unseen.items()]
        yield Finding("unseen_categories", f"{model.name} never saw some categories of {listed(columns)}.")


def about_moves(model: Model, distances: dict[str, float], rows: LabelledRows) -> Iterator[Finding]:
    """Yield a warning that names the columns that moved more than two samples of one population would."""
    profile = model.profile
    if profile is None or not distances:
        return
    trained = (model.study and model.study.groups) or profile.rows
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
            f"These columns have moved since {model.name} was trained: {listed(moved)}. 0% would be the "
            "same distribution, and 100% one with nothing in common.",
        )


def about_scores(model: Model, score: ModelScore, metrics: Sequence[Metric]) -> Iterator[Finding]:
    """Yield warnings for metrics without a value, and for scores that are not what the study said."""
    undefined = [name for name, each in score.metrics.items() if each.value is None]
    if undefined:
        yield Finding(
            "undefined_metric",
            f"{score.model} has no {listed(undefined)} on these rows. The rows may lack a class or have a "
            "new one, the model may give no probabilities, or the scorer may have failed.",
        )
    worse = [beside_study(score, m) for m in worse_than_study(score.metrics, metrics)]
    if worse:
        yield Finding(
            "worse_than_study",
            f"{score.model} does worse than its study estimated, by more than chance explains: "
            f"{listed(worse)}.",
        )
    better = [beside_study(score, m) for m in far_better_than_study(score.metrics, metrics)]
    if better:
        yield Finding(
            "better_than_study",
            f"{score.model} does far better than its study estimated: {listed(better)}. It may have been "
            "trained on these rows or on near copies, or a feature may give the target away.",
        )
    elif model.study and all(each.agrees is None for each in score.metrics.values()):
        yield Finding(
            "not_compared",
            f"No score of {score.model} could be tested against its study. That needs a metric of the study, "
            "with the same weights and positive class, and on both sides an interval that is narrow enough "
            "to tell.",
        )
    if score.value is not None and not score.beats_baseline:
        yield Finding("no_better_than_baseline", f"{score.model} is not shown to beat the best constant.")


def shortfall(score: ModelScore, constraint: Constraint | None) -> str | None:
    """Return a text such as "precision 0.5 where 0.8 was asked", if chance cannot explain the miss."""
    own = score.metrics.get(constraint.metric) if constraint else None
    if constraint is None or own is None or own.high is None or not constraint.shortfall(own.high):
        return None
    span = f"{number(own.low)} to {number(own.high)}"
    return f"{constraint.metric} {number(own.value)} ({span}) where {constraint.bound:g} was asked"


def about_constraint(score: ModelScore, constraint: Constraint | None) -> Iterator[Finding]:
    """Yield a warning if the rows clearly miss what the model's threshold was to reach."""
    missed = shortfall(score, constraint)
    if missed:
        yield Finding(
            "unmet_constraint",
            f"The threshold of {score.model} gives {missed}. Learn it again on rows like these.",
        )


def about_subgroups(score: ModelScore) -> Iterator[Finding]:
    """Yield a warning for each column that has clearly worse subgroups."""
    for column, own in score.subgroups.items():
        worse = [
            f'"{shorten(str(each.group), 60)}" ({number(each.value)})' for each in own if each.clearly_worse
        ]
        if worse:
            yield Finding(
                "worse_subgroup", f'{score.model} does clearly worse where "{column}" is {listed(worse)}.'
            )


def beside_study(score: ModelScore, metric: Metric) -> str:
    """Return a text such as "RMSE 3.1 against 1.2"."""
    own = score.metrics[metric.name]
    expected = own.expected.value if own.expected else None
    return f"{metric_name(metric.name)} {number(own.value)} against {number(expected)}"
