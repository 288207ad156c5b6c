"""Carry the journal's runs to MLflow, beside the study and at the store's own pace."""

import contextvars
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from mlflow import MlflowClient

from mlsel_plugin.journal.journal import Journal
from mlsel_plugin.layout.place import of_study, search
from mlsel_plugin.logs import log_failure
from mlsel_plugin.tracking.connection import QUICK_SECONDS, TIMEOUT, environment, reason, retry
from mlsel_plugin.tracking.writers import RouteWriter, Writer, best_writer

PAUSE_SECONDS = 0.3
LAST_CALL_SECONDS = 1.5


class Uploader:
    def __init__(
        self, client: MlflowClient, journal: Journal, note: Callable[[str], None], is_new: bool
    ) -> None:
        self.client, self.journal, self.note = client, journal, note
        self.place = journal.place
        self.is_new = is_new
        self.stopping = threading.Event()
        self.thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._follow,), daemon=True
        )
        self.position, self.unsent = journal.next_runs(0)

    @cached_property
    def writer(self) -> Writer:
        writer = best_writer(self.client, self.note)(self.client, self.place)
        if not self.is_new:
            writer.look_up()
        self.is_new = False
        return writer

    def step(self) -> int:
        """Write some runs, and return how many."""
        writer = self.writer
        if not self.unsent:
            self.position, self.unsent = self.journal.next_runs(writer.batch)
        runs = self.unsent[: writer.batch]
        try:
            writer.write(runs)
        except Exception:
            if isinstance(writer, RouteWriter):  # the server may come back without the route
                del self.writer
            raise
        del self.unsent[: len(runs)]
        if runs and not self.unsent:
            self.journal.mark_sent(self.position)
        return len(runs)

    def drain(self, patience: float, progress: Callable[[int], None]) -> None:
        self.stop(None)
        left = self.journal.waiting()
        while written := retry(self.step, patience):
            progress(left := max(0, left - written))
        retry(self.writer.settle, patience)

    def stop(self, seconds: float | None) -> None:
        self.stopping.set()
        if self.thread.is_alive():
            self.thread.join(seconds)

    def abandon(self) -> None:
        """Leave no run RUNNING, without waiting for a backlog or for a server that is down."""
        self.stop(QUICK_SECONDS)
        deadline = time.monotonic() + LAST_CALL_SECONDS
        with environment(**{TIMEOUT: "2"}):
            with suppress(Exception):
                while not self.thread.is_alive() and time.monotonic() < deadline and self.step():
                    pass
            with suppress(Exception):
                retry(self.mark_killed, 1)

    def mark_killed(self) -> None:
        running = f"{of_study(self.place.study)} AND attributes.status = 'RUNNING'"
        for run in list(search(self.client, self.place.experiments, running)):
            self.client.set_terminated(run.info.run_id, "KILLED")

    def _follow(self) -> None:
        failures = 0
        while not self.stopping.is_set():
            try:
                is_idle, failures = self.step() < self.writer.batch, 0
            except Exception as error:
                is_idle, failures = True, failures + 1
                if failures == 3:
                    log_failure("Runs could not be uploaded.", error)
                    self.note(
                        f"Runs are not being uploaded ({reason(error)}). The study goes on, and keeps trying."
                    )
            if is_idle:
                self.stopping.wait(PAUSE_SECONDS * min(1 + failures, 10))
