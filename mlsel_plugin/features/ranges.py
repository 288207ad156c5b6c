"""A range for each prediction. Each fold learns one rule, and its test rows show how often that holds."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.data.text import count, number
from mlsel_plugin.errors import MlselError
from mlsel_plugin.features.feature import Feature, HeldRows, Options, Score, ScoreTable, Section, Values
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.held_out import read_subgroups
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth
from mlsel_plugin.stats.ranges import fewest_rows
from mlsel_plugin.stats.rows import LEAST_INFLATION, UNMEASURED_INFLATION
from mlsel_plugin.stats.subgroups import FEWEST_ROWS, SubgroupMethod
from mlsel_plugin.stats.units import runs_of_time

FIFTHS = ("lowest fifth", "second fifth", "middle fifth", "fourth fifth", "highest fifth")
TOO_MANY_MISSES = 1.25  # times the promised share: with enough rows, any shortfall at all is significant
Members = Sequence[tuple[Label, Rows]]  # each subgroup's label and rows


class RangesOptions(Options):
    ranges: float | None = Field(None, gt=0, lt=1)
    """For a regression, give each prediction a range that holds this share of the targets, such as 0.9."""

    @field_validator("ranges", mode="before")
    @classmethod
    def _take_false_as_off(cls, level: object) -> object:
        if level is True:
            raise ValueError("Give the share of the targets that a range should hold, such as 0.9")
        return None if level is False else level


class Coverage(Part):
    """The share of some rows whose target is in its range, with the 95% interval from `low` to `high`.

    `width` is the mean width of their ranges. They are `too_narrow` if they clearly miss more often than
    they should.
    """

    rows: int
    coverage: float
    low: float | None
    high: float | None
    width: float
    too_narrow: bool


class SubgroupCoverage(Coverage):
    """The same for one subgroup. `group` is None for the gaps."""

    group: Label


class Ranges(Coverage):
    """How ranges that aim at `level` do on held-out rows: in all, by the prediction, and by subgroup."""

    level: float
    fifths: list[SubgroupCoverage]
    subgroups: dict[str, list[SubgroupCoverage]]

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({self.low:.1%} to {self.high:.1%})"
        return (
            f"{_percent(self.level)} ranges hold {self.coverage:.1%} of the targets{interval}, and are "
            f"{number(self.width)} wide on average"
        )


def _is_inside(truth: Truth, responses: Responses) -> Array:
    return np.asarray((responses["low"] <= truth.y) & (truth.y <= responses["high"]))


def _width(_: Truth, responses: Responses) -> Array:
    return np.asarray(responses["high"] - responses["low"])


COVERAGE = Metric("coverage", True, "proportion", by_row=_is_inside, bounds=(0, 1))
WIDTH = Metric("width", False, "loss", by_row=_width)


def measure_ranges(
    level: float, held: HeldOut, columns: Mapping[str, Members], time: Rows | None, groups_column: str | None
) -> Ranges:
    """Measure the ranges among a model's responses, in all and in the subgroups of these columns."""
    inflation = 1.0
    if len(held.splits) > 1:
        # Folds that learn from each other's rows land near the level, however far off those rows are.
        inflation = UNMEASURED_INFLATION if time is None else LEAST_INFLATION
    hits, widths = (SubgroupMethod(metric, held, inflation, 0) for metric in (COVERAGE, WIDTH))
    is_held = np.bincount(held.rows, minlength=0 if time is None else len(time)) > 0

    def each_of(members: Members, groups: Rows | None) -> Iterator[SubgroupCoverage]:
        for label, rows in members:
            own, width = (method.of_rows(label, rows, groups, None) for method in (hits, widths))
            if own is None or width is None or own.value is None:
                continue  # none of these rows was held out, or has any weight
            # Misses that crowd into some periods widen the interval, but they are drift and no chance.
            is_short = own.can_be_tested and own.high is not None and own.high < level
            has_runs = runs_of_time(rows[is_held[rows]], time) is not None
            spread = hits.of_rows(label, rows, groups, time) if has_runs else None
            yield SubgroupCoverage(
                **(spread or own).model_dump(include={"group", "rows", "low", "high"}),
                coverage=own.value,
                width=width.value or 0,
                too_narrow=is_short and 1 - own.value > TOO_MANY_MISSES * (1 - level),
            )

    (whole,) = each_of([(None, np.unique(held.rows))], held.groups)
    return Ranges(
        **whole.model_dump(exclude={"group"}),
        level=level,
        fifths=list(each_of(_fifths(held), held.groups)),
        # Within one group, the question is about that group, and so its rows are the units.
        subgroups={
            column: list(each_of(members, None if column == groups_column else held.groups))
            for column, members in columns.items()
        },
    )


def _fifths(held: HeldOut) -> Members:
    prediction = np.concatenate([split.responses["prediction"] for split in held.splits])
    in_order = pd.Series(prediction).groupby(held.rows).mean().sort_values(kind="stable").index.to_numpy()
    if len(in_order) < len(FIFTHS) * FEWEST_ROWS:
        return []
    return list(zip(FIFTHS, np.array_split(in_order, len(FIFTHS)), strict=True))


