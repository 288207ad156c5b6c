"""Stop a study on Ctrl-C or SIGTERM, even if an estimator catches the KeyboardInterrupt."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

Handler = Callable[[int, FrameType | None], object]
_thread = threading.local()  # `stop` is the exception that a signal raised in this thread


@contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C does, and remember either for `raise_if_stopped`.

    A handler that the program has set is still the one that decides what its signal does.
    """
    if threading.current_thread() is not threading.main_thread():  # only that thread gets signals
        yield
        return
    replaced = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        handler = signal.getsignal(number)
        if number == signal.SIGTERM and handler == signal.SIG_DFL:
            handler = signal.default_int_handler
        if callable(handler):
            replaced[number] = signal.signal(number, partial(_handle, handler))
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
        _thread.stop = None


def raise_if_stopped() -> None:
    """Raise a signal's exception again, if other code caught it. Call this before trusting a fit."""
    stop = getattr(_thread, "stop", None)
    if stop is not None:
        raise stop


def _handle(handler: Handler, number: int, frame: FrameType | None) -> None:
    """Call a signal's handler, and remember what it raises."""
    # `mlflow run` answers Ctrl-C with a SIGTERM of its own, which must not cut the clean-up short.
    if _is_cleaning_up():
        return
    try:
        handler(number, frame)
    except BaseException as stop:
        _thread.stop = stop
        raise


def _is_cleaning_up() -> bool:
    """Return whether an earlier signal's exception is being handled at this moment."""
    stop = getattr(_thread, "stop", None)
    error = sys.exception()
    while error is not None and error is not stop:
        error = error.__context__
    return error is not None
