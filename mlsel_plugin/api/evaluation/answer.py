"""What an evaluation concludes. These classes are the fields of its result, and of its JSON."""

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.record.conclusions import Estimate, Part
from mlsel_plugin.stats.comparisons import Comparison


class Score(Estimate):
    """One model's metric on the new rows, with its 95% interval.

    `expected` is the study's estimate of the same metric, if it has one. `agrees` says whether the two
    intervals together can explain the difference. It is None if one of them is missing.
    """

    expected: Estimate | None = None
    agrees: bool | None = None


class ModelScore(Score):
    """One model's score by the main metric. `metrics` has its score by every metric."""

    model: str
    study: str | None
    about: str | None = None  # its study's name, and the selected candidate
    version: str | None  # as models:/NAME/VERSION, if the model was found in the registry
    metrics: dict[str, Score]
    matched_rows: int | None  # the new rows that equal a row of its study; None if that is unknown
    moved: dict[str, float]  # the columns that are farthest from training, from 0 to 1


class Promotion(Part):
    """Whether an alias was moved, and why. `before` and `after` are the versions that it pointed at."""

    alias: str
    promoted: bool
    reason: str
    before: str | None
    after: str | None
    failed: bool = False  # a challenger won, but the registry did not take the change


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
