"""Model selection and assessment, with every fit in MLflow.

The names load on first use, so that the command line starts quickly and workers never import MLflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlsel_plugin.errors import MlselError, StudyFailed
from mlsel_plugin.record.formats import pickles
from mlsel_plugin.version import __version__

if TYPE_CHECKING:
    from mlsel_plugin.api.calls import compare, load, resume, run
    from mlsel_plugin.api.evaluating import evaluate
    from mlsel_plugin.api.result import Result
    from mlsel_plugin.api.search_cv import NestedSearchCV
    from mlsel_plugin.config.candidates import Candidate
    from mlsel_plugin.config.models import default_candidates
    from mlsel_plugin.data.splitting.protocols import Holdout, KFoldCV, NestedCV
    from mlsel_plugin.models.families import PolynomialRegressor, RBFRegressor, RidgePolynomialRegressor

__all__ = [
    "Candidate", "Holdout", "KFoldCV", "MlselError", "NestedCV", "NestedSearchCV", "PolynomialRegressor",
    "RBFRegressor", "Result", "RidgePolynomialRegressor", "StudyFailed", "__version__", "compare",
    "default_candidates", "evaluate", "load", "resume", "run",
]  # fmt: skip

pickles.install()

_HOMES = {
    "api.calls": ("run", "resume", "load", "compare"),
    "api.evaluating": ("evaluate",),
    "api.result": ("Result",),
    "api.search_cv": ("NestedSearchCV",),
    "models.families": ("PolynomialRegressor", "RidgePolynomialRegressor", "RBFRegressor"),
    "data.splitting.protocols": ("NestedCV", "Holdout", "KFoldCV"),
    "config.candidates": ("Candidate",),
    "config.models": ("default_candidates",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
