"""Learn what the output of another tool's model is: numbers, labels or probabilities, and of which classes.

Its library may tell, and so may the names of its columns. Where neither does, the user is asked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from mlsel_plugin.api.evaluation.choices import Request
from mlsel_plugin.api.evaluation.model import Classes, Label, Model, Predictor, positions
from mlsel_plugin.data.dataset import MOST_INFERRED_CLASSES, Features
from mlsel_plugin.errors import MlselError
from mlsel_plugin.stats.metrics.responses import Array

ASK_POSITIVE = "(--positive, or positive= in Python)"
ASK_CLASSES = "(--classes a,b,c, or classes= in Python)"


def understood(model: Model, X: Features, target: pd.DataFrame, task: str | None, request: Request) -> Model:
    """Return the model as one whose task and classes are known. `task` is for one that does not tell."""
    output = _output(model.predictor, X)
    task = model.task or task or _task_of(np.asarray(output), target)
    if task == "regression" or target.shape[1] > 1:
        plain = _Plain(model.predictor)
        return replace(model, task=task, predictor=plain, estimator=_Regressor(plain))
    labels = Classes([target.iloc[:, 0].dropna().tolist()]).known
    is_proba = _are_probabilities(np.asarray(output))
    if model.classes is not None:
        own = model.classes.tolist()
        meant = _meaning(own, labels, request)
    elif is_proba:
        own = meant = _classes_of_columns(output, labels, request)
    else:
        own = _labels_given(np.unique(output).tolist(), labels, request)
        meant = _meaning(own, labels, request)
    classifier = _Relabelled(model.predictor, own, _as_spelled_in(meant, labels), is_proba)
    return replace(model, task=task, predictor=classifier, estimator=_Classifier(classifier))


@dataclass(frozen=True)
class _Plain:
    """A model of numbers, or of several targets."""

    model: Predictor
    classes: None = None

    def respond(self, X: Features, kind: str) -> Array | None:
        return np.asarray(_output(self.model, X)) if kind == "prediction" else None


@dataclass(frozen=True)
class _Relabelled:
    """A classifier in the target's own labels, which are sorted as scikit-learn expects."""

    model: Predictor
    own: Sequence[Label]
    meant: Array  # the class that each of its own stands for
    predicts_proba: bool

    @property
    def classes(self) -> Array:
        return np.sort(self.meant)

    def respond(self, X: Features, kind: str) -> Array | None:
        if kind == "prediction":
            labels: Array = self.meant[self._predicted_positions(X)]
            return labels
        values = self._proba(X) if kind == "proba" else self.model.respond(X, kind)
        order = np.argsort(self.meant)
        if values is None:
            return None
        if values.ndim == 1:  # a score, which is high for the second class
            return values if order[0] == 0 else -values
        return values[:, order]

    def _predicted_positions(self, X: Features) -> Array:
        if self.predicts_proba:
            return np.asarray(np.argmax(np.asarray(self._proba(X)), axis=1))
        found = positions(_output(self.model, X), self.own)
        if (found < 0).any():
            raise MlselError(
                "It predicts values that are none of its classes. Log it so that it gives labels."
            )
        return found

    def _proba(self, X: Features) -> Array | None:
        if not self.predicts_proba:
            return self.model.respond(X, "proba")
        proba = np.asarray(_output(self.model, X), dtype=float)
        return np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """A predictor as a scorer wants it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, X: Features) -> Array | None:
        return self.predictor.respond(X, "prediction")


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    pass


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    @property
    def classes_(self) -> Array | None:
        return self.predictor.classes

    def predict_proba(self, X: Features) -> Array | None:
        return self.predictor.respond(X, "proba")


def _output(predictor: Predictor, X: Features) -> Array | pd.DataFrame:
    """Return all that the model returns, or only its column "prediction" if it has one."""
    output = predictor.respond(X, "prediction")
    if isinstance(output, pd.DataFrame) and "prediction" in output.columns:
        return np.array(output["prediction"].tolist())
    return output


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values[np.isfinite(values)] % 1).any())


def _task_of(output: Array, target: pd.DataFrame) -> str:
    labels = np.array(target.dropna().to_numpy().tolist())
    if labels.dtype.kind in "bU":
        return "classification"
    size = len(np.unique(labels))
    if _has_fractions(labels) or size > MOST_INFERRED_CLASSES or target.shape[1] > 1:
        return "regression"
    gives_one_number = output.ndim == 1 and _has_fractions(output)
    return "regression" if gives_one_number and size > 2 else "classification"


def _are_probabilities(output: Array) -> bool:
    """Return False for labels. Refuse what is neither."""
    if output.ndim == 1 and not _has_fractions(output):
        return False
    is_proba = output.dtype.kind in "fiu" and output.ndim <= 2 and ((output >= 0) & (output <= 1)).all()
    if not is_proba or (output.ndim == 2 and not np.allclose(output.sum(axis=1), 1, atol=0.02)):
        raise MlselError(
            "It returns neither labels nor probabilities of classes. Log it so that it gives one of these. "
            "If it predicts numbers, name a metric for them, such as rmse."
        )
    return True


def _classes_of_columns(output: Array | pd.DataFrame, labels: list[Label], request: Request) -> list[Label]:
    """Return the classes of a model that returns probabilities, and has not said whose they are."""
    if output.ndim == 1:
        question = "It returns one probability, and does not say of which class."
        return _as_told(2, labels, request, question)
    has_names = isinstance(output, pd.DataFrame) and not isinstance(output.columns, pd.RangeIndex)
    if isinstance(output, pd.DataFrame) and has_names and _are_among(labels, list(output.columns)):
        return list(output.columns)
    size = output.shape[1]
    question = f"It returns {size} columns of probabilities, and does not say of which classes."
    return _as_told(size, labels, request, question, may_name_one=False)


def _labels_given(given: list[Label], labels: list[Label], request: Request) -> list[Label]:
    """Return the classes of a model that gives only labels. It need not have given each of them here."""
    are_numbers = all(type(each) in (int, float) and 0 <= float(each) < 1000 for each in given)
    if _are_among(given, labels):
        return labels
    if are_numbers:
        return list(range(max(int(max(given)) + 1, len(request.classes or labels))))
    if (positions(given, labels) < 0).all():
        raise MlselError(
            f'It gives labels such as "{given[0]}", and the target has such as "{labels[0]}". Check the '
            "target, and write its labels as in training."
        )
    return Classes([labels, given]).known


def _meaning(own: list[Label], labels: list[Label], request: Request) -> list[Label]:
    """Return what the model's classes stand for. XGBoost, for one, knows only their numbers."""
    is_numbered = own == list(range(len(own)))
    if not is_numbered or _are_among(labels, own) or _are_among(own, labels):
        return own
    question = f"It knows its classes only as 0 to {len(own) - 1}, and the target has other labels."
    return _as_told(len(own), labels, request, question)


def _as_told(
    size: int, labels: list[Label], request: Request, question: str, may_name_one: bool = True
) -> list[Label]:
    """Return the classes in the order that the user gave, or ask for it."""
    if request.classes is not None:
        if len(Classes([request.classes]).known) != size or len(request.classes) != size:
            raise MlselError(f"classes: It has {size} classes. Name each of them once.")
        return list(request.classes)
    if not (may_name_one and size == len(labels) == 2):
        raise MlselError(f"{question} List its classes in its own order {ASK_CLASSES}.")
    place = -1 if request.positive is None else positions([request.positive], labels)[0]
    if place < 0:
        raise MlselError(f'{question} Say whether its 1 means "{labels[0]}" or "{labels[1]}" {ASK_POSITIVE}.')
    return [labels[1 - place], labels[place]]


def _are_among(some: Sequence[Label], others: Sequence[Label]) -> bool:
    return bool((positions(some, others) >= 0).all())


def _as_spelled_in(classes: Sequence[Label], labels: list[Label]) -> Array:
    places = positions(classes, labels)
    return np.array([own if place < 0 else labels[place] for own, place in zip(classes, places, strict=True)])
