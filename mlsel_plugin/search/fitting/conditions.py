"""Give every fit the same thread limits, warning filters and scikit-learn settings, wherever it runs."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import sklearn
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

convergence_flag = threading.local()  # `unconverged` is set when this thread's fit warns of it


class Conditions:
    """The settings that fits run under. Some apply to a whole process, and some to one thread."""

    def __init__(self, threads: int, sklearn_config: dict[str, Any]) -> None:
        self.threads = threads
        self.sklearn_config = sklearn_config
        self.pools = ThreadpoolController()

    @contextmanager
    def of_process(self) -> Iterator[None]:
        """Limit BLAS threads and hide warnings. A ConvergenceWarning sets `convergence_flag`."""
        with self.pools.select(user_api="blas").limit(limits=self.threads), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", ConvergenceWarning)
            warnings.showwarning = _flag_convergence
            yield

    @contextmanager
    def of_thread(self) -> Iterator[None]:
        """Limit OpenMP and joblib threads, and apply the caller's scikit-learn settings."""
        with (
            self.pools.select(user_api="openmp").limit(limits=self.threads),
            sklearn.config_context(**self.sklearn_config),
            joblib.parallel_config("sequential" if self.threads == 1 else "threading"),
        ):
            yield


def _flag_convergence(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    if issubclass(category, ConvergenceWarning):
        convergence_flag.unconverged = True
