"""Notes and a progress bar on stderr, which leave stdout to the result."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mlsel_plugin.api.runner.observer import ProgressListener
from mlsel_plugin.config.planning import Study
from mlsel_plugin.errors import printable, without_secrets

REDRAW_SECONDS = 0.15


def tell(message: str) -> None:
    """Print a message on stderr, without passwords or control characters."""
    print(printable(without_secrets(message)), file=sys.stderr, flush=True)


class Terminal(ProgressListener):
    """Shows each note once, and a progress bar."""

    def __init__(self, progress: bool | None) -> None:
        self.console = Console(stderr=True)
        if progress is None:
            progress = self.console.is_terminal or self.console.is_jupyter
        self.shows_bar = progress
        self.bar: Progress | None = None
        self.drawn_at = 0.0
        self.to_upload = 0
        self.told: set[str] = set()

    def note(self, message: str) -> None:
        if message not in self.told:
            self.told.add(message)
            tell(message)

    def started(self, study: Study, run_id: str, url: str) -> None:
        for finding in study.findings:
            self.note(f"Warning ({finding.code}): {finding.message}")

    def fitted(self, done: int, total: int) -> None:
        self._draw("Fits", done, max(done, total))

    def uploading(self, left: int) -> None:
        self.to_upload = max(self.to_upload, left)
        self._draw("Uploading runs", self.to_upload - left, self.to_upload)

    def close(self) -> None:
        if self.bar:
            self.bar.stop()
        self.bar = None

    def _draw(self, what: str, done: int, total: int) -> None:
        """Update the bar, or replace it if it counts something else."""
        if not self.shows_bar or time.monotonic() - self.drawn_at < REDRAW_SECONDS:
            return
        if self.bar is None or self.bar.tasks[0].description != what:
            self.close()
            columns = (
                TextColumn(what),
                BarColumn(),
                MofNCompleteColumn(),
                TimeRemainingColumn(),
                TextColumn("left"),
            )
            self.bar = Progress(
                *columns, console=self.console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self.bar.add_task(what, total=total)
            self.bar.start()
        self.bar.update(self.bar.tasks[0].id, completed=done, total=total, refresh=True)
        self.drawn_at = time.monotonic()
