"""Store each trial's calibration and threshold, and read them back."""

import json
from dataclasses import asdict

import pyarrow as pa

from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.search.plan.jobs import Evidence


def decision_tables(evidence: Evidence) -> dict[str, pa.Table]:
    """Return the table of decisions, if the study has any. An isotonic curve holds rows' predictions."""
    rows = [
        {
            "candidate": name,
            "fold": str(fold),
            "trial": trial.number,
            "decision": json.dumps(asdict(trial.decision)),
        }
        for (name, fold), search in evidence.searches.items()
        for trial in search.trials
        if trial.decision and trial.status == "complete"
    ]
    return {"decisions": pa.Table.from_pylist(rows)} if rows else {}


def read_decisions(record: RawRecord) -> dict[tuple[str, str, int], Decision]:
    """Return the decision of each complete trial, by its candidate, fold and number."""
    rows = [] if (table := record.table("decisions")) is None else table.to_pylist()
    return {
        (row["candidate"], row["fold"], row["trial"]): Decision(**json.loads(row["decision"])) for row in rows
    }
