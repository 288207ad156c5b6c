"""Ctrl-C and SIGTERM stop a study in the same way, once."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def interruptible() -> Iterator[None]:
    """`mlflow run` answers Ctrl-C with a SIGTERM of its own, which must not cut the tidying short."""
    signals = []

    def interrupt(*_: Any) -> None:
        signals.append(True)
        if len(signals) == 1:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number, usual in USUAL.items() if is_main and signal.getsignal(number) == usual]
    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, USUAL[number])
