"""The metric `cost`: the mean cost of a row, given what each mistake costs."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import Array, Floats, Responses, Truth

COST = "cost"
# For each short key, whether the true class is the positive one, and whether the predicted one is.
OUTCOMES = {"tp": (True, True), "fp": (False, True), "fn": (True, False), "tn": (False, False)}
FORMS = 'Give {"fp": 1, "fn": 5}, or {true class: {predicted class: cost}}.'
Costs = dict[str, dict[str, float]]  # by the names of the true class and of the predicted one


def read_costs(given: object, classes: Array | None, positive: object) -> Costs:
    """Return the cost of every pair of classes. A right answer costs 0 unless it is given."""
    if classes is None:
        raise MlselError("They are for classification with one target. Remove them.")
    if not (isinstance(given, Mapping) and given):
        raise MlselError(FORMS)
    names = [class_name(label) for label in classes.tolist()]
    if all(isinstance(row, Mapping) for row in given.values()):
        cells = {
            (_named(true, names), _named(predicted, names)): cost
            for true, row in given.items()
            for predicted, cost in row.items()
        }
    else:
        cells = _of_outcomes(given, names, positive)
    costs = {true: {predicted: _cost(cells, true, predicted) for predicted in names} for true in names}
    if all(len(set(row.values())) == 1 for row in costs.values()):
        raise MlselError(
            "Every answer costs the same, so they cannot tell models apart. Make a mistake cost more."
        )
    return costs


def cost_source(costs: Costs) -> str:
    """Return the text from which `make_metric` makes this cost again."""
    return f"{COST} {json.dumps(costs, sort_keys=True, ensure_ascii=False)}"


def cost_metric(source: str) -> Metric:
    """Return the metric for a text that `cost_source` gave."""
    costs: Costs = json.loads(source.removeprefix(COST))
    worst = max(cost for row in costs.values() for cost in row.values())
    return Metric(
        COST,
        False,
        "loss",
        "classification",
        by_row=_RowCosts(costs),
        worst=worst,
        bounds=(0, worst),
        identity=source,
    )


def cost_matrix(costs: Costs, classes: Array) -> list[list[float]]:
    """Return the costs by the positions of the true and the predicted class. An unknown one is NaN."""
    names = [class_name(label) for label in classes.tolist()]
    return [[costs.get(true, {}).get(predicted, math.nan) for predicted in names] for true in names]


def class_name(label: object) -> str:
    """Return one text for a class, whether a file gave it as 1 or as 1.0."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


@dataclass(frozen=True)
class _RowCosts:
    costs: Costs

    def __call__(self, truth: Truth, responses: Responses) -> Floats:
        assert truth.classes is not None
        matrix = np.array(cost_matrix(self.costs, truth.classes))  # new rows may have an unknown class
        costs: Floats = matrix[truth.column_of(truth.y), truth.column_of(responses["prediction"])]
        return costs


def _of_outcomes(
    given: Mapping[object, object], names: list[str], positive: object
) -> dict[tuple[str, str], object]:
    unknown = [key for key in given if key not in OUTCOMES]
    if unknown:
        raise MlselError(f'There is no outcome "{unknown[0]}". {FORMS}')
    if len(names) != 2:
        raise MlselError("fp and fn are for two classes. Give {true class: {predicted class: cost}}.")
    missing = [key for key in ("fp", "fn") if key not in given]
    if missing:
        raise MlselError(f'The key "{missing[0]}" is missing. Add it.')
    name_of = {name == class_name(positive): name for name in names}
    return {(name_of[a], name_of[b]): given[key] for key, (a, b) in OUTCOMES.items() if key in given}


def _named(label: object, names: list[str]) -> str:
    name = class_name(label.item() if isinstance(label, np.generic) else label)
    alike = [each for each in names if each.casefold() == name.casefold()]  # YAML reads true as True
    if name not in names and len(alike) != 1:
        raise MlselError(f'The target has no class "{name}". {suggest(name, names)}')
    return name if name in names else alike[0]


def _cost(cells: Mapping[tuple[str, str], object], true: str, predicted: str) -> float:
    if (true, predicted) not in cells and true != predicted:
        raise MlselError(
            f'What does it cost to predict "{predicted}" for a true "{true}"? Add that, even if it is 0.'
        )
    cost = cells.get((true, predicted), 0)
    if isinstance(cost, bool) or not isinstance(cost, Real) or not math.isfinite(cost):
        raise MlselError(f"{cost!r} is no cost. Give a number.")
    if float(cost) < 0:
        raise MlselError(
            f'{cost} is below 0. For a gain, add one amount to all costs of the true class "{true}": that '
            "changes no decision."
        )
    return float(cost)
