"""The content of study.json: how a study was set up, what it observed, and what it concluded."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import Field

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.shuffling import ShuffleCheck
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.data.text import count
from mlsel_plugin.record.conclusions import Conclusions, Part
from mlsel_plugin.stats.folds import FoldSums
from mlsel_plugin.stats.metrics.built_in import Bounds, Metric, Scale
from mlsel_plugin.stats.metrics.responses import Array
from mlsel_plugin.stats.rows import RowSums

PROCEDURE, BASELINE = "procedure", "baseline"
UNBLENDED = "best single candidate"  # what the procedure would be without its blend: each fold's favourite


def model_key(candidate: str) -> str:
    """Return a candidate's key among the models, which also include the whole procedure and the baseline."""
    return f"candidate {candidate}"


class MetricSums(Part):
    """The sums of one metric: for each model, and for each pair of models that is compared."""

    method: str
    splits: list[int] | None = None
    """The splits that count, if the metric has no value in the others."""
    is_pooled: bool = False
    """Whether each estimate is the `pooled` score, because the metric is 0/0 in some splits."""
    pooled: dict[str, float | None] = Field(default_factory=dict)
    models: dict[str, RowSums | FoldSums] = Field(default_factory=dict)
    pairs: dict[str, dict[str, RowSums | FoldSums]] = Field(default_factory=dict)

    def counted(self, model: str, scores: Sequence[float]) -> Sequence[float]:
        """Return those of a model's scores whose splits count, or its one pooled score."""
        if self.is_pooled:
            pooled = self.pooled.get(model)
            return [math.nan if pooled is None else pooled]
        return scores if self.splits is None else [scores[split] for split in self.splits]


class IntervalStatistics(Part):
    """A study's held-out rows, reduced to the sums that its intervals, tests and warnings need."""

    metrics: dict[str, MetricSums]
    effective_rows: int | None = None
    """With weights, the number of equal rows that would say as much as the held-out ones."""
    dominating_rows: int | None = None
    """The fewest rows that carry half of the procedure's loss."""
    squared_errors: dict[str, float] = Field(default_factory=dict)
    """The procedure's and the baseline's, where R² chooses."""


FORMAT = 4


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
    copies: int | None = None  # the rows that were kept in one fold with an earlier row, which they repeat


class MetricNote(Part):
    """A metric. `source` is the name that makes it again, if it has one."""

    name: str
    greater_is_better: bool
    scale: Scale
    source: str | None
    identity: str | None = None
    """Equal for two metrics that are the same, arguments and all. None if the study did not record it."""
    scorer_form: str | None = None
    """The text that makes one of scikit-learn's scorers again, if it equals a built-in metric."""
    bounds: Bounds = (None, None)
    needs_width: bool = True
    """Whether an interval of no width counts as none."""
    has_row_values: bool = True
    """Whether each row's share in the score was known. The interval's method depends on that."""

    @classmethod
    def of(cls, metric: Metric, classes: Array | None) -> Self:
        """Describe a metric of a target with these classes."""
        return cls(
            name=metric.name,
            greater_is_better=metric.greater_is_better,
            scale=metric.scale,
            source=metric.source,
            identity=metric.identity,
            scorer_form=metric.scorer_form,
            bounds=metric.bounds_for(classes),
            has_row_values=metric.has_row_values,
        )

    def is_same(self, other: "MetricNote") -> bool:
        """Return whether scores by these two metrics can be compared."""
        if (self.name, self.greater_is_better) != (other.name, other.greater_is_better):
            return False
        if self.identity and other.identity:
            return self.identity == other.identity
        return (self.source is None) == (other.source is None)

    def applied_to(self, metric: Metric) -> Metric:
        """Return the metric with the traits that it had in the study, whatever it has gained since."""
        if not self.has_row_values:
            metric = metric.with_whole_rows()
        return replace(metric, scale=self.scale, bounds=self.bounds, binary_bounds=None)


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
    is_by_name: bool = False  # a Series may carry the name of the column that it was derived from


