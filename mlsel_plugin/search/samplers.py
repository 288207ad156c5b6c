"""One seeded Optuna study for each search."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from mlsel_plugin.plan.spaces import Space


class GridWalk(BaseSampler):
    """Every point once, in order. Optuna's own GridSampler shuffles, and knows no branches."""

    def __init__(self, space: Space) -> None:
        self.space = space

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        return self.space.point(trial.number)[param_name]


class AskedStudy(optuna.Study):
    """A study for ask and tell, in which a sampler that has run out may say so."""

    exhausted = False

    def __init__(self, sampler: BaseSampler, maximize: bool) -> None:
        storage = optuna.storages.InMemoryStorage()
        optuna.create_study(
            storage=storage, study_name="search", sampler=sampler, direction=direction(maximize)
        )
        super().__init__("search", storage, sampler, optuna.pruners.NopPruner())

    def stop(self) -> None:
        self.exhausted = True


def direction(maximize: bool) -> Any:
    return "maximize" if maximize else "minimize"


def make_sampler(sampler: Any, space: Space, seed: int, key: str) -> Any:
    own_seed = int.from_bytes(hashlib.sha256(f"{seed}/{key}".encode()).digest()[:4], "little")
    if sampler == "grid":
        return GridWalk(space)
    if isinstance(sampler, str):
        return {"tpe": TPESampler, "random": RandomSampler}[sampler](seed=own_seed)
    return sampler(own_seed)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
