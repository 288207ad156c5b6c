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
from mlsel_plugin.data.dataset import MOST_INFERRED_CLASSES, Features, evident_positive
from mlsel_plugin.errors import MlselError
from mlsel_plugin.stats.metrics.responses import Array

ASK_CLASSES = "(--classes a,b,c, or classes= in Python)"


def understood(model: Model, X: Features, target: pd.DataFrame, task: str | None, request: Request) -> Model:
    """Return the model as one whose task and classes are known. `task` is for one that does not tell."""
    whole = model.predictor.respond(X, "prediction")
    output = _main_part(whole)
    task = model.task or task or _task_of(np.asarray(output), target)
    if task == "regression" or target.shape[1] > 1:
        plain = _Plain(model.predictor)
        return replace(model, task=task, predictor=plain, estimator=_Regressor(plain))
    labels = Classes([target.iloc[:, 0].dropna().tolist()]).known
    is_proba = _are_probabilities(np.asarray(output))
    own = _classes_of_columns(whole, labels, is_proba) if model.classes is None else model.classes.tolist()
    if own is None and is_proba:
        size = 2 if output.ndim == 1 else output.shape[1]
        own = list(range(size))
        meant = _as_told(size, labels, request, may_be_evident=output.ndim == 1)
    else:
        own = own or _labels_given(np.unique(output).tolist(), labels, request)
        meant = _meaning(own, labels, request)
    classifier = _Relabelled(model.predictor, own, _as_spelled_in(meant, labels), is_proba)
    return replace(
        model,
        task=task,
        predictor=classifier,
        estimator=_Classifier(classifier),
        has_assumed_classes=request.classes is None and _are_among(own, range(len(own))),
    )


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
        if self.predicts_proba:
            proba = np.asarray(_output(self.model, X), dtype=float)
            return np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba
        if self.model.classes is not None:
            return self.model.respond(X, "proba")
        named = named_probabilities(self.model.respond(X, "prediction"))
        return None if named is None or list(named.columns) != self.own else np.asarray(named, dtype=float)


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
    return _main_part(predictor.respond(X, "prediction"))


def _main_part(output: Array | pd.DataFrame) -> Array | pd.DataFrame:
    """Return a model's column "prediction", or its only column, or else all that it returns."""
    if isinstance(output, pd.DataFrame) and "prediction" in output.columns:
        output = output[["prediction"]]
    if isinstance(output, pd.DataFrame) and output.shape[1] == 1:
        return np.array(output.iloc[:, 0].tolist())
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


def named_probabilities(output: Array | pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the named columns of a pyfunc's output, but for "prediction", if they are probabilities."""
    if not isinstance(output, pd.DataFrame) or isinstance(output.columns, pd.RangeIndex):
        return None
    columns = output.drop(columns="prediction", errors="ignore")
    return columns if columns.shape[1] > 1 and _are_shares(columns.to_numpy()) else None


def _are_shares(values: Array) -> bool:
    """Return whether these are one probability for each row, or several that add up to 1."""
    if values.dtype.kind not in "fiu" or values.ndim > 2 or not ((values >= 0) & (values <= 1)).all():
        return False
    return values.ndim == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)


def _are_probabilities(output: Array) -> bool:
    """Return False for labels. Refuse what is neither."""
    if output.ndim == 1 and not _has_fractions(output):
        return False
    if not _are_shares(output):
        raise MlselError(
            "It returns neither labels nor probabilities of classes. Log it so that it gives one of these. "
            "If it predicts numbers, name a metric for them, such as rmse."
        )
    return True


def _classes_of_columns(
    output: Array | pd.DataFrame, labels: list[Label], is_proba: bool
) -> list[Label] | None:
    """Return the classes of a model whose columns of probabilities are named as the labels."""
    if is_proba and isinstance(output, pd.DataFrame) and output.shape[1] == 1 and len(labels) == 2:
        place = positions(output.columns, labels)[0]
        return None if place < 0 else [labels[1 - place], labels[place]]
    named = named_probabilities(output)
    return list(named.columns) if named is not None and _are_among(labels, list(named.columns)) else None


def _labels_given(given: list[Label], labels: list[Label], request: Request) -> list[Label]:
    """Return the classes of a model that gives only labels. It need not have given each of them here."""
    are_numbers = all(type(each) in (int, float) and 0 <= float(each) < 1000 for each in given)
    if request.classes and are_numbers and _are_among(given, range(len(request.classes))):
        return list(range(len(request.classes)))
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
    if positions(own, range(len(own))).tolist() != list(range(len(own))):
        return own
    if request.classes is None and (_are_among(labels, own) or _are_among(own, labels)):
        return own
    return _as_told(len(own), labels, request, may_be_evident=True)


def _as_told(size: int, labels: list[Label], request: Request, may_be_evident: bool) -> list[Label]:
    """Return the classes in the order that the user gave, or ask for it.

    A model's 1, or its one probability, is evidently of a label such as "yes" that the user calls positive.
    """
    if request.classes is not None:
        if len(Classes([request.classes]).known) != size or len(request.classes) != size:
            raise MlselError(f"classes: It has {size} classes. Name each of them once.")
        return list(request.classes)
    question = f"It gives its {size} classes by number or by position, and does not say which is which."
    if size != 2 or len(labels) != 2:
        raise MlselError(f"{question} List them in its own order {ASK_CLASSES}.")
    evident = evident_positive(np.array(labels))
    is_confirmed = (
        evident is not None and request.positive is not None and _are_among([request.positive], [evident])
    )
    if may_be_evident and is_confirmed:
        return sorted(labels, key=lambda label: label == evident)
    a, b = labels
    raise MlselError(
        f"{question} Say what its 1, or its last or only probability, stands for (classes= in Python):\n"
        f'  "{b}": --classes {a},{b}\n'
        f'  "{a}": --classes {b},{a}'
    )


def _are_among(some: Sequence[Label], others: Sequence[Label]) -> bool:
    return bool((positions(some, others) >= 0).all())


def _as_spelled_in(classes: Sequence[Label], labels: list[Label]) -> Array:
    places = positions(classes, labels)
    return np.array([own if place < 0 else labels[place] for own, place in zip(classes, places, strict=True)])
