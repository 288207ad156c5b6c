"""What a study concludes. These classes are the fields of `Result`, and of its JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.data.text import metric_name
from mlsel_plugin.stats.comparisons import Comparison


class Part(BaseModel):
    """A frozen part of study.json."""

    model_config = ConfigDict(frozen=True)


class Estimate(Part):
    """A metric's mean over the held-out splits, and its 95% interval from `low` to `high`.

    It is `optimistic` if the rows that gave it also made a choice, and `approximate` if they are in time
    order. `method` says what the interval rests on: "rows" or "folds". `pooled` is the metric of all held-out
    rows at once. Splits in which the metric has no value are left out of the mean.
    """

    value: float | None
    low: float | None
    high: float | None
    optimistic: bool = False
    approximate: bool = False
    method: str = "folds"
    pooled: float | None = None


class Selected(Part):
    """The delivered candidate, its θ, and the validation score that chose it.

    Of a blend, `candidate` and `params` are the heaviest member's.
    """

    candidate: str
    params: dict[str, Any]
    validation: float
    threshold: float | None = None
    """With the setting `threshold`, the value from which the delivered model calls a row positive."""
    weights: dict[str, float]
    """The weight of each candidate in the delivered model, the heaviest first. Those of 0 are left out."""


class FoldResult(Part):
    """What one search chose, and how that scored. `group` is set where the fold holds out one group."""

    fold: Fold
    params: dict[str, Any] | None
    trial: int | None
    train: float | None
    validation: float | None
    test: float | None
    group: str | None = None
    threshold: float | None = None


class CandidateResult(Part):
    """One candidate's estimates, its final θ, its folds, and how many of those it won on validation."""

    estimate: Estimate | None
    estimates: dict[str, Estimate]
    params: dict[str, Any] | None
    validation: float | None
    folds: list[FoldResult]
    wins: int
    error: str | None


class Baseline(Part):
    """The model to beat. `skill` is the share of its error that the procedure removes.

    `name` describes the user's own baseline. It is None for the usual one, which ignores the features.
    """

    estimate: Estimate
    skill: float | None
    comparison: Comparison | None
    name: str | None = None


class BlendFold(Part):
    """The weights that one fold learned, and how its blend scored."""

    fold: Fold
    weights: dict[str, float]
    validation: float
    test: float | None
    threshold: float | None


class Blending(Part):
    """The blend beside the best single candidate, which is what the study would give without it."""

    single: Estimate
    """Each fold took the candidate that was best on its validation rows."""
    comparison: Comparison | None
    folds: list[BlendFold]


class Optimism(Part):
    """The winners' mean validation score beside their test score. `gap` is how much worse the test was."""

    validation: float
    test: float
    gap: float


class Stability(Part):
    """The share of outer folds that chose the delivered candidate, and that chose its θ too."""

    candidate: float
    params: float


class OracleFold(Part):
    """The θ with the best test score in one fold, and how far the chosen one fell short of it."""

    fold: int
    candidate: str
    params: dict[str, Any]
    test: float
    regret: float


class Oracle(Part):
    """The mean test score and regret of choosing θ with the test rows in view."""

    test: float
    regret: float
    folds: list[OracleFold]


class Permutation(Part):
    """The estimates on shuffled targets, and the share of them that did as well as the real one."""

    p_value: float
    scores: list[float | None]


class Conclusions(Part):
    """All that follows from a record. Beside these fields, it has each feature's result under its name."""

    model_config = ConfigDict(frozen=True, extra="allow")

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
    contenders: list[str]
    baseline: Baseline | None
    optimism: Optimism | None
    stability: Stability | None
    oracle: Oracle | None
    permutation: Permutation | None
    blend: Blending | None = None
    warnings: list[Finding]

    @property
    def prefix(self) -> str:
        """The start of the estimate's key in MLflow."""
        return "test" if self.tested else "val"

    def score_name(self, metric: str | None = None) -> str:
        """Return a name such as "Test RMSE"."""
        return f"{'Test' if self.tested else 'Validation'} {metric_name(metric or self.metric)}"
