"""Refuse bad input in the words, and with the types of error, that users of scikit-learn expect."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.utils import check_array, column_or_1d, indexable
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from mlsel_plugin.data.dataset import Column, Features
from mlsel_plugin.errors import MlselError, StudyFailed

# The settings that are parameters of NestedSearchCV, under other names.
PARAMETERS = {
    "candidates": "estimator",
    "protocol": "cv",
    "metric": "scoring",
    "metrics": "scoring",
    "trials": "n_trials",
    "seed": "random_state",
    "n_jobs": "n_jobs",
}
PLACES = {r"protocol\.outer": "outer_cv", r"candidates\.\w+\.space": "space"}


class WrongType(StudyFailed, TypeError):
    """A study that failed because the estimator raised a TypeError."""


def checked_data(X: Features, y: Column, is_classifier: bool) -> tuple[Features, Column]:
    """Return the rows in a form that can be indexed. Their values are left to the estimator to judge."""
    if y is None:
        raise MlselError("NestedSearchCV requires y to be passed, but the target y is None. Give a target.")
    if isinstance(y, str):
        raise MlselError(f'y: Give the values of the target, such as table["{y}"].')
    X, y = indexable(X, y)
    if isinstance(X, np.ndarray):
        any_values = {"dtype": None, "ensure_all_finite": False, "ensure_2d": False, "allow_nd": True}
        check_array(X, ensure_min_samples=2, **any_values)
    if np.shape(y)[1:] == (1,):
        y = column_or_1d(y, warn=True)
    if is_classifier and np.ndim(y) == 1:
        check_classification_targets(y)
        if len(unique_labels(y)) == 1:
            raise MlselError("y: It holds one class, so there is nothing to predict.")
    return X, y


@contextmanager
def in_own_words() -> Iterator[None]:
    """Make a refusal name the parameter, and not the setting that it became."""
    try:
        yield
    except MlselError as error:
        if type(error) is StudyFailed and "TypeError: " in str(error):
            raise WrongType(str(error)) from None
        for place, parameter in (PLACES | PARAMETERS).items():
            if found := re.match(rf"{place}(\.\w+)*: ", str(error)):
                error.args = (f"{parameter}: {str(error)[found.end() :]}",)
                break
        raise
