"""What an evaluation concludes. These classes are the fields of its result, and of its JSON."""

from pydantic import Field

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.features.calibration import Calibration
from mlsel_plugin.features.gate import Bound
from mlsel_plugin.features.ranges import Ranges
from mlsel_plugin.features.subgroups import Subgroups
from mlsel_plugin.record.conclusions import Estimate, Part
from mlsel_plugin.stats.comparisons import Comparison


class Score(Estimate):
    """One model's metric on the new rows, with its 95% interval.

    `expected` is the study's estimate of the same metric, if it has one. `agrees` says whether the two
    intervals together can explain the difference. It is None if one of them is missing.
    """

    expected: Estimate | None = None
    agrees: bool | None = None
    greater_is_better: bool = False


class OwnBaseline(Part):
    """The column of predictions that a model's study had to beat, on the new rows."""

    name: str
    estimate: Estimate
    comparison: Comparison


class ModelScore(Score):
    """One model's score by the main metric. `metrics` has its score by every metric."""

    model: str
    study: str | None
    about: str | None = None  # its study's name, and the selected candidate
    version: str | None  # as models:/NAME/VERSION, if the model was found in the registry
    metrics: dict[str, Score]
    matched_rows: int | None  # the new rows that equal a row of its study; None if that is unknown
    moved: dict[str, float]  # the columns that are farthest from training, from 0 to 1
    by_position: list[str] = Field(default_factory=list)  # the columns that it got, if it names none
    against_baseline: Comparison | None = None  # the paired test against the best constant
    own_baseline: OwnBaseline | None = None
    standing: str = ""  # such as "worse than its study said"
    verdict: str = ""  # the same in a sentence, with its numbers
    unmet: list[str] = Field(default_factory=list)  # of `require`
    subgroups: Subgroups = Field(default_factory=dict)
    ranges: Ranges | None = None  # how its ranges do on the new rows, if it gives any
    calibration: Calibration | None = None  # the same of its probabilities

    @property
    def beats_baseline(self) -> bool:
        """Whether the paired test shows the model to be better than the best constant."""
        return self.against_baseline is not None and self.against_baseline.winner == self.model


class Promotion(Part):
    """Whether an alias was moved, and why. `before` and `after` are the versions that it pointed at."""

    alias: str
    promoted: bool
    reason: str
    before: str | None
    after: str | None
    failed: bool = False  # a challenger won, but the registry did not take the change
    winner: str | None = None  # the model that was found to deserve the alias
    pending: bool = False  # the alias is about to be moved. Only a killed evaluation is left so.


class Answer(Part):
    """All that follows from the models and the new rows."""

    name: str
    rows: int
    groups: int | None
    period: tuple[str, str] | None  # the first and the last time
    metric: str
    greater_is_better: bool
    positive: str | int | float | bool | None
    estimates: list[ModelScore]
    comparisons: list[Comparison]
    warnings: list[Finding]
    promotion: Promotion | None = None
    baseline: Estimate | None = None  # the best constant on these rows, by the main metric
    dropped_rows: int = 0  # those that had no target
    copies: int = 0  # the rows that count as one unit with an earlier row, which they repeat
    assumed_new: bool = False  # the user vouched for the rows, where a model's own are unknown
    require: list[Bound] | None = None
    passed: bool | None = None  # whether the first model meets `require`
    unmet: list[str] = Field(default_factory=list)
