"""From the arguments of a Python call to a checked study."""

from typing import Any

from mlsel_plugin.config.planning import Study, prepare
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.dataset import Inputs


def study_of(
    X: Any,
    y: Any,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    id: Any = None,
    **settings: Any,
) -> Study:
    """Check the arguments of `mlsel.run`, and plan the study."""
    return prepare(Inputs(X, y, groups, time, sample_weight, ids=id), checked(Settings, settings))
