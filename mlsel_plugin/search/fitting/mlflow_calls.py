"""Keep MLflow's fluent calls and autologging inside a fit from writing anything.

They would start a run that nobody ends, or write thousands of fits into the caller's own. This module never
imports MLflow. If something else does, a few of its globals get stand-ins, which only a fitting thread sees.
"""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from mlsel_plugin.search.fitting.imports import once_imported

ADVICE = (
    "What a fit logs to MLflow is left out, as mlsel makes each fit's run itself. For a curve on that run, "
    "call trial.report(value, step) in a training function. Log anything else after the study."
)
NO_RUN = "0" * 32
WRITES = ("log_", "_log_", "_record_", "set_", "delete_", "update_", "link_")


class _Thread(threading.local):
    is_fitting = False
    has_logged = False
    runs: list[Any]  # in place of MLflow's stack of active runs


_thread = _Thread()
_installing = threading.Lock()


@contextmanager
def muted_mlflow() -> Iterator[None]:
    """Drop what this thread logs inside the block."""
    was_fitting = _thread.is_fitting
    _thread.is_fitting, _thread.runs = True, []
    try:
        with once_imported("mlflow", _install):
            yield
    finally:
        _thread.is_fitting = was_fitting


def end_fit() -> bool:
    """Forget the runs that a fit left open, and return whether it tried to log."""
    has_logged = _thread.has_logged
    _thread.has_logged, _thread.runs = False, []
    return has_logged


class _Switch:
    """Acts as `stand_in` in a thread that is fitting, and as `real` in any other."""

    def __init__(self, real: Any, stand_in: Any) -> None:
        self.real = real
        self.stand_in = stand_in

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self.stand_in if _thread.is_fitting else self.real)(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["stand_in" if _thread.is_fitting else "real"], name)


class _ReadingClient:
    """An MlflowClient that writes nothing. It opens the store only if something is read."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.open = partial(sys.modules["mlflow"].MlflowClient, *arguments, **keywords)

    def create_run(self, *_: Any, **__: Any) -> Any:
        _drop()
        entities = importlib.import_module("mlflow.entities")
        info = SimpleNamespace(
            run_id=NO_RUN, run_name="fit", experiment_id="0", lifecycle_stage="active", artifact_uri=None
        )
        return entities.Run(info, entities.RunData(), entities.RunInputs([]), entities.RunOutputs([]))

    def get_run(self, run_id: str) -> Any:
        return self.create_run() if run_id == NO_RUN else self.open().get_run(run_id)

    def __getattr__(self, name: str) -> Any:
        return _drop if name.startswith(WRITES) else getattr(self.open(), name)


def _drop(*_: Any, **__: Any) -> None:
    _thread.has_logged = True


def _nothing(*_: Any) -> None:
    return None


def _install(_: object) -> None:
    fluent = importlib.import_module("mlflow.tracking.fluent")
    autologging = importlib.import_module("mlflow.utils.autologging_utils")
    with _installing:
        if isinstance(fluent.MlflowClient, _Switch):
            return
        unset = SimpleNamespace(get=_nothing, set=_nothing, unset=_nothing)
        stack = SimpleNamespace(get=lambda: _thread.runs, get_all_thread_values=lambda: {0: _thread.runs})
        _switch(fluent, "MlflowClient", _ReadingClient)
        _switch(fluent, "_active_run_stack", stack)
        _switch(fluent, "_last_active_run_id", unset)
        _switch(fluent, "MLFLOW_RUN_ID", unset)  # under `mlflow run`, it names the study's own run
        _switch(fluent, "_get_experiment_id", lambda: "0")
        _switch(fluent, "_get_store", _ReadingClient)
        _switch(importlib.import_module("mlflow.models").Model, "log", _drop)
        _switch(sys.modules["mlflow"], "set_experiment", _drop)
        _switch(autologging, "get_autologging_config", _disabled(autologging.get_autologging_config))


def _switch(owner: object, name: str, stand_in: object) -> None:
    if hasattr(owner, name):  # another version of MLflow may lack it
        setattr(owner, name, _Switch(getattr(owner, name), stand_in))


def _disabled(setting_of: Callable[..., Any]) -> Callable[..., Any]:
    def setting(flavor_name: str, config_key: str, default_value: object = None) -> Any:
        return config_key == "disable" or setting_of(flavor_name, config_key, default_value)

    return setting
