"""The built-in families that need a library of their own: LightGBM, XGBoost and CatBoost."""

import importlib
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from mlsel_plugin.errors import MlselError, one_line

MOST_ROUNDS = 2000  # early stopping ends a fit long before
LEAST_POWER, MOST_POWER = 1.01, 1.99  # the libraries' Tweedie loss lies between Poisson's and the gamma's


@dataclass(frozen=True)
class Booster:
    """A library's estimators, with the parameters that are fixed and those that are searched."""

    prefix: str  # of the names of its classes
    rounds: str  # the parameter that counts them
    fixed: dict[str, Any]
    space: dict[str, BaseDistribution]
    complexity: tuple[str, ...]
    aliases: dict[str, str]  # the library's other names for those parameters, apart by spaces


BOOSTERS = {
    "lightgbm": Booster(
        "LGBM",
        "n_estimators",
        # LightGBM would time two ways of building histograms, and take the faster.
        fixed={"subsample_freq": 1, "deterministic": True, "force_col_wise": True, "min_data_per_group": 20},
        space={
            "learning_rate": FloatDistribution(0.02, 0.2, log=True),
            "num_leaves": IntDistribution(4, 128, log=True),
            "min_child_samples": IntDistribution(2, 60, log=True),
            "colsample_bytree": FloatDistribution(0.3, 1),
            "subsample": FloatDistribution(0.6, 1),
            "reg_lambda": FloatDistribution(0.01, 30, log=True),
        },
        complexity=("num_leaves", "-min_child_samples", "-reg_lambda"),
        aliases={
            "n_estimators": "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds "
            "nrounds num_boost_round max_iter",
            "learning_rate": "shrinkage_rate eta",
            "num_leaves": "num_leaf max_leaves max_leaf max_leaf_nodes",
            "min_child_samples": "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
            "colsample_bytree": "feature_fraction sub_feature",
            "subsample": "bagging_fraction sub_row bagging",
            "subsample_freq": "bagging_freq",
            "reg_lambda": "lambda_l2 lambda l2_regularization",
            "objective": "objective_type app application loss",
        },
    ),
    "xgboost": Booster(
        "XGB",
        "n_estimators",
        fixed={"enable_categorical": True, "tree_method": "hist"},
        space={
            "learning_rate": FloatDistribution(0.02, 0.2, log=True),
            "max_depth": IntDistribution(2, 9),
            "min_child_weight": FloatDistribution(0.2, 20, log=True),
            "colsample_bytree": FloatDistribution(0.3, 1),
            "subsample": FloatDistribution(0.6, 1),
            "reg_lambda": FloatDistribution(0.01, 30, log=True),
        },
        complexity=("max_depth", "-min_child_weight", "-reg_lambda"),
        aliases={"learning_rate": "eta", "reg_lambda": "lambda"},
    ),
    "catboost": Booster(
        "CatBoost",
        "iterations",
        fixed={},
        space={
            "learning_rate": FloatDistribution(0.04, 0.25, log=True),
            "depth": IntDistribution(3, 8),
            "l2_leaf_reg": FloatDistribution(0.5, 30, log=True),
            "random_strength": FloatDistribution(0.1, 10, log=True),
        },
        complexity=("depth", "-l2_leaf_reg"),
        aliases={
            "iterations": "n_estimators num_boost_round num_trees",
            "learning_rate": "eta",
            "depth": "max_depth",
            "l2_leaf_reg": "reg_lambda",
        },
    ),
}


def booster_class(name: str, task: str) -> Any:
    """Return the library's estimator class for the task."""
    try:
        library = importlib.import_module(name)
    except Exception as error:  # without the system's OpenMP, each raises an error of its own
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == name
        cause = "is not installed" if is_absent else f"cannot be imported ({one_line(error)})"
        raise MlselError(f'model: The library "{name}" {cause}. Run: pip install {name}') from None
    return getattr(library, BOOSTERS[name].prefix + ("Regressor" if task == "regression" else "Classifier"))


def without_aliases(name: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters under the family's own names, or a searched one would overrule its alias."""
    own = {alias: key for key, aliases in BOOSTERS[name].aliases.items() for alias in aliases.split()}
    return {own.get(key, key): value for key, value in params.items()}


def booster_model(name: str, params: dict[str, Any], task: str, stops_early: bool) -> Any:
    """Return the family's estimator, with the user's fixed parameters set."""
    booster = BOOSTERS[name]
    rounds = {booster.rounds: MOST_ROUNDS} if stops_early else {}
    return booster_class(name, task)(**booster.fixed | rounds | params)


def booster_loss(name: str, objective: tuple[str, float] | None, params: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that make the family fit a metric's own loss, unless the user chose a loss."""
    if objective is None or params.keys() & {"objective", "loss_function"}:
        return {}
    kind, value = objective
    if kind == "tweedie" and value < 1:
        return {}
    if kind == "quantile":
        losses: dict[str, dict[str, Any]] = {
            "lightgbm": {"objective": "quantile", "alpha": value},
            "xgboost": {"objective": "reg:quantileerror", "quantile_alpha": value},
            "catboost": {"loss_function": f"Quantile:alpha={value}"},
        }
    else:
        power = min(max(value, LEAST_POWER), MOST_POWER)
        losses = {
            "lightgbm": {"objective": "tweedie", "tweedie_variance_power": power},
            "xgboost": {"objective": "reg:tweedie", "tweedie_variance_power": power},
            "catboost": {"loss_function": f"Tweedie:variance_power={power}"},
        }
    return {key: each for key, each in losses[name].items() if key not in params}


def booster_space(name: str, params: dict[str, Any]) -> dict[str, BaseDistribution]:
    """Return the family's default space, without the parameters that the user has fixed."""
    return {key: values for key, values in BOOSTERS[name].space.items() if key not in params}
