"""Candidates as users give them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Candidate:
    """A hypothesis space: a model, and the hyperparameters θ to search.

    `model` is an estimator, or "polynomial", "ridge_polynomial", "rbf" or "rbf_free". `space` is a dict of
    lists or Optuna distributions, a list of such dicts, or a function of an Optuna trial. `complexity`
    lists parameters from most to least telling, with "-" where larger is simpler.
    """

    model: Any
    space: Any = None
    _: KW_ONLY
    complexity: Any = None
    trials: int | None = None
    preprocess: str = "none"
    fit_params: dict[str, Any] | None = None
    early_stopping: Any = None
