"""The presets before their third edition. They must not change, as journals are resumed with them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn import ensemble, linear_model
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.models.boosting import BoostingClassifier, BoostingRegressor

FIRST_PORTFOLIO = 3  # the first `preset_version` that is not here
Entry = dict[str, Any]  # the arguments of a Candidate or, with "wider", of a Portfolio
# From so many rows on: the most rounds of boosting, and its learning rate.
SCHEDULES = {0: (150, 0.2), 300: (200, 0.15), 1500: (300, 0.12), 10_000: (400, 0.12)}
MOST_ROWS_FOR_QUANTILE_REGRESSION = 3000  # its linear programme is slow


def earlier_preset(
    preset: str, data: Dataset, trials: int | None, objective: tuple[str, float] | None = None
) -> dict[str, Entry]:
    """Return the candidates of the preset "quick" or "thorough". With an `objective`, they fit that loss."""
    candidates = _quick(data) if preset == "quick" else _thorough(data, trials)
    if objective is None or not _can_boost(data):
        return candidates
    loss, argument = objective
    if loss == "quantile":
        return candidates | _for_quantile(data, argument)
    if argument >= 1:
        return candidates | _for_tweedie(data, argument)
    return candidates


def _entry(model: BaseEstimator, space: dict[str, Any], **more: Any) -> Entry:
    return {"model": model, "space": space, "preprocess": "auto", **more}


def _for_tweedie(data: Dataset, power: float) -> dict[str, Entry]:
    """The deviance has no value at a prediction of 0 or less, which none of these makes."""
    linear = linear_model.TweedieRegressor(power=power, link="log", max_iter=1000)
    forest = ensemble.RandomForestRegressor(30, criterion="poisson", max_features=0.5)
    return {
        "linear": _penalised(linear),
        "forest": _entry(forest, {"min_samples_leaf": [10, 40]}, complexity=["-min_samples_leaf"]),
        "boosting": _boosting_with(data, loss="gamma" if power >= 2 else "poisson"),
    }


def _for_quantile(data: Dataset, quantile: float) -> dict[str, Entry]:
    candidates: dict[str, Entry] = {"boosting": _boosting_with(data, loss="quantile", quantile=quantile)}
    if len(data) <= MOST_ROWS_FOR_QUANTILE_REGRESSION:
        candidates["linear"] = _penalised(
            linear_model.QuantileRegressor(quantile=quantile), (0.0, 0.003, 0.03)
        )
    return candidates


def _penalised(
    model: BaseEstimator, strengths: Sequence[float] = (0.01, 0.1, 1.0, 0.001, 10.0, 0.0001)
) -> Entry:
    """These models weigh their penalty against the mean loss, so the unit of the weights does not matter."""
    wider = {"alpha": FloatDistribution(1e-6, 100, log=True)}
    return _entry(model, {"alpha": list(strengths)}, complexity=["-alpha"], wider=wider)


def _boosting_with(data: Dataset, **loss: object) -> Entry:
    usual = _quick_boosting(data)
    model = ensemble.HistGradientBoostingRegressor(early_stopping=False, **loss)
    return usual | {"model": model, "space": usual["space"] | {"min_samples_leaf": [20]}}


def _can_boost(data: Dataset) -> bool:
    """Histogram boosting takes neither a sparse matrix nor several targets."""
    return data.frame is not None and data.y.ndim == 1


def _quick(data: Dataset) -> dict[str, Entry]:
    """Short lists of θ that depend on the table's shape alone, so that all searches can share their fits."""
    candidates: dict[str, Entry] = {"linear": _quick_linear(data), "forest": _quick_forest(data)}
    if _can_boost(data):
        candidates["boosting"] = _quick_boosting(data)
    return candidates


