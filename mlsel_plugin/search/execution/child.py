"""The code that runs inside a local worker process."""

import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from queue import SimpleQueue

from mlsel_plugin.search.execution.transport import pack_outcome
from mlsel_plugin.search.execution.watchdog import kill_tree
from mlsel_plugin.search.fitting.worker import Worker
from mlsel_plugin.search.plan.plan import Plan

READY = b"ready"
NICENESS = 5  # every worker waits for the driver's proposals, so the driver should not wait for a core


def serve(pipe: Connection, plan: Plan | None, inherited: list[Connection]) -> None:
    """Run the jobs that come through `pipe` until it closes, and send back their outcomes.

    A forked worker gets the `plan`, and closes the driver's pipes that it `inherited`. A spawned worker reads
    the plan as its first message.
    """
    _separate_from_driver(pipe)
    for other in inherited:
        other.close()
    inbox: SimpleQueue[bytes] = SimpleQueue()
    # A new thread gets a new OpenMP pool. A forked process's first thread would wait for its parent's.
    threading.Thread(target=_run_jobs, args=(pipe, plan, inbox), daemon=True).start()
    try:
        while True:
            inbox.put(pipe.recv_bytes())
    finally:
        kill_tree(os.getpid())


def _separate_from_driver(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides how a study stops
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        os.nice(NICENESS)
        os.setpgid(0, 0)  # so that the processes that a fit starts can be killed with this one
        for number in (signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)  # a terminal would suspend a background group that uses it
        # If a fit's child kept the pipe open, the driver could wait for ever for the rest of a message.
        os.set_inheritable(pipe.fileno(), False)
        os.register_at_fork(after_in_child=pipe.close)


def _run_jobs(pipe: Connection, plan: Plan | None, inbox: SimpleQueue[bytes]) -> None:
    try:
        worker = Worker(plan or pickle.loads(inbox.get()))
        with worker.conditions.of_process(), worker.conditions.of_thread():
            pipe.send_bytes(READY)
            while True:
                for job in pickle.loads(inbox.get()):
                    pipe.send_bytes(pack_outcome(worker.run(job)))
    except ConnectionError:  # the driver is gone
        kill_tree(os.getpid())
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)
