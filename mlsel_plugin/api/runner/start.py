"""Start or resume a tracked study. MLflow is slow to import, so the workers are started before that."""

import gc
import sys
import time
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from mlsel_plugin.api.runner.budgeting import budgeted
from mlsel_plugin.api.runner.core import start_executor
from mlsel_plugin.api.runner.observer import ProgressListener
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.planning import Study
from mlsel_plugin.search.stopping import interruptible
from mlsel_plugin.tracking.journal import Journal

if TYPE_CHECKING:
    from mlsel_plugin.api.runner.tracked import Finished


def start(
    study: Study,
    listener: ProgressListener,
    origin: Origin | None = None,
    journal: Journal | None = None,
    began: float | None = None,
) -> "Finished":
    """Run a study and log it to MLflow. Given the journal of an earlier attempt, go on from there.

    A time budget counts from `began`, by `time.monotonic`.
    """
    began = time.monotonic() if began is None else began

    def quieten() -> None:
        from mlsel_plugin.tracking.store.connection import quiet_mlflow

        stack.enter_context(quiet_mlflow())

    with interruptible(), closing(listener), ExitStack() as stack:
        if "mlflow" in sys.modules:
            quieten()  # before the fork, or the workers would autolog
        if not gc.get_freeze_count():
            # Otherwise each full collection walks all that was imported, and a forked worker copies it.
            gc.freeze()
            stack.callback(gc.unfreeze)
        executor = stack.enter_context(closing(start_executor(study)))
        study, budget = budgeted(study, executor, began, journal.facts if journal else None)
        quieten()
        from mlsel_plugin.api.runner.tracked import run_tracked

        return run_tracked(study, executor, listener, origin, journal, budget)
