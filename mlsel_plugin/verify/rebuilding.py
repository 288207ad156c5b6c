"""What the checks share: a problem, a tolerance, and a plan made again from a record."""

import math
from dataclasses import dataclass
from typing import Any

import sklearn

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.metrics.built_in import Metric
from mlsel_plugin.plan.plan import Plan, Recipe
from mlsel_plugin.record.record import Record
from mlsel_plugin.splitting.protocols import NestedCV


@dataclass(frozen=True)
class Problem:
    key: str  # of the run that it concerns
    message: str
    run_id: str | None = None


def agree(a: float | None, b: float | None, tolerance: float = 1e-9) -> bool:
    a, b = (math.nan if value is None else value for value in (a, b))
    return math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-15) or not (math.isfinite(a) or math.isfinite(b))


def column(record: Record, part: str, metric: str) -> str:
    return part if metric == record.conclusions.metric else f"{part}_{metric}"


def plan_of(record: Record, data: Dataset, metrics: list[Metric], recipes: dict[str, Recipe]) -> Plan:
    settings: dict[str, Any] = record.setup.settings
    kept = {name: settings[name] for name in ("rule", "final", "seed", "batch", "threads")}
    protocol = NestedCV(gap=record.setup.protocol["gap"])  # the splits are drawn, so only its gap is read
    return Plan(
        data, recipes, protocol, record.folding, metrics, pruner=None, oracle=False, permutations=0,
        shortcuts=False, sklearn_config=sklearn.get_config(), **kept,
    )  # fmt: skip
