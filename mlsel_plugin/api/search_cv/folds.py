"""Turn `cv` and `outer_cv` into a protocol that draws scikit-learn's own splits."""

import copy
from collections.abc import Iterable
from numbers import Integral

from sklearn import model_selection
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    check_cv,
)

from mlsel_plugin.data.dataset import Column
from mlsel_plugin.data.splitting.protocols import NestedCV
from mlsel_plugin.data.splitting.schemes import Folds, folds
from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.errors import MlselError, at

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


def protocol_of(
    cv: Folds | None, outer_cv: Folds | None, y: Column, is_classifier: bool, has_groups: bool
) -> NestedCV:
    """Return the protocol. Unless `outer_cv` says otherwise, the outer loop splits in the manner of `cv`."""

    def splitter(given: Folds) -> Folds:
        if not isinstance(checked := folds(given), int):
            return checked
        plain = check_cv(checked, y, classifier=is_classifier)
        if not has_groups:
            return plain
        return (StratifiedGroupKFold if isinstance(plain, StratifiedKFold) else GroupKFold)(checked)

    with at("cv"):
        if isinstance(cv, PredefinedSplit) or (isinstance(cv, Iterable) and not hasattr(cv, "split")):
            raise MlselError(
                "Fixed splits name rows of the whole table, so they cannot divide the training rows of an "
                "outer split. Give them as outer_cv, and give cv a number or a splitter."
            )
        inner = cv if cv == SHARED else splitter(DEFAULT_FOLDS if cv is None else cv)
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
