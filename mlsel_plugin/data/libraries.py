"""The libraries around mlsel: which are installed, and how their supported versions differ.

Libraries are imported on first use, so that any part of mlsel may import this module.
"""

import json
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlsel_plugin.errors import MlselError

if TYPE_CHECKING:
    import optuna
    from sklearn.base import BaseEstimator


def is_at_least(package: str, version: str) -> bool:
    """Return whether the installed package has this version, such as "3.18", or a later one."""
    return _major_and_minor(metadata.version(package)) >= _major_and_minor(version)


def _major_and_minor(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:2]]


def changed_versions(versions: Mapping[str, str]) -> list[str]:
    """List each of these versions that is not the installed one, as "pandas 2.2.2 (here 3.0.1)".

    It leaves out what cannot change a fit: mlsel, MLflow, Optuna and the last part of Python's version.
    """
    changed = []
    for name, was in versions.items():
        now = _installed_version(name)
        is_same = was.split(".")[:2] == now.split(".")[:2] if name == "python" else was == now
        if not is_same and name not in ("mlsel", "mlflow", "optuna"):
            changed.append(f"{name} {was} (here {now})")
    return changed


def _installed_version(name: str) -> str:
    if name == "python":
        return platform.python_version()
    for distribution in (name, f"{name}-cpu"):  # XGBoost has both names
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
    return "not installed"


def text_dtype() -> str:
    """Return the pandas dtype for text with gaps. Before pandas 3, "str" turns a gap into the text "None"."""
    return "str" if is_at_least("pandas", "3.0") else "object"


def parameter_importances(study: "optuna.Study", names: Sequence[str], quantile: float) -> dict[str, float]:
    """Return how much each parameter matters for reaching the best `quantile` of the trials, by PED-ANOVA.

    Before Optuna 5, only the parameters that every trial has are ranked.
    """
    from optuna.importance import PedAnovaImportanceEvaluator
    from optuna.search_space import intersection_search_space

    known = signature(PedAnovaImportanceEvaluator.__init__).parameters
    keyword = "target_quantile" if "target_quantile" in known else "baseline_quantile"
    if not is_at_least("optuna", "5.0"):
        shared = intersection_search_space(study.trials)
        names = [name for name in names if name in shared]
    evaluator = PedAnovaImportanceEvaluator(**{keyword: quantile})  # type: ignore[arg-type]
    return evaluator.evaluate(study, list(names)) if names else {}


def quiet_server_options() -> list[str]:
    """Return the options of `mlflow server` that hide its request log. It runs on uvicorn from MLflow 3.3."""
    return ["--uvicorn-opts", "--log-level warning"] if is_at_least("mlflow", "3.3") else []


def without_deprecated_parameters(model: "BaseEstimator", values: dict[str, Any]) -> dict[str, Any]:
    """Return θ in this scikit-learn's names. From 1.10, LogisticRegression takes alpha = 1 / C."""
    from sklearn.linear_model import LogisticRegression

    if not (isinstance(model, LogisticRegression) and "C" in values and "alpha" in model.get_params()):
        return values
    return {name: value for name, value in values.items() if name != "C"} | {"alpha": 1 / values["C"]}


def require_server_versions() -> None:
    """Raise unless MLflow and Flask are new enough for mlsel's server apps, which use their internals."""
    for package, version in (("mlflow", "3.18"), ("flask", "3.1")):
        if not is_at_least(package, version):
            raise MlselError(
                f"mlsel's server apps need {package} {version} or later, and this is "
                f"{metadata.version(package)}. Upgrade it, or start the server without --app-name: mlsel "
                "works with a plain server too."
            )


PACKAGE_FOLDERS = ("site-packages", "dist-packages")
ALWAYS = {
    "cloudpickle": "cloudpickle",
    "numpy": "numpy",
    "pandas": "pandas",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
}


def distribution_of(package: str) -> str | None:
    """Return the name under which pip installs an imported package, or None if pip cannot."""
    if package in ALWAYS or package == "mlsel_plugin":
        return ALWAYS.get(package)
    # A user's own module may share its name with an installed one, or be installed only as a link.
    module = sys.modules[package]
    source = Path(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))
    for name in _installed().get(package, ()):
        for distribution in metadata.distributions(name=name):
            folder = Path(str(distribution.locate_file(""))).resolve()
            # An egg-info folder beside the source has no RECORD: nothing was installed there.
            is_installed = distribution.read_text("RECORD") or folder.name in PACKAGE_FOLDERS
            if is_installed and source.resolve().is_relative_to(folder):
                return str(name)
    return None


def is_built_from_a_folder(distribution: str) -> bool:
    """Return whether it was installed as by `pip install .`, so that its version says little of its code."""
    return "dir_info" in json.loads(metadata.distribution(distribution).read_text("direct_url.json") or "{}")


@cache
def _installed() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()
