"""Make the seeded Optuna sampler and study of each search."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.search.plan.spaces import Space

STUDY_NAME = "search"
PROBE_TRIALS = 30  # more than the start-up trials of any of Optuna's samplers, by default


class GridWalk(BaseSampler):
    """Proposes every point of a grid once, in order. Optuna's GridSampler shuffles, and has no branches."""

    def __init__(self, space: Space) -> None:
        self.space = space

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self.space.point(trial.number)[param_name]


class AskedStudy(optuna.Study):
    """An Optuna study for ask and tell. `exhausted` is set when the sampler has no points left."""

    exhausted = False

    def __init__(self, sampler: BaseSampler, maximize: bool) -> None:
        storage = optuna.storages.InMemoryStorage()
        optuna.create_study(
            storage=storage, study_name=STUDY_NAME, sampler=sampler, direction=direction(maximize)
        )
        super().__init__(STUDY_NAME, storage, sampler, optuna.pruners.NopPruner())

    def stop(self) -> None:
        """Note that the sampler asked to stop. Optuna's own method raises outside `optimize`."""
        self.exhausted = True


def direction(maximize: bool) -> Literal["maximize", "minimize"]:
    """Return Optuna's word for the direction of a study."""
    return "maximize" if maximize else "minimize"


def make_sampler(
    sampler: str | Callable[[int], BaseSampler], space: Space, seed: int, key: str
) -> BaseSampler:
    """Return the sampler of one search, with a seed made from the study's seed and the search's `key`."""
    digest = hashlib.sha256(f"{seed}/{key}".encode()).digest()
    own_seed = int.from_bytes(digest[:4], "little")
    if not isinstance(sampler, str):
        return sampler(own_seed)
    if sampler == "grid":
        return GridWalk(space)
    if sampler == "random":
        return RandomSampler(seed=own_seed)
    # These are the defaults of Optuna 5, but not of Optuna 4.
    return TPESampler(seed=own_seed, multivariate=True, constant_liar=True)


def check_packages(sampler: BaseSampler) -> None:
    """Refuse a sampler that needs a package that is not installed.

    Samplers import such packages only after their start-up trials. So a copy of the sampler is asked for one
    point of a small made-up study that is past those trials.
    """
    study = optuna.create_study(sampler=RandomSampler(0))
    study.optimize(_made_up_objective, n_trials=PROBE_TRIALS)
    try:
        study.sampler = copy.deepcopy(sampler)
        _made_up_objective(study.ask())
    except ImportError as error:
        raise MlselError(missing_package(error)) from None
    except Exception:  # a sampler that was made for the real space may not fit this one
        return


def missing_package(error: ImportError) -> str:
    """Return the message for a sampler that could not import a package."""
    module = error.name or getattr(error.__cause__, "name", None)
    package = module.partition(".")[0] if module else "it"
    return f"sampler: It needs a package that is missing ({one_line(error)}). Install {package}."


def _made_up_objective(trial: optuna.Trial) -> float:
    return trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Hide Optuna's log lines and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
