"""Read the data and the splitters as scikit-learn's searches do, and refuse bad ones in their words."""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    check_cv,
)
from sklearn.utils import check_array, column_or_1d, indexable
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from mlsel_plugin.data.dataset import Column, Features
from mlsel_plugin.data.splitting.protocols import NestedCV
from mlsel_plugin.data.splitting.schemes import Folds, folds
from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.errors import MlselError, StudyFailed, at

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
PLACES = {
    r"protocol\.outer": "outer_cv",
    r"candidates\.\w+\.space": "space",
    r"candidates\.\w+\.fit_params": "fit",
}
DEFAULT_FOLDS = 5
# These ignore the order of the rows, and may give too many splits to be nested in themselves.
MANY_SPLITS = (
    model_selection.LeaveOneOut,
    model_selection.LeavePOut,
    model_selection.LeavePGroupsOut,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit,
    model_selection.GroupShuffleSplit,
)


class WrongType(StudyFailed, TypeError):
    """A study that failed because the estimator raised a TypeError."""


class Records:
    """A structured y, such as the (event, time) of survival analysis, behind a study's plain target.

    That target is the last numeric field. Records that tie in it are set apart in the last digits, so that
    each number stands for one record.
    """

    def __init__(self, y: np.ndarray) -> None:
        fields = [name for name in y.dtype.names or () if y.dtype[name].kind in "iuf"]
        if not fields or not np.isfinite(y[fields[-1]]).all():
            raise MlselError("y: A structured target needs a last numeric field without gaps. Add one.")
        order = np.argsort(y[fields[-1]], kind="stable")
        self.records = y[order]
        self.numbers = self.records[fields[-1]].astype(float)
        for row in range(1, len(y)):
            self.numbers[row] = max(self.numbers[row], np.nextafter(self.numbers[row - 1], np.inf))
        self.target = self.numbers[np.argsort(order)]

    def __call__(self, target: Column) -> Column:
        """Return the records that some values of the target stand for."""
        return self.records[np.searchsorted(self.numbers, target)]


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
            found = re.match(rf"{place}(\.\w+)*: ", str(error))
            if found:
                error.args = (f"{parameter}: {str(error)[found.end() :]}",)
                break
        raise


def protocol_of(
    cv: Folds | None, outer_cv: Folds | None, y: Column, is_classifier: bool, has_groups: bool
) -> NestedCV:
    """Return the protocol. Unless `outer_cv` says otherwise, the outer loop splits in the manner of `cv`."""

    def splitter(given: Folds) -> Folds:
        checked = folds(given)
        if not isinstance(checked, int):
            return checked
        plain = check_cv(checked, y, classifier=is_classifier)
        if not has_groups:
            return plain
        return StratifiedGroupKFold(checked) if isinstance(plain, StratifiedKFold) else GroupKFold(checked)

    with at("cv"):
        if isinstance(cv, PredefinedSplit) or (isinstance(cv, Iterable) and not hasattr(cv, "split")):
            raise MlselError(
                "Fixed splits name rows of the whole table, so they cannot divide the training rows of an "
                "outer split. Give them as outer_cv, and give cv a number or a splitter."
            )
        if cv is None:
            cv = DEFAULT_FOLDS
        inner = cv if cv == SHARED else splitter(cv)
    with at("outer_cv"):
        if isinstance(inner, TimeSeriesSplit) and (outer_cv is None or isinstance(outer_cv, Integral)):
            outer = copy.copy(inner)
            outer.n_splits = inner.n_splits if outer_cv is None else folds(outer_cv)
            outer.max_train_size = None  # as the best estimator is fitted on all rows
        elif outer_cv is not None:
            outer = splitter(outer_cv)
        else:
            outer = DEFAULT_FOLDS if isinstance(inner, (str, *MANY_SPLITS)) else inner
    return NestedCV(outer, inner)
