"""The held-out score in each subgroup of a column, beside the baseline's on the same rows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.data.text import count, listed, metric_name, number, quoted, shorten
from mlsel_plugin.errors import MlselError, suggest
from mlsel_plugin.features.feature import Feature, HeldRows, Score, ScoreTable, Section, Values
from mlsel_plugin.record.conclusions import Conclusions, Part
from mlsel_plugin.record.held_out import held_out_models, logged_metric, read_subgroups, reported_metric
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.record.storage import RawRecord, Record
from mlsel_plugin.record.summary import BASELINE, PROCEDURE, Summary
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.comparisons import SIGNIFICANT, StudentT, holm
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.constants import held_constant
from mlsel_plugin.stats.metrics.constraints import Constraint
from mlsel_plugin.stats.rows import LEAST_INFLATION, RowSums
from mlsel_plugin.stats.subgroups import FEWEST_ROWS, SubgroupMethod, SubgroupSums, against_others

LEAST_EXCESS = 0.1  # of the others' error: with enough rows, any difference at all is significant
MOST_NAMED = 4


class Subgroup(Part):
    """The metric over one subgroup's held-out rows, and its 95% interval. `group` is None for the gaps.

    `baseline` is the baseline's score on the same rows, and `skill` the share of its error that the model
    removes there. `others` is the mean score of the column's other subgroups. `p_holm` tests whether this one
    is worse than that, and allows for all that were tested. A subgroup that is too small to test has neither.
    """

    group: Label
    rows: int
    value: float | None
    low: float | None
    high: float | None
    baseline: float | None = None
    skill: float | None = None
    others: float | None = None
    p_holm: float | None = None
    clearly_worse: bool = False
    """Whether it loses to the baseline, or is worse than the others by more than the baseline explains."""
    loses_to_baseline: bool = False


Subgroups = dict[str, list[Subgroup]]  # by column
Gaps = dict[tuple[str, int], StudentT]  # by column and position


@dataclass(frozen=True)
class Measured:
    """The model and the baseline on one subgroup's rows."""

    model: SubgroupSums
    baseline: SubgroupSums | None = None
    difference: StudentT | None = None  # the model's score minus the baseline's


class SubgroupsFeature(Feature[Subgroups]):
    """The data declares the columns, so it has no setting of its own."""

    name = "subgroups"
    result_type = Subgroups
    warning_codes = ("worse_subgroup",)
    needs_rows = True

    def is_on(self, settings: Values) -> bool:
        return True

    def check(self, plan: Plan, settings: Values) -> None:
        if plan.data.subgroups and plan.metric.scorer:
            raise MlselError(
                f'subgroups: They are scored from the predictions of one target, and "{plan.metric.name}" '
                "needs the model itself here. Choose by a metric's name or by make_scorer, or remove "
                "subgroups."
            )

    def summarize(self, record: RawRecord, rows: HeldRows) -> Subgroups:
        """Private rows keep back the groups, and any small subgroup."""
        setup = record.setup
        measured = {}
        for column in setup.data.subgroups:
            measured[column] = _measure(record, column, rows.metrics[0], rows)
            if not setup.settings["log_rows"]:
                is_private = column in (setup.data.roles.get("groups"), setup.data.roles.get("id"))
                large = [each for each in measured[column] if each.model.rows >= FEWEST_ROWS]
                measured[column] = [] if is_private else large
        return judged(measured, rows.metrics[0])

    def describe(self, result: Subgroups, summary: Summary) -> Section:
        found = summary.conclusions
        if not result:
            return Section("Subgroups")
        note = (
            f"The {metric_name(found.metric)} over each subgroup's held-out rows. One is flagged if it "
            "clearly loses to the baseline, or is clearly worse than the others, allowing for how many were "
            "looked at."
        )
        if not summary.setup.settings["log_rows"]:
            note += " Small subgroups are left out, as the rows are private."
        methods = [f"Held-out rows were also scored in the subgroups of {quoted(result)}."]
        if _tested(result):
            methods.append(
                "Each subgroup that was large enough was tested against the others and against the baseline, "
                "with Holm's correction."
            )
        tables = [_table(column, own, found) for column, own in result.items()]
        return Section(
            "Subgroups", note=note, tables=tables, methods=methods, warnings=list(_warnings(result, found))
        )

    def frame(self, result: Subgroups) -> pd.DataFrame:
        groups = [(column, each) for column, own in result.items() for each in own]
        frame = pd.DataFrame({"column": column, **dict(each)} for column, each in groups)
        # A gap must not turn 1 into 1.0.
        return frame.assign(group=pd.Series([each.group for _, each in groups], dtype=object))


