"""The presets: a portfolio of models that err in different ways, and the protocol that is enough for a table.

Each model has a short list of θ that depends on the table's shape alone, so all searches share their fits.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn import ensemble, linear_model, neural_network
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from mlsel_plugin.config.candidates import Candidate, Portfolio
from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.data.splitting.protocols import Holdout, NestedCV, Protocol
from mlsel_plugin.models.kernels import KernelFeatures

QUICK = ("linear", "forest", "boosting")
Objective = tuple[str, float]  # ("tweedie", power) or ("quantile", q)

# The cheapest first, each with the independent rows that it needs, and with those of the rarest class.
CHEAPER_PROTOCOLS = (
    (Holdout(validation=0.1, test=0.1), 300_000, 5000),
    (NestedCV(outer=3), 20_000, 100),
    (NestedCV(outer=4), 2000, 50),
)
ROUNDS = {0: 200, 300: 320, 2000: 380, 5000: 420, 20_000: 480}  # of boosting, from so many rows on
MOST_ROWS_OF_A_TREE, MOST_VALUES_OF_A_TREE = 40_000, 100_000
MOST_ROWS_FOR_QUANTILE_REGRESSION = 3000  # its linear programme is slow
MOST_KERNEL_VALUES, FEWEST_CENTERS, MOST_CENTERS = 20_000_000, 100, 600


def cheapest_protocol(data: Dataset) -> Protocol:
    """Return the protocol with the fewest fits whose test rows still give a narrow interval."""
    if data.time is not None:  # its interval rests on the periods, however many rows they have
        return NestedCV()
    units = np.arange(len(data)) if data.clusters is None else data.clusters
    weights = np.ones(len(data)) if data.weights is None else data.weights
    classes = [] if data.codes is None else [data.codes == code for code in np.unique(data.codes)]
    size = _effective_size(units, weights)
    for protocol, fewest, fewest_of_a_class in CHEAPER_PROTOCOLS:
        if size >= fewest and all(
            _effective_size(units[own], weights[own]) >= fewest_of_a_class for own in classes
        ):
            return protocol
    return NestedCV()


def _effective_size(units: np.ndarray, weights: np.ndarray) -> float:
    """Kish's formula: the number of units of equal weight that would tell as much."""
    totals = np.bincount(units, weights)
    return float(totals.sum() ** 2 / (totals**2).sum()) if totals.any() else 0


def portfolio(data: Dataset, objective: Objective | None = None) -> dict[str, Candidate]:
    """Return the candidates in the order of their expected gain. With an `objective`, they fit that loss."""
    # Boosting and the further models take neither a sparse matrix nor several targets.
    if data.frame is None or data.y.ndim > 1:
        return {"linear": _linear(data), "forest": _lone_forest(data)}
    loss = _loss_of(objective)
    candidates: dict[str, Candidate] = {
        "linear": _linear(data),
        "forest": _forest(data),
        "boosting": _boosting(data, loss),
    }
    if objective and loss:
        return candidates | _fitted_for(data, objective) | {"trend_boosting": _trend_boosting(data, loss)}
    if len(data) * FEWEST_CENTERS <= MOST_KERNEL_VALUES:
        candidates["kernel"] = _kernel(data)
    return candidates | {"trend_boosting": _trend_boosting(data, loss), "network": _network(data)}


def _loss_of(objective: Objective | None) -> dict[str, Any]:
    """Return a booster's parameters for the objective, or none for its usual loss."""
    kind, argument = objective or ("tweedie", 0)
    if kind == "quantile":
        return {"loss": "quantile", "quantile": argument}
    if argument < 1:
        return {}
    return {"loss": "gamma" if argument >= 2 else "poisson"}


