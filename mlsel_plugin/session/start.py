"""Start or resume a study. MLflow is imported only once the workers are on their way."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from mlsel_plugin.execution import executors
from mlsel_plugin.session.watching import Audience
from mlsel_plugin.spec.planning import Study
from mlsel_plugin.spec.studyfile import Origin
from mlsel_plugin.stopping import interruptible
from mlsel_plugin.tracking.journal import Journal

if TYPE_CHECKING:
    from mlsel_plugin.session.conduct import Finished


def start(study: Study, audience: Audience, origin: Origin | None = None) -> "Finished":
    with _ready(study, audience) as machines:
        from mlsel_plugin.session.conduct import begin

        return begin(study, machines, audience, origin)


def restart(study: Study, audience: Audience, journal: Journal) -> "Finished":
    with _ready(study, audience) as machines:
        from mlsel_plugin.session.conduct import carry_on

        return carry_on(study, machines, audience, journal)


@contextmanager
def _ready(study: Study, audience: Audience) -> Iterator[executors.Machines]:
    def quieten() -> None:
        from mlsel_plugin.tracking.connection import quiet_mlflow

        stack.enter_context(quiet_mlflow())

    with interruptible(), closing(audience), ExitStack() as stack:
        if "mlflow" in sys.modules:
            quieten()  # before the fork, or the workers would autolog
        if not gc.get_freeze_count():
            # Else each full collection walks all that was imported, and makes a forked worker copy it.
            gc.freeze()
            stack.callback(gc.unfreeze)
        settings = study.settings
        machines = executors.start(study.plan, settings.n_jobs, settings.scheduler, settings.fit_timeout)
        stack.callback(machines.close)
        quieten()
        yield machines
