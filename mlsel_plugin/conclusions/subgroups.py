"""The procedure's held-out score in each subgroup, and the warning for one that is clearly worse."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mlsel_plugin.data.leaks import Finding
from mlsel_plugin.data.text import count, number, shorten
from mlsel_plugin.record.conclusions import Conclusions, Subgroup
from mlsel_plugin.record.explanations import read_subgroups
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import PROCEDURE, MetricNote, MetricSums
from mlsel_plugin.stats.comparisons import SIGNIFICANT, holm
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import HeldOut
from mlsel_plugin.stats.rows import LEAST_INFLATION, RowSums
from mlsel_plugin.stats.subgroups import FEWEST_ROWS, SubgroupMethod, SubgroupSums, against_others

LEAST_EXCESS = 0.1  # of the others' error: with enough rows, any difference at all is significant
MOST_NAMED = 3


def measure_column(
    record: RawRecord, column: str, metric: Metric, held: HeldOut, whole: MetricSums
) -> list[SubgroupSums]:
    """Return the sums of each subgroup of a column. `whole` has those of all held-out rows."""
    table, declared = record.table("subgroups"), record.table("rows")
    assert table is not None
    roles = {name: declared[name].to_numpy() for name in declared.column_names} if declared else {}
    own = whole.models.get(PROCEDURE)
    inflation = own.inflation if isinstance(own, RowSums) else LEAST_INFLATION if held.splits[1:] else 1
    method = SubgroupMethod(metric, held, inflation, record.setup.settings["seed"])
    # Within one group, the question is about that group, and so its rows are the units.
    groups = None if column == record.setup.data.roles.get("groups") else roles.get("group")
    found = (method.of_rows(*each, groups, roles.get("time")) for each in read_subgroups(table, column))
    return list(filter(None, found))


def measure_declared(
    record: RawRecord, metric: Metric, held: HeldOut, whole: MetricSums
) -> dict[str, list[SubgroupSums]]:
    """Return the sums that study.json keeps. Private rows keep back the groups, and any small subgroup."""
    if record.table("subgroups") is None or not metric.needs:
        return {}
    setup, found = record.setup, {}
    for column in setup.data.subgroups:
        found[column] = measure_column(record, column, metric, held, whole)
        if not setup.settings["log_rows"]:
            is_private = column in (setup.data.roles.get("groups"), setup.data.roles.get("id"))
            found[column] = [each for each in found[column] if each.rows >= FEWEST_ROWS and not is_private]
    return found


def subgroups_of(sums: Mapping[str, Sequence[SubgroupSums]], metric: MetricNote) -> dict[str, list[Subgroup]]:
    """Test each subgroup against the others of its column, with Holm's correction over all columns."""
    found = {
        column: [
            Subgroup(**each.model_dump(include={"group", "rows", "value", "low", "high"})) for each in own
        ]
        for column, own in sums.items()
    }
    gaps = {
        (column, place): gap for column, own in sums.items() for place, gap in against_others(own).items()
    }
    sign = -1 if metric.greater_is_better else 1
    chances = [1 - (gap.chance_below(0) if sign < 0 else gap.chance_above(0)) for gap in gaps.values()]
    for ((column, place), gap), p_holm in zip(gaps.items(), holm(chances), strict=True):
        subgroup = found[column][place]
        assert subgroup.value is not None
        others = subgroup.value - gap.centre
        error = 1 - others if metric.greater_is_better and metric.scale != "other" else abs(others)
        is_worse = p_holm < SIGNIFICANT and sign * gap.centre > LEAST_EXCESS * error
        update = {"others": others, "p_holm": p_holm, "clearly_worse": bool(is_worse)}
        found[column][place] = subgroup.model_copy(update=update)
    return found


def worse_subgroups(found: Conclusions) -> Iterator[Finding]:
    """Warn once for each column that has clearly worse subgroups."""
    tested = sum(each.p_holm is not None for own in found.subgroups.values() for each in own)
    for column, own in found.subgroups.items():
        worse = [each for each in own if each.clearly_worse]
        worse.sort(key=lambda each: -abs(np.subtract(each.value or 0, each.others or 0)))
        if worse:
            named = "; ".join(
                f"{_is(each)} ({count(each.rows, 'row')}): {number(each.value)} against {number(each.others)}"
                for each in worse[:MOST_NAMED]
            )
            more = f"; and {len(worse) - MOST_NAMED:,} more" if worse[MOST_NAMED:] else ""
            yield Finding(
                "worse_subgroup",
                f'The {found.metric} is clearly worse than elsewhere where "{column}" {named}{more}. This '
                f"allows for the {tested:,} subgroups that were tested.",
            )


def _is(subgroup: Subgroup) -> str:
    return "is missing" if subgroup.group is None else f'is "{shorten(str(subgroup.group), 200)}"'
