"""Upload the journal's runs and the study's progress in a thread, so that no fit waits for the store."""

import contextvars
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mlflow import MlflowClient

from mlsel_plugin.errors import log_failure
from mlsel_plugin.tracking.journal import Journal
from mlsel_plugin.tracking.layout import description
from mlsel_plugin.tracking.layout.description import stopped
from mlsel_plugin.tracking.layout.links import LinkResolver, Links
from mlsel_plugin.tracking.layout.markdown import DESCRIPTION
from mlsel_plugin.tracking.layout.place import is_hosted, of_study, search
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, make_run
from mlsel_plugin.tracking.layout.views import save_views, views_of
from mlsel_plugin.tracking.store.connection import TIMEOUT, environment
from mlsel_plugin.tracking.store.failures import if_possible, is_outage, reason, retry
from mlsel_plugin.tracking.upload.writers import RouteWriter, Writer, best_writer, fill

PAUSE_SECONDS = 0.3
STOP_SECONDS, LAST_CALL_SECONDS = 5, 1.5


class Uploader:
    """Sends the runs that wait in a journal. `is_new` says that the store has none of them yet."""

    def __init__(
        self, client: MlflowClient, journal: Journal, note: Callable[[str], None], is_new: bool
    ) -> None:
        self.client, self.journal, self.note = client, journal, note
        self.place = journal.place
        self.is_new, self.is_resumed = is_new, not is_new
        self.page: LivePage | None = None
        self.stopping = threading.Event()
        self.thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._keep_uploading,), daemon=True
        )
        self.position, self.unsent = journal.next_runs(0)

    @cached_property
    def writer(self) -> Writer:
        """The fastest writer for the store, which knows the runs that are there already."""
        writer = best_writer(self.client, self.note)(self.client, self.place)
        if not self.is_new:
            writer.look_up()
        self.is_new = False
        return writer

    def step(self) -> int:
        """Write some runs, and return how many."""
        if self.page:
            self.page.refresh(self.is_resumed)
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
        """Stop the thread, and write all waiting runs. Wait up to `patience` seconds through an outage."""
        self.stop(None)
        left = self.journal.waiting()
        while written := retry(self.step, patience):
            left = max(0, left - written)
            progress(left)
        retry(self.writer.settle, patience)

    def stop(self, seconds: float | None) -> None:
        """Tell the thread to stop, and wait for it for so long."""
        self.stopping.set()
        if self.thread.is_alive():
            self.thread.join(seconds)

    def abandon(self) -> None:
        """Mark the open runs KILLED, without waiting for a backlog or for a server that is down."""
        self.stop(STOP_SECONDS)
        deadline = time.monotonic() + LAST_CALL_SECONDS
        with environment(**{TIMEOUT: "2"}):
            with suppress(Exception):
                while not self.thread.is_alive() and time.monotonic() < deadline and self.step():
                    pass
            with suppress(Exception):
                retry(self.mark_killed, 1)

    def mark_killed(self) -> None:
        """End the study's runs that are still RUNNING, and say on its page that it is stopped."""

        def find(condition: str) -> list[str]:
            runs = search(self.client, self.place.experiments, condition)
            return [run.info.run_id for run in runs if run.info.status == "RUNNING"]

        own = of_study(self.place.study)
        running = if_possible(find, f"{own} AND attributes.status = 'RUNNING'")
        for run_id in find(own) if running is None else running:  # Azure ML cannot filter by status
            self.client.set_terminated(run_id, "KILLED")
        study = self.client.get_run(self.place.study)
        if study.info.status == "KILLED":
            tags = stopped(self.page.tags() if self.page else study.data.tags)
            fill(self.client, self.place.study, make_run(STUDY_KEY, "", "KILLED", (0, None), tags))

    def _keep_uploading(self) -> None:
        failures = 0
        while not self.stopping.is_set():
            try:
                is_idle = self.step() < self.writer.batch
                failures = 0
            except Exception as error:
                is_idle = True
                failures += 1
                if failures == 3:
                    log_failure("Runs could not be uploaded.", error)
                    self.note(
                        f"Runs are not being uploaded ({reason(error)}). The study goes on, and keeps trying."
                    )
            if is_idle:
                self.stopping.wait(PAUSE_SECONDS * min(1 + failures, 10))


REFRESH_SECONDS = 10


def with_views(client: MlflowClient, links: Links, name: str) -> Links:
    """Save a study's views, and return links that use them. If that cannot be done, the links stay plain."""
    if is_hosted(str(client.tracking_uri)):
        return links
    try:
        save_views(client, views_of(links, name))
    except Exception as error:
        if is_outage(error):
            raise
        log_failure("The views could not be saved.", error)
        return links
    return replace(links, has_views=True)


class LivePage:
    """Writes a running study's progress on its page. `left` returns the number of fits still to be made."""

    def __init__(self, client: MlflowClient, links: Links, left: Callable[[], int], to_resume: str) -> None:
        self.client, self.links, self.left, self.to_resume = client, links, left, to_resume
        self.resolve = LinkResolver(str(client.tracking_uri), links.place.id_of)
        self.total = left()
        self.began = self.written = time.monotonic()

    def tags(self) -> dict[str, str]:
        """Return the tags that show the present progress."""
        done = min(self.total, max(0, self.total - self.left()))
        tags = description.running(self.links, done, self.total, self.to_resume)
        return tags | {DESCRIPTION: self.resolve(tags[DESCRIPTION])}

    def write(self) -> None:
        """Write the progress now."""
        self.written = time.monotonic()
        fill(self.client, self.links.place.study, make_run(STUDY_KEY, "", "RUNNING", (0, None), self.tags()))

    def refresh(self, is_resumed: bool) -> None:
        """Write the progress if it is due."""
        age = time.monotonic() - self.began
        # A resumed study finds its finished fits only as it asks for them, so its count soon changes.
        pause = 0.5 if is_resumed and age < REFRESH_SECONDS else REFRESH_SECONDS
        if time.monotonic() - self.written >= pause:
            self.write()
