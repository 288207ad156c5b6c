"""Partial dependence: each outer fold's mean prediction of its test rows, with one column set to a value."""

import json
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from mlsel_plugin.data.dataset import Dataset, Features, Rows, take
from mlsel_plugin.data.grids import Grid, Kind, grid_of
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.data.text import listed, shorten
from mlsel_plugin.errors import MlselError
from mlsel_plugin.features.analyses import check_columns, with_column
from mlsel_plugin.features.calibration import CalibrationFeature
from mlsel_plugin.features.feature import (
    Band,
    Curve,
    Feature,
    HeldRows,
    Levels,
    Options,
    Score,
    ScoreTable,
    Section,
    Values,
)
from mlsel_plugin.features.importance import ImportanceFeature
from mlsel_plugin.models.blends import as_votes
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import DataNote, Summary
from mlsel_plugin.search.plan.jobs import Arrays, Job
from mlsel_plugin.search.plan.plan import Analysis, Plan
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.metrics.held_out import ModelOnRows
from mlsel_plugin.stats.metrics.responses import Floats, ModelResponses, Truth
from mlsel_plugin.stats.subgroups import FEWEST_ROWS

MOST_COLUMNS = 300
ENOUGH_ROWS = 2500  # of all folds together
LEAST_SAMPLE = 200  # of one fold
MOST_DRAWN = 6
MOST_LEVELS_DRAWN = 8
MOST_NAMED = 3
LEAST_NAMED = 0.1  # of the largest effect
STEADY = 0.8  # a curve rises or falls if this share of its movement is in one direction


class EffectsOptions(Options):
    effects: bool = False
    """Measure which way each column pushes the prediction: its partial dependence."""


class Effect(Part):
    """The mean prediction with one column set to `at`. From `low` to `high` are the folds' own curves."""

    feature: Label
    kind: Kind
    at: Label
    label: Label
    """The class whose probability it is. None in a regression."""
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Setting(Analysis):
    """Sets each column of the test rows to each value of its grid."""

    name = "effects"
    grids: dict[int, Grid]  # by the column's position

    def measure(self, plan: Plan, job: Job, tested: ModelOnRows) -> Arrays:
        data = plan.data
        features = plan.features_of(job.candidates)
        used = features or range(len(data.feature_names))
        own = data.only(features)
        rows = _sample(plan, plan.folding.at(job.fold, None).held)
        unchanged = _mean_responses(tested.model, own.features(rows), Truth.of(data, rows), 1)
        tables = []
        for position, grid in self.grids.items():
            if position in used:
                values = _curve(tested.model, own, rows, used.index(position), grid.column)
            else:
                values = unchanged.repeat(len(grid.at), axis=0)
            at = [json.dumps(each) for each in grid.at]
            table = {"feature": position, "kind": grid.kind, "at": at, "share": grid.shares}
            tables.append((pd.DataFrame(table), values))
        points = pd.concat(table for table, _ in tables)
        columns = {name: np.array(own.tolist()) for name, own in points.items()}
        return columns | {"values": np.concatenate([values for _, values in tables])}


class EffectsFeature(Feature[list[Effect]]):
    """The result lists first the features that move the prediction most."""

    name = "effects"
    result_type = list[Effect]
    options = EffectsOptions

    def check(self, plan: Plan, settings: Values) -> None:
        check_columns(self.name, plan.data, MOST_COLUMNS)
        if plan.data.y.ndim > 1:
            raise MlselError("effects: It is for one target. Run a study for each, or remove effects.")
        if not settings["log_rows"] and any(len(split.held) < FEWEST_ROWS for split in plan.folding.outer):
            raise MlselError(
                f"effects: The curves of a fold of fewer than {FEWEST_ROWS} test rows would give those rows "
                "away, and log_rows is off. Use fewer folds, or remove effects."
            )

    def step(self, plan: Plan, settings: Values) -> Setting:
        grids = {}
        for position in range(len(plan.data.feature_names)):
            grid = grid_of(plan.data, position, 0 if settings["log_rows"] else FEWEST_ROWS)
            if grid and len(grid.at) > 1:
                grids[position] = grid
        if not grids:
            raise MlselError(
                "effects: No feature has numbers, dates or recurring categories to vary. Remove effects."
            )
        return Setting(grids)

    def summarize(self, record: RawRecord, rows: HeldRows) -> list[Effect]:
        data = record.setup.data
        columns = [_effects_of(own, data) for _, own in record.frame(self.name).groupby("feature")]
        columns.sort(key=lambda column: -column[0])
        return [effect for _, effects in columns for effect in effects]

    def describe(self, result: list[Effect], summary: Summary) -> Section:
        columns = _leading_first(result, summary)
        moving = [own for own in map(_most_moved, columns) if _reach(own) > 0]
        drawn = moving[:MOST_DRAWN]
        ends = [end for own in drawn for each in own for end in (each.low, each.high)]
        has_folds = len(summary.assessment.winners) > 1
        note = (
            "The mean prediction of the test rows, with one column set to each value and the others left as "
            "they are. With correlated columns that makes rows which never occur, and the columns may share "
            "one effect. It shows what the model does, and not what causes the target."
        )
        if len(drawn) < len(moving):
            note += f" The report draws the leading {len(drawn)} of {len(moving):,} columns."
        return Section(
            "Effects",
            answer=[("Effects", _directions(moving[:MOST_NAMED], summary))],
            note=note,
            charts=[_chart(own, summary, (min(ends), max(ends)), has_folds) for own in drawn],
            paper_tables=[_table(own, summary) for own in columns],
            methods=[
                "Each column's effect is the partial dependence of the outer splits' models on their test "
                "rows. No choice used it."
            ],
        )

    def frame(self, result: list[Effect]) -> pd.DataFrame:
        frame = pd.DataFrame(list(map(dict, result)), columns=list(Effect.model_fields), dtype=object)
        unused = ["kind"] if frame["label"].nunique() > 1 else ["kind", "label"]
        return frame.drop(columns=unused).infer_objects()

    def attribute(self, result: list[Effect]) -> pd.DataFrame:
        return self.frame(result)


