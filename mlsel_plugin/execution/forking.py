"""Decide whether workers are forked or spawned.

A forked worker starts in milliseconds and a spawned one in seconds. But a fork copies the locks that other
threads hold, and would wait for them for ever.
"""

import sys
import threading
from contextlib import suppress
from pathlib import Path

from mlsel_plugin.plan.plan import Plan

UNSAFE_TO_FORK = ("torch", "jax", "tensorflow")  # they keep threads that Python cannot see


def may_fork(plan: Plan) -> bool:
    """Return whether a fork is safe: on Linux, with no other thread that could hold a lock."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    uses_polars = type(plan.data.X).__module__.startswith("polars") or _polars_has_threads()
    return not (uses_polars or any(name in sys.modules for name in UNSAFE_TO_FORK))


def _polars_has_threads() -> bool:
    """Return whether polars has started its threads. Its import, which MLflow causes, starts none."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # that thread has just ended
            if name.read_bytes().startswith((b"polars-0", b"tokio", b"async-executor")):
                return True
    return False
