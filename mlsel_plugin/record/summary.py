"""What a study concluded and how it was set up: the content of study.json."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.splitting.splits import Fold
from mlsel_plugin.stats.comparisons import Comparison

FORMAT = 1


class Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class Estimate(Part):
    """A mean score with its 95% interval. It is `optimistic` if the rows that gave it also made a choice."""

    value: float | None
    low: float | None
    high: float | None
    optimistic: bool = False
    approximate: bool = False


class Selected(Part):
    candidate: str
    params: dict[str, Any]
    validation: float


class FoldResult(Part):
    fold: Fold
    params: dict[str, Any] | None
    trial: int | None
    train: float | None
    validation: float | None
    test: float | None


class CandidateResult(Part):
    estimate: Estimate | None
    estimates: dict[str, Estimate]
    params: dict[str, Any] | None
    validation: float | None
    folds: list[FoldResult]
    wins: int
    error: str | None


class Baseline(Part):
    """A model that ignores the features. `skill` is the share of its error that the procedure removes."""

    estimate: Estimate
    skill: float | None
    comparison: Comparison | None


class Optimism(Part):
    """The winners' mean validation score beside their test score. A positive gap is flattery."""

    validation: float
    test: float
    gap: float


class Stability(Part):
    """The share of outer folds that chose the delivered candidate, and that chose its θ too."""

    candidate: float
    params: float


class OracleFold(Part):
    fold: int
    candidate: str
    params: dict[str, Any]
    test: float
    regret: float


class Oracle(Part):
    test: float
    regret: float
    folds: list[OracleFold]


class Permutation(Part):
    p_value: float
    scores: list[float | None]


class Conclusions(Part):
    name: str
    task: str
    metric: str
    greater_is_better: bool
    tested: bool  # whether the estimate comes from test rows
    estimate: Estimate
    estimates: dict[str, Estimate]
    selected: Selected
    candidates: dict[str, CandidateResult]
    comparisons: list[Comparison]
    baseline: Baseline | None
    optimism: Optimism | None
    stability: Stability | None
    oracle: Oracle | None
    permutation: Permutation | None
    warnings: list[Finding]

    @property
    def prefix(self) -> str:
        """What the estimate is logged under."""
        return "test" if self.tested else "val"


class DataNote(Part):
    name: str
    rows: int
    features: int | None
    columns: list[dict[str, Any]]  # each one's name, kind, zone, and whether it is categorical
    roles: dict[str, str]  # the columns that are y, groups, time and sample_weight
    groups: int | None
    classes: list[Any] | None
    positive: Any
    dropped: list[int]


class MetricNote(Part):
    name: str
    greater_is_better: bool
    scale: str
    source: str | None


class CandidateNote(Part):
    model: str
    space: Any
    sampler: str
    trials: int
    complexity: list[str]
    preprocess: str
    early_stopping: dict[str, Any] | None
    fingerprint: str


class SearchNote(Part):
    candidate: str
    fold: Fold
    sampler: str
    trials: int
    stopped: str


class Setup(Part):
    """What is known before any fit."""

    data: DataNote
    digests: dict[str, str | None]
    protocol: dict[str, Any]
    settings: dict[str, Any]
    metrics: list[MetricNote]
    candidates: dict[str, CandidateNote]
    inner_repeats: int
    assumptions: list[str]
    versions: dict[str, str]


class Assessment(Part):
    """The scores behind the estimate, from which two studies are compared."""

    winners: list[str]
    scores: dict[str, list[float | None]]
    draws: dict[str, list[float | None]]
    held_share: float
    units: int


class Summary(Part):
    format: int = FORMAT
    conclusions: Conclusions
    setup: Setup
    searches: list[SearchNote]
    assessment: Assessment
    source: dict[str, Any] | None = None  # the data section of the study file, if there was one
