"""mlsel.NestedSearchCV: a study behind the interface of scikit-learn's searches."""

from mlsel_plugin.api.search_cv.estimator import NestedSearchCV

__all__ = ["NestedSearchCV"]
