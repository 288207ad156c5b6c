"""Kill the workers, and all that their fits started, if the driver is killed.

A worker cannot always do this itself: while a fit holds the GIL, none of its other threads run. So this file
also runs as a small process of its own. It must not import mlsel, which would take seconds.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


class Watchdog:
    """The driver's handle on the watchdog process."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # so that it survives a signal to the driver's process group
        )

    def watch(self, pids: Iterable[int]) -> None:
        """Replace the list of processes to kill when the driver dies."""
        assert self.process.stdin is not None
        line = " ".join(map(str, pids)) + "\n"
        with suppress(OSError):  # the study can go on if someone killed the watchdog
            self.process.stdin.write(line.encode())

    def close(self) -> None:
        """End the watchdog. It kills nothing."""
        with self.process:
            self.process.kill()


def kill_tree(pid: int) -> None:
    """Kill a worker with its descendants and its process group.

    The descendants include those that left the group. The group includes those whose parent has died.
    """
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(pid).children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    if sys.platform != "win32":
        with suppress(OSError):  # the group is empty, or the worker has not made it yet
            os.killpg(pid, signal.SIGKILL)
    with suppress(psutil.Error):
        psutil.Process(pid).kill()


def _main() -> None:
    """Read lists of process ids until the driver's end of the pipe closes, then kill the last list."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pids: list[str] = []
    for line in sys.stdin:
        pids = line.split()
    for pid in pids:
        kill_tree(int(pid))


if __name__ == "__main__":
    _main()
