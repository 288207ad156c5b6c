"""Make a fitted estimator read its input as in training, and pickle whole.

The estimator is not wrapped, so that it keeps its class, steps and attributes. Its methods are replaced on
the one instance, and `clone` and `fit` give an ordinary estimator again.
"""

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import cloudpickle
import pandas as pd
from sklearn.base import BaseEstimator

from mlsel_plugin.models.columns import CategoricalColumn
from mlsel_plugin.models.inputs import InputDescription
from mlsel_plugin.models.preprocessing import Features, Preprocessor
from mlsel_plugin.models.ranges import RangeRule

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform", "score")
ADDED = (*METHODS, "fit", "mlsel_inputs", "__reduce_ex__", "__getstate__", "__copy__", "__deepcopy__")
OF_RANGES = ("predict_range", "mlsel_ranges")
Dumps = Callable[[Any], bytes]


def attach(
    estimator: BaseEstimator,
    inputs: InputDescription | None,
    dumps: Dumps = cloudpickle.dumps,
    ranges: RangeRule | None = None,
) -> BaseEstimator:
    """Return a shallow copy of `estimator` that conforms its rows to `inputs`, and is pickled by `dumps`.

    It gives ranges by the rule `ranges`, or by the one that it has already.
    """
    model, rule = detach(estimator), ranges or ranges_of(estimator)

    def fit(*arguments: Any, **keywords: Any) -> BaseEstimator:
        for name in ADDED + OF_RANGES:
            vars(model).pop(name, None)
        return model.fit(*arguments, **keywords)

    def predict_range(X: Features) -> pd.DataFrame:
        """Return the columns `low` and `high`, between which the target of each row is expected."""
        assert rule is not None
        return rule.around(inputs.conform(X) if inputs else X, model.predict(X))

    added: dict[str, Any] = {
        "mlsel_inputs": inputs,
        "__reduce_ex__": lambda _: (pickle.loads, (dumps(Attached(detach(model), inputs, rule)),)),
        "__getstate__": lambda: detach(model).__getstate__(),  # for skops, which takes no code
        "__copy__": lambda: attach(model, inputs, dumps),
        "__deepcopy__": lambda memo: attach(copy.deepcopy(detach(model), memo), inputs, dumps, rule),
    }
    if inputs:
        added |= {name: _conforming(model, name, inputs) for name in METHODS if hasattr(model, name)}
        added["fit"] = wraps(model.fit)(fit)
    if rule:
        added |= {"predict_range": predict_range, "mlsel_ranges": rule}
    vars(model).update(added)
    return model


def detach(model: BaseEstimator) -> BaseEstimator:
    """Return a shallow copy of the estimator as it was fitted."""
    added = ADDED + OF_RANGES if "mlsel_inputs" in vars(model) else ()
    plain = model.__new__(type(model))
    vars(plain).update({name: value for name, value in vars(model).items() if name not in added})
    return plain


def without_rare_labels(model: BaseEstimator, inputs: InputDescription) -> BaseEstimator:
    """Return a copy whose automatic preprocessing holds no category or word that only one row had.

    The Categoricals in `inputs` forget them too, unless the model or a member gets them as they are.
    """
    members = model.members.values() if isinstance(getattr(model, "members", None), dict) else [model]
    if all(_copied(member)[1] for member in members):
        for column in inputs.columns:
            if isinstance(column, CategoricalColumn):
                column.forget_rare()
    model, preprocessors = _copied(model)
    for preprocessor in preprocessors:
        preprocessor.forget_rare()
    return model


def _copied(model: BaseEstimator) -> tuple[BaseEstimator, list[Preprocessor]]:
    """Return a deep copy, and the automatic preprocessing in it, however deep that lies."""
    parts: dict[int, Any] = {}
    model = copy.deepcopy(model, parts)
    return model, [part for part in parts.values() if isinstance(part, Preprocessor)]


def inputs_of(model: BaseEstimator) -> InputDescription | None:
    """Return the description of a delivered model's input. Models of the first release have none."""
    inputs: InputDescription | None = vars(model).get("mlsel_inputs")
    return inputs


def ranges_of(model: BaseEstimator) -> RangeRule | None:
    """Return the rule of a delivered model's ranges, if its study asked for them."""
    rule: RangeRule | None = vars(model).get("mlsel_ranges")
    return rule


@dataclass(frozen=True)
class Attached:
    """A stand-in to pickle: it loads as the estimator with its description attached."""

    estimator: BaseEstimator
    inputs: InputDescription | None
    ranges: RangeRule | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return attach, (self.estimator, self.inputs, cloudpickle.dumps, self.ranges)


def _conforming(model: BaseEstimator, name: str, inputs: InputDescription) -> Callable[..., Any]:
    @wraps(getattr(model, name))
    def method(X: Features, *arguments: Any, **keywords: Any) -> Any:
        rows = inputs.conform(X)
        try:
            # The plain estimator, so that one of its methods can call another with rows of its own making.
            return getattr(detach(model), name)(rows, *arguments, **keywords)
        except Exception as error:
            novelties = inputs.novelties(rows)
            if novelties:
                raise ValueError(f"Unlike in training, {', and '.join(novelties[:5])}. {error}") from error
            raise

    return method