def without_private(ranges: Ranges, roles: Mapping[str, str]) -> Ranges:
    """Private rows keep back the groups, the ids, the times and any small subgroup."""
    private = [roles.get(role) for role in ("groups", "id", "time")]
    subgroups = {
        column: [each for each in own if each.rows >= FEWEST_ROWS]
        for column, own in ranges.subgroups.items()
        if column not in private
    }
    return ranges.model_copy(update={"subgroups": subgroups})


def warnings_of(ranges: Ranges, owner: str = "The") -> list[Finding]:
    """Return a warning if the ranges miss clearly more often than they should."""
    if not ranges.too_narrow:
        return []
    message = (
        f"{owner} {ranges}. That is too narrow: these rows differ from those that the ranges were learned "
        "from, as under drift. Count on the measured share."
    )
    return [Finding("narrow_ranges", message)]


class RangesFeature(Feature[Ranges]):
    """search/ranging.py learns the ranges, once each fold has its model."""

    name = "ranges"
    result_type = Ranges
    options = RangesOptions
    warning_codes = ("narrow_ranges",)
    needs_rows = True

    def check(self, plan: Plan, settings: Values) -> None:
        data, level = plan.data, settings["ranges"]
        if data.task != "regression":
            raise MlselError(
                "ranges: They are for a regression, and this is a classification. Remove it. For how sure a "
                "class is, use its probability, with `calibrate`."
            )
        if data.y.ndim > 1:
            raise MlselError("ranges: They are for one target. Remove it, or run a study for each target.")
        if not plan.folding.outer:
            raise MlselError("ranges: They are tested on test rows, and there are none. Set a test fraction.")
        for splits in plan.folding.inner.values():
            held = np.unique(np.concatenate([split.held for split in splits]))
            rows = np.count_nonzero(Truth.of(data, held).row_weights)
            if rows < fewest_rows(level):
                raise MlselError(
                    f"ranges: {_percent(level)} ranges need {fewest_rows(level):,} validation rows, and a "
                    f"search has {count(int(rows), 'row')}. Ask for less, or hold out more rows."
                )

    def summarize(self, record: RawRecord, rows: HeldRows) -> Ranges:
        setup, table, declared = record.setup, record.table("subgroups"), record.table("rows")
        roles = setup.data.roles
        names = [*setup.data.subgroups, *([roles["time"]] if "time" in roles else [])]
        columns = {name: read_subgroups(table, name) for name in names} if table else {}
        time = declared["time"].to_numpy() if declared and "time" in roles else None
        ranges = measure_ranges(setup.settings["ranges"], rows.procedure, columns, time, roles.get("groups"))
        return ranges if setup.settings["log_rows"] else without_private(ranges, roles)

    def describe(self, result: Ranges, summary: Summary) -> Section:
        tables = [_table(result, "Prediction", result.fifths, None)] if result.fifths else []
        tables += [_table(result, "Subgroup", own, column) for column, own in result.subgroups.items() if own]
        return Section(
            "Ranges",
            answer=[("Ranges", str(result))],
            note=f"The share of held-out targets that lie in their {_percent(result.level)} range. The level "
            "is aimed at over all rows, and not in each part of them.",
            tables=tables,
            methods=[
                f"{_percent(result.level)} prediction ranges were learned within each outer split from its "
                "validation errors, each divided by the size of error that randomised trees predicted out of "
                "bag (normalised conformal prediction, with each tail apart). They held "
                f"{result.coverage:.1%} of the test targets, with a mean width of {number(result.width)}."
            ],
            warnings=warnings_of(result),
        )

    def run_metrics(self, result: Ranges) -> dict[str, float]:
        return {"range_coverage": result.coverage, "range_width": result.width}

    def frame(self, result: Ranges) -> pd.DataFrame:
        columns = [("prediction", result.fifths), *result.subgroups.items()]
        parts = [(column, each) for column, own in columns for each in own]
        frame = pd.DataFrame({"column": column, "group": None} | dict(each) for column, each in parts)
        # A gap must not turn 1 into 1.0.
        return frame.assign(group=pd.Series([each.group for _, each in parts], dtype=object))


def _table(ranges: Ranges, heading: str, parts: list[SubgroupCoverage], column: str | None) -> ScoreTable:
    scores = [
        Score(each.group, each.coverage, each.low, each.high, each.rows, "too narrow" * each.too_narrow)
        for each in parts
    ]
    return ScoreTable(
        heading,
        "Coverage",
        scores,
        column=column,
        mark=ranges.level,
        direction="← too narrow",
        rank=lambda score: (not score.flag, (score.rows or 0) < FEWEST_ROWS, score.value),
        note="--json and result.ranges give all.",
    )


def _percent(level: float) -> str:
    return f"{100 * level:g}%"
