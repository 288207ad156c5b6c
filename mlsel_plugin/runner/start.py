"""Start or resume a study. MLflow is imported only once the workers are on their way."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.studyfile import Origin
from mlsel_plugin.execution import executors
from mlsel_plugin.journal.journal import Journal
from mlsel_plugin.runner.observer import ProgressListener
from mlsel_plugin.stopping import interruptible

if TYPE_CHECKING:
    from mlsel_plugin.runner.tracked import Finished


def start(study: Study, listener: ProgressListener, origin: Origin | None = None) -> "Finished":
    with _ready(study, listener) as executor:
        from mlsel_plugin.runner.tracked import begin

        return begin(study, executor, listener, origin)


def restart(study: Study, listener: ProgressListener, journal: Journal) -> "Finished":
    with _ready(study, listener) as executor:
        from mlsel_plugin.runner.tracked import carry_on

        return carry_on(study, executor, listener, journal)


@contextmanager
def _ready(study: Study, listener: ProgressListener) -> Iterator[executors.ClosableExecutor]:
    def quieten() -> None:
        from mlsel_plugin.tracking.connection import quiet_mlflow

        stack.enter_context(quiet_mlflow())

    with interruptible(), closing(listener), ExitStack() as stack:
        if "mlflow" in sys.modules:
            quieten()  # before the fork, or the workers would autolog
        if not gc.get_freeze_count():
            # Else each full collection walks all that was imported, and makes a forked worker copy it.
            gc.freeze()
            stack.callback(gc.unfreeze)
        settings = study.settings
        executor = executors.start(study.plan, settings.n_jobs, settings.scheduler, settings.fit_timeout)
        stack.callback(executor.close)
        quieten()
        yield executor
