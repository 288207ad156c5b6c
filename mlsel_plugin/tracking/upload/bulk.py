"""Write many runs in one transaction, straight into MLflow's tables, with the store's own checks."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import sqlalchemy
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.utils.uri import append_to_uri_path

ROUTE = "/api/2.0/mlsel/v1/runs"
MOST_RUNS = 1000
DIALECTS = ("sqlite", "postgresql")
METRIC_COLUMNS = ("run_uuid", "key", "value", "timestamp", "step", "is_nan")
COLUMNS = {
    "runs": (
        "run_uuid", "name", "user_id", "status", "start_time", "end_time", "artifact_uri", "experiment_id",
        "lifecycle_stage", "source_type", "source_name", "entry_point_name", "source_version", "deleted_time",
    ),
    "tags": ("run_uuid", "key", "value"),
    "params": ("run_uuid", "key", "value"),
    "metrics": METRIC_COLUMNS,
    "latest_metrics": METRIC_COLUMNS,
}  # fmt: skip
ON_CONFLICT = {
    "runs": "(run_uuid) DO UPDATE SET status = excluded.status, end_time = excluded.end_time",
    "tags": "(key, run_uuid) DO UPDATE SET value = excluded.value",
    "params": "DO NOTHING",
    "metrics": "DO NOTHING",
    "latest_metrics": """(key, run_uuid) DO UPDATE SET
        value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = excluded.is_nan
        WHERE (excluded.step, excluded.timestamp, excluded.value)
            > (latest_metrics.step, latest_metrics.timestamp, latest_metrics.value)""",
}
MOST_VALUES = 30_000  # SQLite's limit for one statement is 32,766
SqlStore = Any  # MLflow's SqlAlchemyStore, which its own functions declare only as an AbstractStore
Entry = dict[str, Any]  # run_id, name, status, start_time, end_time, tags, params and metrics


def is_database(store: object) -> bool:
    """Return whether the store is a kind of database that can be written in bulk."""
    engine = getattr(store, "engine", None)
    return isinstance(engine, sqlalchemy.Engine) and engine.name in DIALECTS


def has_expected_tables(store: SqlStore) -> bool:
    """Return whether MLflow's tables have exactly the columns that this module writes."""
    inspector = sqlalchemy.inspect(store.engine)
    return all(
        inspector.has_table(table)
        and {column["name"] for column in inspector.get_columns(table)} == set(columns)
        for table, columns in COLUMNS.items()
    )


def existing_ids(store: SqlStore, ids: Sequence[str]) -> list[str]:
    """Return those of the ids that belong to a run."""
    with store.engine.connect() as connection:
        return [run_id for (run_id,) in _select(connection, "run_uuid FROM runs", ids)]


def write_runs(store: SqlStore, experiment_id: str, entries: Sequence[Entry]) -> None:
    """Create or update all of the runs, or none. It is safe to repeat. No run may be in `entries` twice."""
    experiment = store.get_experiment(experiment_id)
    if experiment.lifecycle_stage != "active":
        raise MlflowException.invalid_parameter_value(f"The experiment {experiment_id} is deleted.")
    rows = _rows(experiment, entries)
    ids = [entry["run_id"] for entry in entries]
    with store.engine.begin() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA busy_timeout = 20000")
        for table in COLUMNS:
            written = _insert(connection, table, rows[table])
            # Checked once the rows are locked, so that no other writer can change them in between.
            if table == "runs":
                _check_owner(connection, ids, int(experiment_id))
            elif table == "params" and written < len(rows[table]):
                _check_params(connection, ids, rows[table])


def _rows(experiment: Experiment, entries: Sequence[Entry]) -> dict[str, list[tuple[Any, ...]]]:
    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in COLUMNS}
    artifacts = append_to_uri_path(experiment.artifact_location, "RUN_ID", "artifacts")
    before, _, after = artifacts.rpartition("RUN_ID")
    constants = (int(experiment.experiment_id), "active", "UNKNOWN", "", "", "", None)
    for entry in entries:
        run_id, name, tags = entry["run_id"], entry["name"], entry["tags"]
        times, user = (entry["start_time"], entry["end_time"]), tags.get("mlflow.user", "unknown")
        rows["runs"].append(
            (run_id, name, user, entry["status"], *times, before + run_id + after, *constants)
        )
        rows["tags"] += [(run_id, *tag) for tag in (tags | {"mlflow.runName": name}).items()]
        rows["params"] += [(run_id, *param) for param in entry["params"].items()]
        moment = entry["end_time"] or entry["start_time"]
        metrics = [(run_id, key, float(value), moment, step, False) for key, value, step in entry["metrics"]]
        rows["metrics"] += metrics
        by_step_and_value = sorted(metrics, key=lambda row: (row[4], row[2]))
        latest_by_key = {row[1]: row for row in by_step_and_value}
        rows["latest_metrics"] += latest_by_key.values()
    return rows


def _marks(connection: sqlalchemy.Connection, count: int) -> str:
    return f"({','.join(['?' if connection.dialect.paramstyle == 'qmark' else '%s'] * count)})"


def _insert(connection: sqlalchemy.Connection, table: str, rows: list[tuple[Any, ...]]) -> int:
    """Insert the rows and return how many were written. executemany would wait for the GIL at every row."""
    columns, written = COLUMNS[table], 0
    size = MOST_VALUES // len(columns)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        values = ",".join([_marks(connection, len(columns))] * len(part))
        statement = (
            f"INSERT INTO {table} ({','.join(columns)}) VALUES {values} ON CONFLICT {ON_CONFLICT[table]}"
        )
        written += connection.exec_driver_sql(statement, tuple(chain.from_iterable(part))).rowcount
    return written


def _select(
    connection: sqlalchemy.Connection, what: str, ids: Sequence[str], also: str = ""
) -> Sequence[Any]:
    statement = f"SELECT {what} WHERE run_uuid IN {_marks(connection, len(ids))} {also}"
    return connection.exec_driver_sql(statement, tuple(ids)).all()


def _check_owner(connection: sqlalchemy.Connection, ids: Sequence[str], experiment: int) -> None:
    is_foreign = f"AND (experiment_id <> {experiment} OR lifecycle_stage <> 'active')"
    for (run_id,) in _select(connection, "run_uuid FROM runs", ids, is_foreign):
        raise MlflowException.invalid_parameter_value(
            f"The run {run_id} is deleted, or in another experiment."
        )


def _check_params(connection: sqlalchemy.Connection, ids: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
    stored = set(map(tuple, _select(connection, "run_uuid, key, value FROM params", ids)))
    for run_id, key, _ in set(rows) - stored:
        raise MlflowException.invalid_parameter_value(f'The param "{key}" of run {run_id} cannot be changed.')