def breakdown(
    record: Record, column: str, metric: str | None, scorer: Metric | None = None
) -> list[Subgroup]:
    """Return the subgroups of any column that the record knows, in any metric that it reports.

    `scorer` is that metric itself, where the caller still has it.
    """
    setup = record.setup
    column = _column(record, str(column))
    note = reported_metric(record, metric)
    stored = None
    if note is setup.metrics[0]:
        stored = (SubgroupsFeature().result(record.conclusions) or {}).get(column)
    if stored is not None and setup.settings["log_rows"]:
        return stored
    has_rows = record.table("subgroups") is not None
    scorer = scorer or logged_metric(record, note)
    if has_rows and scorer.needs:
        models = held_out_models(record, Searches(record))
        baseline = models.get(BASELINE)
        is_other_metric = note is not setup.metrics[0] and not scorer.scorer
        if is_other_metric and setup.baseline is None:  # the study's constant suits its first metric
            baseline = held_constant(scorer, models[PROCEDURE], Constraint.of(setup.settings["threshold"]))
        rows = HeldRows(models[PROCEDURE], baseline, [scorer])
        return judged({column: _measure(record, column, scorer, rows)}, scorer)[column]
    if stored:
        return stored
    if has_rows and (note.source or scorer.scorer):
        raise MlselError(
            f'"{note.name}" needs the model itself, so it has no subgroups. Name another metric.'
        )
    if has_rows:
        raise MlselError(
            f'"{note.name}" is a scorer of your own, which a logged study does not keep. Ask the result that '
            "mlsel.run returns, or name a built-in metric."
        )
    if setup.settings["log_rows"]:
        raise MlselError(f'The study was stored without the values of "{column}". Run it again.')
    raise MlselError(
        f'The study ran with log_rows off, so it did not log these scores of "{column}". Ask the result '
        "that mlsel.run returns."
    )


def judged(measured: Mapping[str, list[Measured]], metric: Metric) -> Subgroups:
    """Test each subgroup against the others and the baseline, with Holm's correction over all columns."""
    gaps: Gaps = {}
    relative_gaps: Gaps = {}
    differences: Gaps = {}
    for column, own in measured.items():
        gaps |= {(column, k): gap for k, gap in against_others([each.model for each in own]).items()}
        relative = [_relative_error(each, metric) for each in own]
        relative_gaps |= {(column, k): gap for k, gap in against_others(relative).items()}
        differences |= {(column, k): each.difference for k, each in enumerate(own) if each.difference}
    worse_than_others = _p_holm(gaps, metric)
    worse_than_baseline = _p_holm(differences, metric)

    def subgroup(key: tuple[str, int], own: Measured) -> Subgroup:
        value = own.model.value
        baseline = own.baseline.value if own.baseline else None
        loses = worse_than_baseline.get(key, 1) < SIGNIFICANT
        others = None
        is_worse = False
        if key in gaps and value is not None:
            others = value - gaps[key].centre
            is_large = metric.loss(gaps[key].centre) > LEAST_EXCESS * abs(metric.error(others) or others)
            # A target that varies more there makes any model err more.
            is_explained = key in relative_gaps and relative_gaps[key].chance_above(0) < 1 - SIGNIFICANT
            is_worse = worse_than_others[key] < SIGNIFICANT and is_large and not is_explained
        return Subgroup(
            **own.model.model_dump(include={"group", "rows", "value", "low", "high"}),
            baseline=baseline,
            skill=metric.skill(value, baseline),
            others=others,
            p_holm=worse_than_others.get(key),
            clearly_worse=bool(is_worse or loses),
            loses_to_baseline=loses,
        )

    return {
        column: [subgroup((column, k), each) for k, each in enumerate(own)]
        for column, own in measured.items()
    }


def _measure(record: RawRecord, column: str, metric: Metric, rows: HeldRows) -> list[Measured]:
    table = record.table("subgroups")
    declared = record.table("rows")
    seed = record.setup.settings["seed"]
    assert table is not None
    roles = {name: declared[name].to_numpy() for name in declared.column_names} if declared else {}
    # Within one group, the question is about that group, and so its rows are the units.
    groups = None if column == record.setup.data.roles.get("groups") else roles.get("group")
    inflation = _inflation(record, metric)
    model = SubgroupMethod(metric, rows.procedure, inflation, seed)
    baseline = None
    if rows.baseline and rows.baseline.splits:
        baseline = SubgroupMethod(metric, rows.baseline, inflation, seed)
    found = (
        measure_subgroup(model, baseline, label, own, groups, roles.get("time"))
        for label, own in read_subgroups(table, column)
    )
    return list(filter(None, found))


