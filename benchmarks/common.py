"""A scratch folder, a stopwatch and a table."""

import contextlib
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

CORES = 2


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """The working folder for stores, artifacts and journals, gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="mlsel-benchmark-") as folder, contextlib.chdir(folder):
        os.environ["MLSEL_HOME"] = str(Path(folder, "journals"))
        yield Path(folder)


def new_store(name: str) -> str:
    from mlsel_plugin.tracking.store.connection import connect

    uri = f"sqlite:///{Path(name).absolute()}.db"
    connect(uri, may_create=True)
    return uri


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextlib.contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Gives a function that returns, after the block, how many seconds the block took."""
    started = time.perf_counter()
    yield lambda: ended - started
    ended = time.perf_counter()


def cpu_seconds() -> np.ndarray:
    """Of ended workers, of this thread, and of this process's other threads."""
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array(
        [workers.ru_utime + workers.ru_stime, time.thread_time(), time.process_time() - time.thread_time()]
    )


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
