"""The cost of a run: mlsel's bulk writers beside MLflow's fluent API, into the same store.

python -m benchmarks.writers
"""

import os
import statistics
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import mlflow

from benchmarks.common import header, new_store, row, scratch, seconds
from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import make_run
from mlsel_plugin.tracking.upload.writers import best_writer
from tests.servers import Postgres, Server

PARAMS = {"degree": "3", "alpha": "0.1", "solver": "svd"}
METRICS = {"train_mse": 18.5, "val_mse": 19.25, "seconds": 0.004}
TAGS = {"mlsel.level": "fit", "mlsel.candidate": "ridge", "mlsel.fold": "0"}
FLUENT_RUNS, BULK_RUNS, ROUNDS = 40, 3000, 3


def fluent_seconds() -> float:
    def write() -> None:
        for _ in range(FLUENT_RUNS):
            with mlflow.start_run(nested=True, tags=TAGS):
                mlflow.log_params(PARAMS)
                mlflow.log_metrics(METRICS)

    with mlflow.start_run():
        return seconds(write) / FLUENT_RUNS


def bulk_seconds(experiment: str) -> float:
    client = mlflow.MlflowClient()
    with mlflow.start_run() as parent:
        study, span = parent.info.run_id, (time.time(), time.time())
    shared = {key: value for key, value in parent.data.tags.items() if key != "mlflow.runName"}
    place = RunLocation(study, experiment, experiment, uuid.uuid4().hex, shared | {"mlsel.study": study})
    writer = best_writer(client, print)(client, place)

    def write() -> None:
        runs = [make_run(f"/{k}", "fit", "FINISHED", span, TAGS, PARAMS, METRICS) for k in range(BULK_RUNS)]
        for start in range(0, BULK_RUNS, writer.batch):
            writer.write(runs[start : start + writer.batch])

    took = seconds(write)
    assert client.get_run(writer.id_of(f"/{BULK_RUNS - 1}")).data.metrics == METRICS
    return took / BULK_RUNS


def stores(folder: Path) -> Iterator[tuple[str, str]]:
    yield "SQLite, bulk SQL", new_store("direct")
    with Postgres() as postgres:
        yield "PostgreSQL, bulk SQL", postgres.new_database("direct")
        with Server(folder, postgres.new_database("open"), "mlsel") as server:
            yield "`mlsel` server on PostgreSQL, route", server.url
        with Server(folder, postgres.new_database("logins"), "mlsel-basic-auth") as server:
            name, password = server.add_user("ada")
            os.environ.update(MLFLOW_TRACKING_USERNAME=name, MLFLOW_TRACKING_PASSWORD=password)
            yield "`mlsel-basic-auth` server on PostgreSQL, route", server.url


def main() -> None:
    header("Store and writer", "Fluent API, a run", "mlsel, a run", "Times as fast")
    with scratch() as folder:
        for name, uri in stores(folder):
            mlflow.set_tracking_uri(uri)
            experiment = mlflow.set_experiment("benchmark").experiment_id
            rounds = [(fluent_seconds(), bulk_seconds(experiment)) for _ in range(ROUNDS)]
            fluent, bulk = map(statistics.median, zip(*rounds, strict=True))
            row(name, f"{fluent * 1000:.1f} ms", f"{bulk * 1000:.2f} ms", f"{fluent / bulk:.0f}")


if __name__ == "__main__":
    main()