def _fitted_for(data: Dataset, objective: Objective) -> dict[str, Candidate]:
    kind, argument = objective
    if kind == "tweedie":  # its deviance has no value at a prediction of 0 or less, which these never make
        forest = ensemble.RandomForestRegressor(30, criterion="poisson", max_samples=_share_of_rows(data))
        return {
            "linear": _penalised(linear_model.TweedieRegressor(power=argument, link="log", max_iter=1000)),
            "forest": _with_leaves(forest, [max(10, _least_leaf(data))], share=0.5),
        }
    if len(data) > MOST_ROWS_FOR_QUANTILE_REGRESSION:
        return {}
    linear = _penalised(linear_model.QuantileRegressor(quantile=argument), (0.0, 0.003, 0.03))
    return {"linear": replace(linear, preprocess="targets")}


def _penalised(model: BaseEstimator, strengths: Sequence[float] = (0.01, 0.1, 1.0, 0.001)) -> Portfolio:
    return Portfolio(
        model,
        {"alpha": list(strengths)},
        complexity=["-alpha"],
        preprocess="splines",
        wider={"alpha": FloatDistribution(1e-6, 1e6, log=True)},
        pays_to_tune=False,
    )


def _linear(data: Dataset) -> Portfolio:
    if data.task == "regression":
        return _penalised(linear_model.Ridge(), (10.0, 1.0, 100.0, 0.01, 1000.0))
    return Portfolio(
        linear_model.LogisticRegression(max_iter=1000, tol=3e-4),
        {"C": [0.1, 1.0, 0.01, 30.0]},
        complexity=["C"],
        preprocess="splines",
        wider={"C": FloatDistribution(1e-4, 1e4, log=True)},
        pays_to_tune=False,
    )


def _forest(data: Dataset) -> Portfolio:
    """Small leaves make it a poor model alone, but a good partner for the others."""
    share = _share_of_rows(data)
    sampling = {"bootstrap": True, "max_samples": share} if share else {}
    if data.task == "regression":
        return _with_leaves(ensemble.ExtraTreesRegressor(30, **sampling), [_least_leaf(data)], share=0.8)
    trees = 40 if data.is_binary else 80
    return _with_leaves(ensemble.ExtraTreesClassifier(trees, **sampling), [_least_leaf(data)], share=0.4)


def _lone_forest(data: Dataset) -> Portfolio:
    """It stands in for boosting."""
    least = _least_leaf(data)
    if data.task == "regression":
        return _with_leaves(ensemble.ExtraTreesRegressor(), [least + 1, least + 7], share=0.5)
    return _with_leaves(ensemble.RandomForestClassifier(), [least + 2, least + 11], share=0.3)


def _with_leaves(forest: BaseEstimator, leaves: list[int], share: float) -> Portfolio:
    return Portfolio(
        forest,
        {"min_samples_leaf": leaves, "max_features": [share]},
        complexity=["-min_samples_leaf", "max_features"],
        preprocess="trend",
        wider={
            "min_samples_leaf": IntDistribution(1, 40 + max(leaves), log=True),
            "max_features": FloatDistribution(0.1, 1),
        },
        pays_to_tune=False,
    )


def _share_of_rows(data: Dataset) -> float | None:
    """Return the share of the rows that each tree gets, or None for all."""
    return float(f"{MOST_ROWS_OF_A_TREE / len(data):.2g}") if len(data) > MOST_ROWS_OF_A_TREE else None


def _least_leaf(data: Dataset) -> int:
    """Bound a tree's memory. Each node holds about eight numbers, and one for each class."""
    values = min(len(data), MOST_ROWS_OF_A_TREE) * (8 + (1 if data.classes is None else len(data.classes)))
    return math.ceil(values / MOST_VALUES_OF_A_TREE)