def measure_subgroup(
    model: SubgroupMethod,
    baseline: SubgroupMethod | None,
    label: Label,
    rows: Rows,
    groups: Rows | None,
    time: Rows | None,
) -> Measured | None:
    """Return the model and the baseline on these rows, or None if none of them was held out."""
    ours = model.of_rows(label, rows, groups, time)
    theirs = baseline.of_rows(label, rows, groups, time) if baseline else None
    if ours is None:
        return None
    if not (baseline and theirs and ours.can_be_tested and theirs.can_be_tested):
        return Measured(ours, theirs)
    if model.metric.has_row_values:
        variance = model.paired_variance(baseline, rows, groups, time)
    else:
        variance = (ours.variance or 0) + (theirs.variance or 0)
    difference = (ours.value or 0) - (theirs.value or 0)
    return Measured(ours, theirs, StudentT(difference, math.sqrt(variance), ours.degrees))


def _inflation(record: RawRecord, metric: Metric) -> float:
    """Return the factor that the study's own interval has for the learner's instability."""
    whole = record.summary.sums.metrics[metric.name].models.get(PROCEDURE) if record.summary.sums else None
    if isinstance(whole, RowSums):
        return whole.inflation
    return LEAST_INFLATION if len(record.folding.assessed) > 1 else 1


def _relative_error(own: Measured, metric: Metric) -> SubgroupSums:
    """Return the sums of the logarithm of the model's error over the baseline's."""
    logs = []
    variance = 0.0
    for sums in (own.model, own.baseline):
        error = metric.error(sums.value) if sums and sums.value is not None else None
        if not (sums and sums.variance is not None and error and error > 0):
            return own.model.model_copy(update={"variance": None})
        logs.append(math.log(error))
        variance += sums.variance / error**2
    return own.model.model_copy(update={"value": logs[0] - logs[1], "variance": variance})


def _p_holm(gaps: Gaps, metric: Metric) -> dict[tuple[str, int], float]:
    """Return the p-value of each gap being on the bad side of 0."""
    chances = [
        gap.chance_below(0) if metric.greater_is_better else gap.chance_above(0) for gap in gaps.values()
    ]
    return dict(zip(gaps, holm([1 - chance for chance in chances]), strict=True))


def _tested(result: Subgroups) -> int:
    return len([each for own in result.values() for each in own if each.p_holm is not None])


def _table(column: str, groups: list[Subgroup], found: Conclusions) -> ScoreTable:
    scores = []
    for each in groups:
        flag = "clearly worse" if each.clearly_worse else ""
        if each.loses_to_baseline:
            flag = "loses to the baseline"
        scores.append(Score(each.group, each.value, each.low, each.high, each.rows, flag))
    return ScoreTable(
        "Subgroup",
        found.score_name(),
        scores,
        column=column,
        mark=found.estimate.value,
        direction="better →" if found.greater_is_better else "← better",
        rank=partial(_flagged_then_worst, found.greater_is_better),
        note="--json and result.by give all." if groups else "No subgroup is logged, since log_rows is off.",
    )


def _flagged_then_worst(greater_is_better: bool, score: Score) -> tuple[bool, bool, float]:
    says_little = score.value is None or (score.rows or 0) < FEWEST_ROWS
    value = score.value or 0
    return not score.flag, says_little, value if greater_is_better else -value


def _warnings(result: Subgroups, found: Conclusions) -> Iterator[Finding]:
    """Warn once for each column that has clearly worse subgroups."""
    for column, own in result.items():
        worse = sorted((each for each in own if each.clearly_worse), key=_gravest_first)
        if not worse:
            continue
        named = listed([_against(each) for each in worse], MOST_NAMED)
        yield Finding(
            "worse_subgroup",
            f'The {found.metric} is clearly worse where "{column}" {named}. This allows for the '
            f"{_tested(result):,} subgroups that were tested.",
        )


def _gravest_first(subgroup: Subgroup) -> tuple[bool, float]:
    excess = abs((subgroup.value or 0) - (subgroup.others or 0))
    return not subgroup.loses_to_baseline, -excess


def _against(subgroup: Subgroup) -> str:
    where = "is missing" if subgroup.group is None else f'is "{shorten(str(subgroup.group), 200)}"'
    other = f"{number(subgroup.others)} elsewhere"
    if subgroup.loses_to_baseline:
        other = f"the baseline's {number(subgroup.baseline)} there"
    return f"{where} ({count(subgroup.rows, 'row')}: {number(subgroup.value)} against {other})"


def _column(record: Record, name: str) -> str:
    """The words "groups" and "time" also stand for the columns with those roles."""
    data = record.setup.data
    roles = {role: data.roles[role] for role in ("groups", "time") if role in data.roles}
    known = [*data.subgroups, *roles.values()]
    if name in known:
        return name
    if name in roles:
        return roles[name]
    hint = f" {suggest(name, known)}" if known else ""
    raise MlselError(f'The study has no subgroups by "{name}". Declare the column under subgroups.{hint}')
