"""The links between a study's pages."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.tracking.layout.markdown import fitted
from mlsel_plugin.tracking.layout.place import (
    DEEP_LEVELS,
    RunLocation,
    addresses,
    is_hosted,
    link,
    of_study,
    tagged,
)
from mlsel_plugin.tracking.layout.runs import LONGEST_TAG, candidate_mark, clean_key

OURS = "mlsel-"
STUDIES_VIEW = f"{OURS}studies"
STUDIES = tagged(level="study")
BY_NAME = "tags.`mlflow.runName`"  # in any order but the default one, runs are not folded under their parents
BY_KEY = "tags.`mlsel.key`"
LONGEST_HOSTED_TAG = 5000  # what MLflow's REST API promises of every store
LEVELS = ("candidate", "fold", "trial", "fit")


@dataclass(frozen=True)
class Listing:
    """Some runs in some order. `view` is the key of the saved view that adds their columns, if any does."""

    experiment: str
    condition: str
    order: str
    ascending: bool = True
    view: str | None = None


def table_link(runs: Listing, has_views: bool) -> str:
    """Return the link to a table of runs: to its saved view, or else one that only filters and sorts."""
    if has_views and runs.view:
        return link(runs.experiment, viewStateShareKey=runs.view)
    order = {"orderByKey": runs.order, "orderByAsc": str(runs.ascending).lower()}
    return link(runs.experiment, searchFilter=runs.condition, **order)


@dataclass(frozen=True)
class Links:
    """Makes the links of one study. Without saved views, a link only filters and sorts the run table."""

    plan: Plan
    place: RunLocation
    detail: str
    has_views: bool = False

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels below the study that have runs."""
        return LEVELS[: LEVELS.index(self.detail) + 1]

    def score(self, prefix: str | None = None) -> str:
        """Return the key of the metric that chooses. By default it is that of the estimate."""
        usual = "test" if self.plan.folding.outer else "val"
        return clean_key(f"{prefix or usual}_{self.plan.metric.name}")

    def studies(self) -> Listing:
        """Return all studies of the experiment, the newest first."""
        return Listing(self.place.experiment, STUDIES, "attributes.start_time", False, STUDIES_VIEW)

    def level(self, level: str) -> Listing:
        """Return all of the study's runs of one level."""
        where, view = (self._home(level), of_study(self.place.study, level)), self._view(f"{level}s")
        if level in ("candidate", "trial"):
            return Listing(*where, *self._best_first("val" if level == "trial" else None), view)
        return Listing(*where, BY_NAME if level == "fold" else BY_KEY, True, view)

    def search(self, level: str, candidate: str, fold: Fold) -> Listing:
        """Return the trials or the fits of one search."""
        mark, value = candidate_mark(candidate)
        condition = tagged(study=self.place.study, level=level, **{mark: value}, fold=str(fold))
        order = self._best_first("val") if level == "trial" else (BY_KEY, True)
        return Listing(self._home(level), condition, *order)

    def charted(self, candidate: str) -> Listing:
        """Return the trials of the search that chose the candidate's delivered θ."""
        own = self.search("trial", candidate, self.plan.folding.delivering)
        # A pruned trial's score is of its first splits alone, and would mislead beside the others.
        condition = f"{own.condition} AND {tagged(status='complete')}" if self.plan.pruner else own.condition
        view = self._view(list(self.plan.recipes).index(candidate))
        return Listing(own.experiment, condition, own.order, own.ascending, view)

    def to(self, runs: Listing) -> str:
        """Return the link to a table of runs."""
        return table_link(runs, self.has_views)

    def to_chart(self, candidate: str) -> str | None:
        """Return the link to the chart of a candidate's trials, if there is one."""
        if self.has_views and "trial" in self.levels and self.plan.recipes[candidate].trials > 1:
            return f"{self.to(self.charted(candidate))}&compareRunsMode=CHART"
        return None

    def to_run(self, level: str, key: str) -> str:
        """Return the link to a run. Its key stands for its id until `LinkResolver` knows that."""
        return link(self._home(level), f"{{{key}}}")

    def to_tables(self) -> dict[str, str | None]:
        """Return the link to the table of each level, by its title."""
        return {f"{level.title()}s": self.to(self.level(level)) for level in self.levels}

    def _home(self, level: str) -> str:
        return self.place.trials_experiment if level in DEEP_LEVELS else self.place.experiment

    def _view(self, what: object) -> str:
        return f"{OURS}{self.place.study[:12]}-{what}"

    def _best_first(self, prefix: str | None) -> tuple[str, bool]:
        return f"metrics.`{self.score(prefix)}`", not self.plan.metric.greater_is_better


class LinkResolver:
    """Makes descriptions ready for one store, where `id_of` gives the id of the run with a key."""

    def __init__(self, uri: str, id_of: Callable[[str], str]) -> None:
        self.id_of = id_of
        self.address = addresses(uri) if is_hosted(uri) else str
        self.most_bytes = LONGEST_HOSTED_TAG if is_hosted(uri) else LONGEST_TAG

    def __call__(self, description: str) -> str:
        """Return the text with ids for keys, and with full addresses where the pages are not MLflow's."""
        return fitted(re.sub(r"(?<=\]\()#/[^)]*", self._resolve, description), self.most_bytes)

    def _resolve(self, target: re.Match[str]) -> str:
        return self.address(re.sub(r"\{(.*)\}", lambda key: self.id_of(key[1]), target[0]))
