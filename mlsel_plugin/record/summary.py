"""The content of study.json: how a study was set up, what it observed, and what it concluded."""

from typing import Any, Self

from pydantic import Field

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.record.code_digests import Code
from mlsel_plugin.record.conclusions import Calibration, Conclusions, Part, ThresholdCurve
from mlsel_plugin.stats.folds import FoldSums
from mlsel_plugin.stats.rows import RowSums
from mlsel_plugin.stats.subgroups import SubgroupSums

PROCEDURE, BASELINE = "procedure", "baseline"


def model_key(candidate: str) -> str:
    """Return a candidate's key among the models, which also include the whole procedure and the baseline."""
    return f"candidate {candidate}"


class MetricSums(Part):
    """The sums of one metric: for each model, and for each pair of models that is compared."""

    method: str
    pooled: dict[str, float | None] = Field(default_factory=dict)
    models: dict[str, RowSums | FoldSums] = Field(default_factory=dict)
    pairs: dict[str, dict[str, RowSums | FoldSums]] = Field(default_factory=dict)


class Sums(Part):
    """The sums of a study."""

    metrics: dict[str, MetricSums]
    effective_rows: int | None = None
    """With weights, the number of equal rows that would say as much as the held-out ones."""
    dominating_rows: int | None = None
    """The fewest rows that carry half of the procedure's loss."""
    squared_errors: dict[str, float] = Field(default_factory=dict)
    """The procedure's and the baseline's, where R² chooses."""
    subgroups: dict[str, list[SubgroupSums]] = Field(default_factory=dict)
    """The procedure's, by declared column, in the metric that chooses."""
    calibration: Calibration | None = None
    threshold_curve: ThresholdCurve | None = None


FORMAT = 2


class DataNote(Part):
    """The size of the data, and the role of each column."""

    name: str
    rows: int
    features: int | None
    columns: list[dict[str, Any]]  # each one's name, kind, zone, and whether it is categorical
    roles: dict[str, str]  # the columns that are y, groups, time and sample_weight
    groups: int | None
    classes: list[Any] | None
    positive: Any
    dropped: list[int]
    subgroups: tuple[str, ...] = ()


class MetricNote(Part):
    """A metric. `source` is the name that makes it again, if it has one."""

    name: str
    greater_is_better: bool
    scale: str
    source: str | None


class CandidateNote(Part):
    """A candidate in plain values."""

    model: str
    space: Any
    sampler: str
    trials: int
    complexity: list[str]
    preprocess: str
    early_stopping: dict[str, Any] | None
    fingerprint: str
    features: list[Label] | None = None  # its own columns, if it does not use them all


class BaselineNote(Part):
    """The user's own baseline: a column of predictions, or else an estimator."""

    name: str
    column: str | None
    fingerprint: str


class SearchNote(Part):
    """How many trials a search ran, and why it stopped."""

    candidate: str
    fold: Fold
    sampler: str
    trials: int
    stopped: str


class CandidateContent(Part):
    """Digests of how a candidate fits a θ. `code` is None if it could not be read."""

    model: str
    code: Code | None


class Contents(Part):
    """Digests of what decides a fit, besides the data's values, the rows and θ."""

    types: str
    sklearn_config: str
    metrics: dict[str, Code | None]
    candidates: dict[str, CandidateContent]


class Reuse(Part):
    """How many fits were taken from an earlier study, and why others were not."""

    study: str
    fits: int
    reasons: list[str]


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
    baseline: BaselineNote | None = None
    contents: Contents | None = None
    """None if it is not known that one code made all the fits. They are then never reused."""

    def with_trials(self, trials: dict[str, int]) -> Self:
        """Return a copy in which each candidate has this number of trials."""
        notes = {
            name: own.model_copy(update={"trials": trials[name]}) for name, own in self.candidates.items()
        }
        return self.model_copy(update={"candidates": notes})


class Assessment(Part):
    """The splits behind the estimate, and the scores on them that the table of fits does not have."""

    winners: list[str]
    """For each split, the candidate whose score goes into the estimate."""
    scores: dict[str, list[float | None]]
    """The winners' scores, by metric."""
    draws: dict[str, list[float | None]]
    """Their bootstrap scores on a single split, with which two studies can be paired without their rows."""
    held_share: float
    """Held-out rows per training row."""
    units: int
    """The number of groups, or else rows, that are held out at least once."""
    assessed: list[str]
    """The candidates that were scored on every split."""
    baseline: dict[str, list[float | None]] | None
    permutations: list[float | None]
    groups: list[str | None]
    """For each split that holds out a single group, its label."""
    at_bound: list[str]
    """The delivered θ's parameters that are at a limit of the model itself."""
    thresholds_scores: bool = False
    """Whether the delivered threshold is compared with a model's raw scores, and not with probabilities."""
    baseline_error: str | None = None
    """Why the user's own baseline has no scores."""


class RawSummary(Part):
    """All of study.json but the conclusions."""

    format: int = FORMAT
    name: str
    task: str
    setup: Setup
    findings: list[Finding]
    """The warnings that were given before the search. They rest on the features, which no record has."""
    searches: list[SearchNote]
    assessment: Assessment
    sums: Sums | None = None
    reuse: Reuse | None = None
    source: dict[str, Any] | None = None  # the data section of the study file, if there was one


class Summary(RawSummary):
    """The whole of study.json."""

    conclusions: Conclusions
