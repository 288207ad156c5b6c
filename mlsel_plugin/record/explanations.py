"""The record's tables of subgroups and of importance, written and read back."""

import json

import numpy as np
import pyarrow as pa

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.subgroups import Label
from mlsel_plugin.search.plan.jobs import Evidence
from mlsel_plugin.search.plan.plan import Plan


def explanation_tables(plan: Plan, evidence: Evidence) -> dict[str, pa.Table]:
    """Return the tables "subgroups" and "importance", if the study has them."""
    tables = {"subgroups": _subgroups(plan)} if plan.data.partitions else {}
    return tables | ({"importance": _importance(evidence)} if plan.importance else {})


def read_subgroups(table: pa.Table, column: str) -> list[tuple[Label, Rows]]:
    """Return the label and the rows of each of a column's subgroups."""
    own = table.filter(pa.array([name == column for name in table["column"].to_pylist()]))
    return list(zip(map(json.loads, own["group"].to_pylist()), own["rows"].to_numpy(), strict=True))


def _subgroups(plan: Plan) -> pa.Table:
    """A row for each subgroup. Its label is JSON, so that numbers and text keep their types."""
    parts = []
    for name, partition in plan.data.partitions.items():
        ends = np.bincount(partition.codes, minlength=len(partition.labels)).cumsum()
        rows = np.argsort(partition.codes, kind="stable").astype(np.int32)
        parts.append(
            pa.table({
                "column": pa.repeat(name, len(ends)),
                "group": list(map(json.dumps, partition.labels)),
                "rows": pa.LargeListArray.from_arrays(np.append(0, ends), rows),
            })
        )  # fmt: skip
    return pa.concat_tables(parts)


def _importance(evidence: Evidence) -> pa.Table:
    """A row for each outer fold and feature, from the model that won the fold."""
    folds = [
        pa.table({
            "fold": pa.repeat(str(fold), len(values := outcome.importance["value"])),
            "candidate": pa.repeat(evidence.winners[fold], len(values)),
            "feature": np.arange(len(values)),
            "value": values,
            "blocks": pa.array(outcome.importance["blocks"].tolist(), pa.list_(pa.float64())),
        })
        for fold, outcome in enumerate(evidence.procedure)
    ]  # fmt: skip
    return pa.concat_tables(folds)