class SearchNote(Part):
    """How many trials a search ran, and why it stopped."""

    candidate: str
    fold: Fold
    sampler: str
    trials: int
    stopped: str


class Code(Part):
    """A digest of a value with all the code that it refers to."""

    digest: str | None
    """None if a part of the value cannot be read."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions of its libraries, but for those that every study has."""
    own: dict[str, str] = Field(default_factory=dict)
    """A digest of each class and function of the user's own."""
    values: str = ""
    """A digest of the value and of the global values that those name. A fit may change these."""


class CandidateContent(Code):
    """How a candidate fits a θ."""

    version: str | None = None


class Contents(Part):
    """Digests of what decides a fit, besides the data's values, the rows and θ."""

    types: str
    sklearn_config: str
    postprocessors: str
    metrics: dict[str, Code]
    candidates: dict[str, CandidateContent]
    everything: Code
    """Of all the user's objects that the study runs: the values in its spaces and its baseline too."""


class Reuse(Part):
    """How many fits were taken from an earlier study, and why others were not."""

    study: str
    fits: int
    reasons: list[str]

    def __str__(self) -> str:
        reasons = "; ".join(self.reasons)
        if not self.fits:
            return f"No fit is reused from the study {self.study}: {reasons}."
        taken = f"Reused {count(self.fits, 'fit')} from the study {self.study}"
        return f"{taken}; {reasons}." if reasons else f"{taken}."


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
    preset: str | None = None
    """The preset that gave candidates, if that is known."""
    preset_version: int = 3
    """The edition of the presets and of `preprocess: auto` that the study began with. Resuming keeps it."""
    shuffle_checks: list[ShuffleCheck] = Field(default_factory=list)
    """How much shuffled folds flatter, by the columns that looked like a group, a time or a row number."""
    baseline: BaselineNote | None = None
    contents: Contents | None = None
    """None if it is not known that one code made all the fits. They are then never reused."""

    def with_trials(self, trials: dict[str, int]) -> Self:
        """Return a copy in which each candidate has this number of trials."""
        notes = {
            name: own.model_copy(update={"trials": trials[name]}) for name, own in self.candidates.items()
        }
        return self.model_copy(update={"candidates": notes})


class BlendNote(Part):
    """What one fold's blend learned, and its score on the inner rows that it learned that from."""

    fold: Fold
    weights: dict[str, float]
    """Those that are not 0, the heaviest first."""
    validation: float
    threshold: float | None
    shortfall: float = 0


class Assessment(Part):
    """The splits behind the estimate, and the scores on them that the table of fits does not have."""

    winners: list[str]
    """For each split, the candidate whose score goes into the estimate, or "blend"."""
    scores: dict[str, list[float | None]]
    """The winners' scores, by metric."""
    draws: dict[str, list[float | None]]
    """Their bootstrap scores on a single split, with which two studies can be paired without their rows."""
    held_share: float
    """Held-out rows per training row."""
    units: int
    """The number of groups, or else distinct rows, that are held out at least once."""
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
    thresholds_tie: bool = False
    """Whether every threshold scored the same in the search that chose the delivered one."""
    baseline_error: str | None = None
    """Why the user's own baseline has no scores."""
    constant_class: str | None = None
    """The class that the usual baseline gives every row."""
    blends: list[BlendNote] = Field(default_factory=list)
    runs: int | None = None
    """The number of runs of time, if they are the units of the interval."""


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
    analyses: list[str] = Field(default_factory=list)
    """Each has a table of its name."""
    checks: list[str] = Field(default_factory=list)
    """The codes of the warnings that were looked for after the search."""
    sums: IntervalStatistics | None = None
    reuse: Reuse | None = None
    source: dict[str, Any] | None = None  # the data section of the study file, if there was one


class Summary(RawSummary):
    """The whole of study.json."""

    conclusions: Conclusions
