"""The class with which users describe a candidate."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import optuna
from sklearn.base import BaseEstimator

Branch = Mapping[str, Any]  # from a parameter's name to a list of values or a distribution


@dataclass(frozen=True)
class Candidate:
    """A model, and the hyperparameters to search for it.

    Args:
        model: A scikit-learn estimator or pipeline. Or the name of a built-in family: "lightgbm", "xgboost",
            "catboost", "polynomial", "ridge_polynomial", "rbf" or "rbf_free". Or a function
            `train(X, y, params)` that returns a fitted model. If it names them, it also gets `sample_weight`,
            the stopping rows `X_val`, `y_val` and `sample_weight_val`, and `trial`, which has
            `report(value, step)` and `should_prune()`.
        space: A dict from parameter names to lists of values, or to Optuna or SciPy distributions. Or a list
            of such dicts, of which each trial uses one. Or a function that takes an Optuna trial and returns
            the parameters. With None, an estimator is used as it is, and a built-in family gets its own
            space.
        predict: For a training function: `predict(model, X)`, which returns numbers or probabilities. By
            default the model's own `predict_proba` or `predict`.
        complexity: The parameters that make the model more complex, the most important first. Put "-" before
            one whose larger values give a simpler model. `rule="one_se"` and the report use this order.
        trials: The number of trials for this candidate, in place of the study's `trials`.
        preprocess: "auto" fills gaps, scales numbers, and encodes categories, dates and text. It learns from
            the training rows of each fit. "none" passes the features as they are. "targets" is "auto" with
            target encoding, to which "splines" adds splines of the numbers, and "trend" a linear prediction.
        fit_params: Arguments for every call of `fit`. One with a value for each row is sliced with the rows.
        early_stopping: For boosters: True, or a dict such as `{"fraction": 0.1, "rounds": 20}`. That fraction
            of each fit's training rows decides when to stop. It is on for the built-in boosters, and for a
            function that names `X_val`.
        features: The columns that this candidate uses, in this order: their names, or an array's positions.
            By default all of the study's features.
        drop: Columns that this candidate does not use.
        version: Any text, to be changed whenever your own classes or functions in it, or what they read,
            would give another fit. `reuse` takes fits of your own code only under the same version.

    Example:
        >>> import mlsel_plugin as mlsel
        >>> from optuna.distributions import FloatDistribution
        >>> from sklearn.svm import SVR
        >>> space = {"kernel": ["linear", "rbf"], "C": FloatDistribution(0.01, 100, log=True)}
        >>> candidates = {"svr": mlsel.Candidate(SVR(), space, trials=20, preprocess="auto")}
    """

    model: BaseEstimator | str | Callable[..., Any]
    space: Branch | Sequence[Branch] | Callable[[optuna.Trial], Mapping[str, Any]] | None = None
    predict: Callable[[Any, Any], Any] | None = None
    _: KW_ONLY
    complexity: Sequence[str] | None = None
    trials: int | None = None
    preprocess: str = "none"
    fit_params: dict[str, Any] | None = None
    early_stopping: bool | float | Mapping[str, float] | None = None
    features: Sequence[Hashable] | None = None
    drop: Sequence[Hashable] | None = None
    version: str | None = None


@dataclass(frozen=True, kw_only=True)
class Portfolio(Candidate):
    """A preset's candidate. Its space lists the most useful θ first, so fewer trials take its start."""

    wider: Branch | None = None
    """The ranges in which TPE goes on, if there are more trials than the list has."""
    pays_to_tune: bool = True
    """Whether a time budget goes on past the list."""