def _boosting(data: Dataset, loss: dict[str, Any]) -> Portfolio:
    """All listed θ differ only in their rounds, so one fit for each split scores them all."""
    most = ROUNDS[max(rows for rows in ROUNDS if rows <= len(data))]
    kind = ensemble.HistGradientBoostingRegressor
    fixed = {"min_samples_leaf": [20 if loss else 3], "max_features": [0.5], "l2_regularization": [1.0]}
    if data.classes is not None:
        kind = ensemble.HistGradientBoostingClassifier
        # Near certainty there is little curvature, and a larger penalty would stall the trees.
        fixed = {"min_samples_leaf": [8], "max_features": [0.35], "l2_regularization": [0.1]}
        # A label tells less than a number, and of several classes each takes a tree in every round.
        most = max(round(most * 0.55 * min(1, (5 / len(data.classes)) ** 0.6)), 40)
    leaves = min(max(round(math.sqrt(len(data) / 30)), 10), 40)
    rounds = [round(most * share) for share in (1 / 2, 1 / 4, 1, 1 / 8, 3 / 4, 3 / 8, 1 / 16)]
    return Portfolio(
        kind(early_stopping=False, **loss),  # its own stopping rows would ignore groups and time
        {"max_iter": rounds, "learning_rate": [0.09], "max_leaf_nodes": [leaves], **fixed},
        complexity=["max_iter", "max_leaf_nodes"],
        preprocess="targets",
        wider={
            "max_iter": IntDistribution(min(rounds), 3 * most, log=True),
            "learning_rate": FloatDistribution(0.03, 0.25, log=True),
            "max_leaf_nodes": IntDistribution(4, 3 * leaves, log=True),
            "min_samples_leaf": IntDistribution(2, 40, log=True),
            "max_features": FloatDistribution(0.2, 1),
            "l2_regularization": FloatDistribution(0.01, 20, log=True),
        },
    )


def _trend_boosting(data: Dataset, loss: dict[str, Any]) -> Portfolio:
    """A slower booster with coarse bins, which also sees a linear model's prediction."""
    usual = _boosting(data, loss)
    assert isinstance(usual.space, dict) and isinstance(usual.model, BaseEstimator)
    slower = {
        "max_iter": [rounds * 3 // 2 for rounds in usual.space["max_iter"]],
        "learning_rate": [round(usual.space["learning_rate"][0] * 0.6, 3)],
        "max_features": [0.3],
    }
    model = usual.model.set_params(max_bins=63)
    return replace(usual, model=model, space=usual.space | slower, preprocess="trend")


def _kernel(data: Dataset) -> Portfolio:
    centers = min(MOST_KERNEL_VALUES // len(data), MOST_CENTERS)
    features = KernelFeatures(centers, has_classes=data.task != "regression")
    if data.task == "regression":
        last = linear_model.Ridge()
        order, strengths = "-linear__alpha", [0.03, 0.3, 0.003, 3.0]
    else:
        last = linear_model.LogisticRegression(max_iter=1000, tol=3e-4)
        order, strengths = "linear__C", [10.0, 100.0, 1.0]
    name = order.removeprefix("-")
    return Portfolio(
        Pipeline([("kernel", features), ("linear", last)]),
        {name: strengths, "kernel__gamma": [1.0]},
        complexity=[order, "kernel__gamma"],
        preprocess="targets",
        wider={
            name: FloatDistribution(1e-3, 1e3, log=True),
            "kernel__gamma": FloatDistribution(0.2, 5, log=True),
        },
    )


def _network(data: Dataset) -> Portfolio:
    epochs = min(max(300_000 // len(data), 5), 80)
    # No epoch gains as much as this `tol`, so training ends after a fixed number, and does not warn.
    fixed = {"hidden_layer_sizes": (64, 64), "tol": 1e9, "n_iter_no_change": epochs}
    if data.task == "regression":
        network = neural_network.MLPRegressor(**fixed)
        model, prefix = TransformedTargetRegressor(network, transformer=StandardScaler()), "regressor__"
    else:
        model, prefix = neural_network.MLPClassifier(**fixed), ""
    alpha, rate = f"{prefix}alpha", f"{prefix}learning_rate_init"
    return Portfolio(
        model,
        {alpha: [0.2], rate: [0.004]},
        complexity=[f"-{alpha}"],
        preprocess="targets",
        wider={alpha: FloatDistribution(1e-3, 10, log=True), rate: FloatDistribution(1e-3, 1e-2, log=True)},
    )
