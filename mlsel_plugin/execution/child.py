"""The life of a local worker process."""

import os
import pickle
import signal
import threading
import traceback
from multiprocessing.connection import Connection
from queue import SimpleQueue

from mlsel_plugin.execution.transport import pack_outcome
from mlsel_plugin.fitting.worker import Worker
from mlsel_plugin.plan.plan import Plan

READY = b"ready"
NICENESS = 5  # every worker waits for the driver's proposals, so the driver should not wait for a core


def serve(pipe: Connection, plan: Plan | None, inherited: list[Connection]) -> None:
    """Fit until the pipe closes, which it also does when the driver is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides how a study stops
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    for other in inherited:
        other.close()
    inbox: SimpleQueue[bytes] = SimpleQueue()
    # A new thread gets a new OpenMP pool. A forked process's first thread would wait for its parent's.
    threading.Thread(target=_fit, args=(pipe, plan, inbox), daemon=True).start()
    try:
        while True:
            inbox.put(pipe.recv_bytes())
    finally:
        os._exit(0)


def _fit(pipe: Connection, plan: Plan | None, inbox: "SimpleQueue[bytes]") -> None:
    try:
        worker = Worker(plan or pickle.loads(inbox.get()))
        with worker.conditions.of_process(), worker.conditions.of_thread():
            pipe.send_bytes(READY)
            while True:
                for job in pickle.loads(inbox.get()):
                    pipe.send_bytes(pack_outcome(worker.run(job)))
    except Exception as error:
        if not isinstance(error, ConnectionError):
            traceback.print_exc()
    finally:
        os._exit(1)
