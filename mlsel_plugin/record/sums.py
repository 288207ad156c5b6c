"""The sums that stand in for the held-out rows. They hold no row's values, yet give every interval."""

from pydantic import Field

from mlsel_plugin.record.answer import Calibration, Part, ThresholdCurve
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
