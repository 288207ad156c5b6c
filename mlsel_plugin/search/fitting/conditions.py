"""Give every fit the same thread limits, warning filters and scikit-learn settings, wherever it runs."""

import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import joblib
import sklearn
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from mlsel_plugin.search.fitting.imports import once_imported
from mlsel_plugin.search.fitting.mlflow_calls import muted_mlflow

WITH_OWN_OPENMP = ("lightgbm", "xgboost")
convergence_flag = threading.local()  # `unconverged` is set when this thread's fit warns of it


class Conditions:
    """The settings that fits run under. Some apply to a whole process, and some to one thread."""

    def __init__(self, threads: int, sklearn_config: dict[str, Any]) -> None:
        self.threads = threads
        self.sklearn_config = sklearn_config
        self.pools = ThreadpoolController()
        self.limited = set(WITH_OWN_OPENMP) & set(sys.modules)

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
        """Limit OpenMP and joblib threads, apply the caller's scikit-learn settings, and mute MLflow."""
        with (
            ExitStack() as outer,
            once_imported(
                "torch", partial(self._limit_torch, outer)
            ),  # before OpenMP's limit hides its count
            self.pools.select(user_api="openmp").limit(limits=self.threads),
            sklearn.config_context(**self.sklearn_config),
            joblib.parallel_config("sequential" if self.threads == 1 else "threading"),
            muted_mlflow(),
            ExitStack() as stack,
        ):
            for package in WITH_OWN_OPENMP:
                stack.enter_context(once_imported(package, partial(self._limit_new, stack)))
            yield

    def _limit_torch(self, stack: ExitStack, torch: Any) -> None:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(self.threads)

    def _limit_new(self, stack: ExitStack, package: ModuleType) -> None:
        """Limit the threads of a package that only a fit has imported."""
        if package.__name__ not in self.limited:
            self.limited.add(package.__name__)
            self.pools = ThreadpoolController()
            stack.enter_context(self.pools.select(user_api="openmp").limit(limits=self.threads))


@contextmanager
def seeded_generators(seed: int) -> Iterator[None]:
    """Seed Python's and PyTorch's generators inside the block, and restore them afterwards."""

    def seed_torch(torch: Any) -> None:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(seed)

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        with once_imported("torch", seed_torch):
            yield


def _flag_convergence(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    if issubclass(category, ConvergenceWarning):
        convergence_flag.unconverged = True
