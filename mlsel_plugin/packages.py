"""Tell the packages that pip installed from the user's own modules."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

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
        if source.resolve().is_relative_to(Path(str(metadata.distribution(name).locate_file(""))).resolve()):
            return str(name)
    return None


@cache
def _installed() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()