def _quick_linear(data: Dataset) -> Entry:
    # These models weigh their penalty against the sum of the weights, whose unit is the user's.
    unit = 1.0 if data.weights is None else 10.0 ** round(math.log10(data.weights.mean()))
    if data.task == "regression":
        model = linear_model.Ridge()
        order = "-alpha"
        strengths = [1.0, 10.0, 100.0, 0.1, 30.0, 3.0, 300.0, 1000.0, 0.001]
    else:
        model = linear_model.LogisticRegression(max_iter=1000)
        order = "C"
        unit = 1 / unit
        strengths = [0.1, 1.0, 0.01, 10.0, 0.03, 0.3, 3.0, 0.001, 100.0]
    name = order.removeprefix("-")
    wider = {name: FloatDistribution(1e-4 * unit, 1e4 * unit, log=True)}
    strengths = [float(f"{each * unit:.1g}") for each in strengths]
    return _entry(model, {name: strengths}, complexity=[order], wider=wider)


def _quick_forest(data: Dataset) -> Entry:
    """A forest seldom beats boosting, so it gets few trees unless it has to stand in for that."""
    trees = 30 if _can_boost(data) else 100
    if data.task == "regression":
        model = ensemble.ExtraTreesRegressor(trees)
        share = 0.5
        leaves = [2, 8]
    else:
        model = ensemble.RandomForestClassifier(trees)
        share = 0.3
        leaves = [3, 12]
    return _entry(
        model,
        {"min_samples_leaf": leaves, "max_features": [share]},
        complexity=["-min_samples_leaf", "max_features"],
        wider={
            "min_samples_leaf": IntDistribution(1, 40, log=True),
            "max_features": FloatDistribution(0.1, 1),
        },
    )


def _quick_boosting(data: Dataset) -> Entry:
    """All listed θ differ only in their rounds, so one fit for each split scores them all."""
    most, rate = SCHEDULES[max(rows for rows in SCHEDULES if rows <= len(data))]
    leaves = min(max(round(math.sqrt(len(data) / 30)), 8), 48)
    rounds = [round(most * share / 5) * 5 for share in (1 / 3, 1 / 6, 1 / 12, 1 / 4, 1 / 2, 1 / 30, 3 / 4, 1)]
    return _entry(
        BoostingRegressor() if data.task == "regression" else BoostingClassifier(),
        {"max_iter": rounds, "learning_rate": [rate], "max_leaf_nodes": [leaves], "min_samples_leaf": [3]},
        complexity=["max_iter", "max_leaf_nodes"],
        wider={
            "max_iter": IntDistribution(5, 2 * most, log=True),
            "learning_rate": FloatDistribution(0.04, 0.3, log=True),
            "max_leaf_nodes": IntDistribution(3, 3 * leaves, log=True),
            "min_samples_leaf": IntDistribution(2, 40, log=True),
        },
    )


def _thorough(data: Dataset, trials: int | None) -> dict[str, Entry]:
    strengths = [float(f"{value:.1g}") for value in np.logspace(-3, 3, 13)]
    if data.task == "regression":
        linear = linear_model.Ridge()
        space = {"alpha": strengths}
        order = "-alpha"
        forest = ensemble.RandomForestRegressor
        booster = ensemble.HistGradientBoostingRegressor
    else:
        linear = linear_model.LogisticRegression(max_iter=1000)
        space = {"C": strengths}
        order = "C"
        forest = ensemble.RandomForestClassifier
        booster = ensemble.HistGradientBoostingClassifier
    candidates = {
        "linear": _entry(linear, space, complexity=[order]),
        "forest": _entry(
            forest(),
            {"min_samples_leaf": [1, 5, 20], "max_features": [0.3, 0.6]},
            complexity=["-min_samples_leaf", "max_features"],
        ),
    }
    if _can_boost(data):
        candidates["boosting"] = _entry(
            booster(early_stopping=False),  # its own stopping rows would ignore groups and time
            {
                "learning_rate": FloatDistribution(0.02, 0.3, log=True),
                "max_leaf_nodes": IntDistribution(2, 48, log=True),
                "min_samples_leaf": IntDistribution(2, 50, log=True),
            },
            complexity=["max_leaf_nodes", "learning_rate"],
            trials=trials or 12,
        )
    return candidates