def _sample(plan: Plan, held: Rows) -> Rows:
    """Return the test rows that have weight, or enough of them."""
    if plan.data.weights is not None:
        held = held[plan.data.weights[held] > 0]
    size = max(ENOUGH_ROWS // len(plan.folding.outer), LEAST_SAMPLE)
    if len(held) <= size:
        return held
    return np.sort(np.random.default_rng([plan.seed, int(held[0])]).choice(held, size, replace=False))


def _curve(model: Any, data: Dataset, rows: Rows, place: int, column: Features) -> Floats:
    """Return the mean responses with each of the column's values. One that the model refuses gives NaN."""
    raise_if_stopped()
    size = len(column)
    stacked = np.tile(rows, size)
    X = with_column(data.features(stacked), place, take(column, np.arange(size).repeat(len(rows))))
    truth = Truth.of(data, stacked)
    try:
        return _mean_responses(model, X, truth, size)
    except Exception:  # such as a category that its training rows lacked
        if size == 1:
            return np.full((1, 1 if data.classes is None else len(data.classes)), np.nan)
    singles = [take(column, np.array([k])) for k in range(size)]
    return np.concatenate([_curve(model, data, rows, place, single) for single in singles])


def _mean_responses(model: Any, X: Features, truth: Truth, copies: int) -> Floats:
    """Return, for each stacked copy of some rows, the mean prediction or each class's mean probability."""
    responses = ModelResponses(model, lambda: X, truth)
    if truth.classes is None:
        values = responses["prediction"]
    elif responses.has("proba"):
        values = responses["proba"]
    else:  # scores would have another scale in each fold
        values = as_votes(responses["prediction"], truth.classes)
    size = len(truth.y) // copies
    by_copy = values.astype(float).reshape(copies, size, -1)
    return np.asarray(np.average(by_copy, axis=1, weights=truth.row_weights[:size]))


def _effects_of(table: pd.DataFrame, data: DataNote) -> tuple[float, list[Effect]]:
    """Return the variance of one column's effects over the rows, and those effects."""
    folds = table["fold"].nunique()
    points = table.head(len(table) // folds)
    curves = np.array(table["values"].tolist(), dtype=float).reshape(folds, len(points), -1)
    is_known = np.isfinite(curves).all(axis=(0, 2))
    if not is_known.any():
        return 0, []
    points, curves = points[is_known], curves[:, is_known]
    mean = curves.mean(axis=0)
    # A fold's height comes from its rows, and only its shape from the column.
    aligned = curves - curves.mean(axis=1, keepdims=True) + mean.mean(axis=0)
    low = np.minimum(aligned.min(axis=0), mean)
    high = np.maximum(aligned.max(axis=0), mean)
    if curves.min() >= 0:
        low = low.clip(min=0)
    if data.classes is not None:
        high = high.clip(max=1)

    position = int(points["feature"].iloc[0])
    feature = data.columns[position]["name"] if data.columns else position
    effects = [
        Effect(
            feature=feature,
            kind=kind,
            at=json.loads(at),
            label=label,
            value=mean[point, output],
            low=low[point, output],
            high=high[point, output],
        )
        for output, label in _outputs(data)
        for point, (kind, at) in enumerate(zip(points["kind"], points["at"], strict=True))
    ]
    shares = points["share"].to_numpy()
    return float(shares @ ((mean - shares @ mean / (shares.sum() or 1)) ** 2).sum(axis=1)), effects


def _outputs(data: DataNote) -> list[tuple[int, Label]]:
    """Return the place and the class of each response that is reported: of two classes, the positive one."""
    outputs = list(enumerate(data.classes or [None]))
    return [each for each in outputs if len(outputs) != 2 or each[1] == data.positive]


def _leading_first(result: list[Effect], summary: Summary) -> list[list[Effect]]:
    """Return each column's effects, in the order of importance if the study measured that."""
    columns = [list(own) for _, own in groupby(result, lambda each: each.feature)]
    important = ImportanceFeature().result(summary.conclusions) or []
    ranks = {each.feature: rank for rank, each in enumerate(important)}
    return sorted(columns, key=lambda own: ranks.get(own[0].feature, 0))


def _most_moved(effects: list[Effect]) -> list[Effect]:
    """Return a column's curve for the class that it moves most."""
    curves = [list(own) for _, own in groupby(effects, lambda each: each.label)]
    return max(curves, key=_reach)


def _reach(effects: list[Effect]) -> float:
    return float(np.ptp([each.value for each in effects]))


def _has_probabilities(summary: Summary) -> bool:
    """The calibration is measured whenever every fold's model gives them."""
    return CalibrationFeature().result(summary.conclusions) is not None


def _response(label: Label, summary: Summary) -> str:
    data = summary.setup.data
    if data.classes is None:
        return f"predicted {data.roles['y']}"
    return f'probability of "{label}"' if _has_probabilities(summary) else f'share of rows called "{label}"'


def _direction(effects: list[Effect]) -> str:
    changes = np.diff([each.value for each in effects])
    if effects[0].kind == "category" or abs(changes.sum()) < (2 * STEADY - 1) * abs(changes).sum():
        return "varies with"
    return "rises with" if changes.sum() > 0 else "falls with"


def _directions(curves: list[list[Effect]], summary: Summary) -> str:
    """Say which way the prediction goes with each of these columns."""
    if not curves:
        return "no column moves the prediction"
    data = summary.setup.data
    has_one_response = len(_outputs(data)) == 1
    names: dict[str, list[str]] = {}
    least = LEAST_NAMED * max(map(_reach, curves))
    for own in (own for own in curves if _reach(own) >= least):
        direction = _direction(own) if has_one_response else "varies with"
        names.setdefault(direction, []).append(shorten(_name(own[0].feature), 40))
    subject = _response(curves[0][0].label, summary) if has_one_response and data.classes else "prediction"
    clauses = [f"{direction} {listed(own)}" for direction, own in names.items()]
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"the {subject} {', '.join(clauses)}"


def _name(feature: Label) -> str:
    return feature if isinstance(feature, str) else f"column {feature}"


def _chart(
    effects: list[Effect], summary: Summary, limits: tuple[float, float], has_folds: bool
) -> Curve | Levels:
    first = effects[0]
    title = _name(first.feature)
    response = _response(first.label, summary)
    band = "range of the folds" if has_folds else ""
    if first.kind == "category":
        scores = [Score(each.at, each.value, each.low, each.high) for each in effects]
        scores.sort(key=lambda score: -(score.value or 0))
        note = ""
        if len(scores) > MOST_LEVELS_DRAWN:
            half = MOST_LEVELS_DRAWN // 2
            note = f"The {half} highest and the {half} lowest of {len(scores)}."
            scores = scores[:half] + scores[-half:]
        return Levels(title, scores, response, limits, "mean", band, note)
    at = [each.at for each in effects]
    return Curve(
        title,
        np.array(at, dtype="datetime64[s]" if first.kind == "date" else float).tolist(),
        [each.value for each in effects],
        title,
        response,
        "mean",
        band=Band([each.low for each in effects], [each.high for each in effects], band) if band else None,
        y_limits=limits,
    )


def _table(effects: list[Effect], summary: Summary) -> ScoreTable:
    """The folds' range is no 95% interval, so it is left out."""
    has_one_response = len(_outputs(summary.setup.data)) == 1
    scores = [
        Score(each.at, each.value, flag="" if has_one_response else str(each.label)) for each in effects
    ]
    if has_one_response:
        heading = f"Mean {_response(effects[0].label, summary)}"
    else:
        heading = "Mean probability (class)" if _has_probabilities(summary) else "Share of rows (class)"
    return ScoreTable("Set to", heading, scores, column=str(effects[0].feature))
