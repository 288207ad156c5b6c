"""What a feature is, and how it describes its result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd
from pydantic import BaseModel, ConfigDict, TypeAdapter

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.storage import RawRecord, Record
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.plan import Analysis, Plan, Postprocessor
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut

T = TypeVar("T")
Values = Mapping[str, Any]  # a study's recorded settings, by name


class Options(BaseModel):
    """The base of a feature's settings. The docstring of each is its text in the help and in the schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Score:
    """A row of a table: a value with its 95% interval."""

    label: object
    value: float | None
    low: float | None = None
    high: float | None = None
    rows: int | None = None
    flag: str = ""
    """A word or two that mark it as a worry."""


@dataclass(frozen=True)
class ScoreTable:
    """Scores on one scale. The report draws each with its interval."""

    label_heading: str
    score_heading: str
    scores: list[Score]
    column: str | None = None
    """The column of the data that the table is about, where a section has one table for each."""
    mark: float | None = None
    """The value at which the report draws a dotted line."""
    direction: str = ""
    """What one end of the scale means, such as "better →"."""
    rank: Callable[[Score], Any] | None = None
    """Where there is no room for all, those are shown that come first by this key."""
    note: str = ""
    """Where to find the scores that are not shown, or why there are none."""

    @property
    def counts_rows(self) -> bool:
        return any(score.rows is not None for score in self.scores)

    @property
    def has_intervals(self) -> bool:
        return any(score.low is not None for score in self.scores)

    @property
    def has_flags(self) -> bool:
        return any(score.flag for score in self.scores)

    def leading(self, most: int) -> list[Score]:
        """Return the scores that there is room for, in their order."""
        places = list(range(len(self.scores)))
        if self.rank:
            ranks = list(map(self.rank, self.scores))
            places.sort(key=ranks.__getitem__)
        return [self.scores[place] for place in sorted(places[:most])]

    def left_out(self, most: int) -> str:
        """Say which scores are shown, if some or all are not."""
        if len(self.scores) <= most:
            return "" if self.scores else self.note
        return (
            f"These are the {'worst' if self.rank else 'first'} {most} of {len(self.scores):,}. {self.note}"
        )


@dataclass(frozen=True)
class Line:
    """A reference line across a chart: upright at `x`, or else level at `y`."""

    meaning: str
    x: float | None = None
    y: float | None = None


@dataclass(frozen=True)
class Band:
    """A shaded range around a curve."""

    low: Sequence[float]
    high: Sequence[float]
    meaning: str


@dataclass(frozen=True)
class Curve:
    """A chart of one curve, as plain numbers. The report draws it."""

    title: str
    x: Sequence[float] | Sequence[datetime]
    y: Sequence[float]
    x_label: str
    y_label: str
    meaning: str
    lines: Sequence[Line] = ()
    note: str = ""
    band: Band | None = None
    training: Sequence[float] | None = None
    """Where `y` is a test score, the score on the training rows."""
    y_limits: tuple[float, float] | None = None
    """Gives several charts one scale."""


@dataclass(frozen=True)
class Levels:
    """A chart of a value for each of some categories. It stands among curves, and `limits` is their scale."""

    title: str
    scores: list[Score]
    value_label: str
    limits: tuple[float, float]
    meaning: str
    range_meaning: str
    note: str = ""


@dataclass(frozen=True)
class Section:
    """All that is said of a feature's result: in the terminal, the report, the run's page and a paper."""

    title: str
    answer: list[tuple[str, str]] = field(default_factory=list)
    """Labelled lines that stand with the study's answer."""
    note: str = ""
    """How to read the tables and the charts."""
    tables: list[ScoreTable] = field(default_factory=list)
    charts: list[Curve | Levels] = field(default_factory=list)
    paper_tables: list[ScoreTable] = field(default_factory=list)
    """What the charts show, for `result.table`, where there are no `tables`."""
    methods: list[str] = field(default_factory=list)
    """Sentences for the methods paragraph."""
    warnings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class HeldRows:
    """The held-out predictions of the whole procedure and of the baseline, and the study's metrics."""

    procedure: HeldOut
    baseline: HeldOut | None
    metrics: Sequence[Metric]


@dataclass(frozen=True)
class Untruth:
    """Something in a record that does not hold. It concerns the study, or one search or trial."""

    message: str
    candidate: str | None = None
    fold: str | None = None
    trial: int | None = None


class Feature(Generic[T]):
    """A part of a study that is asked for by a setting. Only `summarize` and `describe` must be written."""

    name: ClassVar[str]
    """Its key in the JSON, its attribute of the result, and its name in `result.table(of=...)`."""
    result_type: ClassVar[Any]
    """The type of its result. It must survive JSON: numbers, texts, lists, dicts and `Part` classes."""
    options: ClassVar[type[Options] | None] = None
    """Its settings. They are recorded, and must not change on resuming."""
    warning_codes: ClassVar[tuple[str, ...]] = ()
    needs_rows: ClassVar[bool] = False
    """Whether `summarize` reads held-out rows. `verify` can then repeat it only if those were logged."""
    may_be_absent: ClassVar[bool] = False
    """Whether no setting asks for it. A stored study may then lack it, and `verify` checks what is there."""

    def is_on(self, settings: Values) -> bool:
        """Return whether the study asks for it. The methods below are called only then."""
        return bool(settings.get(self.name))

    def check(self, plan: Plan, settings: Values) -> None:
        """Refuse, before any fit, a study that it cannot serve."""

    def step(self, plan: Plan, settings: Values) -> Postprocessor | Analysis | None:
        """Return its work during the fits, if it has any."""
        return None

    def learns(self, settings: Values) -> bool:
        """Return whether it learns from the validation rows, whose scores are then too good."""
        return False

    def summarize(self, record: RawRecord, rows: HeldRows) -> T:
        """Return its result, from the record alone. `verify` repeats this."""
        raise NotImplementedError

    def describe(self, result: T, summary: Summary) -> Section:
        """Say what the result is."""
        raise NotImplementedError

    def verify(self, record: Record) -> Iterator[Untruth]:
        """Yield what else is untrue in the record."""
        yield from ()

    def run_metrics(self, result: T) -> dict[str, float]:
        """Return what the study's run gets as metrics."""
        return {}

    def frame(self, result: T) -> pd.DataFrame | None:
        """Return the result as a table. A list of parts has a row for each."""
        return pd.DataFrame(map(dict, result)) if isinstance(result, list) else None

    def attribute(self, result: T) -> object:
        """Return the result as `Result` has it."""
        return result

    def result(self, found: Conclusions) -> T | None:
        """Return its result among a study's conclusions, which is None if the study did not ask for it."""
        stored = getattr(found, self.name, None)
        return None if stored is None else self._adapter.validate_python(stored)

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self.result_type)
