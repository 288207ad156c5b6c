"""A model to evaluate, with what its study says about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from mlsel_plugin.data.dataset import Features
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.stats.metrics.responses import Array
from mlsel_plugin.tracking.delivery.profile import TrainingProfile


class Predictor(Protocol):
    """The part of a delivered model that needs no store."""

    @property
    def estimator(self) -> BaseEstimator: ...
    @property
    def inputs(self) -> InputDescription: ...
    @property
    def profile(self) -> TrainingProfile | None: ...
    def respond(self, X: Features, method: str = ...) -> np.ndarray: ...
    def unseen(self, X: Features) -> dict[str, list[Any]]: ...


@dataclass(frozen=True, eq=False)
class Model:
    """A delivered model under the name that the user gave. `summary` is None if its study is gone."""

    name: str
    predictor: Predictor
    summary: Summary | None
    study: str | None = None
    version: str | None = None

    @property
    def about(self) -> str | None:
        """Its candidate and its study, by their names."""
        if self.summary is None:
            return None
        return f'{self.summary.conclusions.selected.candidate} of the study "{self.summary.name}"'

    @cached_property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        if self.summary:
            return self.summary.task
        return "classification" if hasattr(self.predictor.estimator, "classes_") else "regression"

    @cached_property
    def classes(self) -> Array | None:
        """The labels that the model can predict. None unless it predicts one column of labels."""
        if self.task == "regression" or (self.summary and self.summary.setup.data.classes is None):
            return None
        return np.array(np.asarray(self.predictor.estimator.classes_).tolist())

    @property
    def roles(self) -> dict[str, str]:
        """The study's column for each role, such as "y" or "groups"."""
        return self.summary.setup.data.roles if self.summary else {}

    @property
    def may_quote_rows(self) -> bool:
        """Whether the study allowed values of its rows in MLflow."""
        if self.summary:
            return bool(self.summary.setup.settings["log_rows"])
        return self.predictor.profile is not None and self.predictor.profile.hashes is not None
