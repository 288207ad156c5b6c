"""Write runs to MLflow in one of three ways: the public client, bulk SQL, or the server app's route."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import requests
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.rest_utils import http_request, verify_rest_response

from mlsel_plugin.tracking.layout.links import LinkResolver
from mlsel_plugin.tracking.layout.markdown import DESCRIPTION
from mlsel_plugin.tracking.layout.place import RunLocation, is_hosted, search, tagged
from mlsel_plugin.tracking.layout.runs import CLOSED, STUDY_KEY, Run, parent_of
from mlsel_plugin.tracking.store.connection import store_of
from mlsel_plugin.tracking.upload import bulk


class Writer:
    """Writes runs, parents first. A run may come again with more in it, and any write may be repeated."""

    batch = 1  # the best number of runs for one write

    def __init__(self, client: MlflowClient, place: RunLocation) -> None:
        self.client, self.place = client, place
        self.ids = {STUDY_KEY: place.study}  # of the runs whose ids MLflow chose, or that were found there
        self.closed: set[str] = set()
        self.starts: dict[str, int] = {}  # of the runs that were written before they ended
        self.resolve = LinkResolver(str(client.tracking_uri), self.id_of)

    def write(self, runs: Sequence[Run]) -> None:
        """Create or update these runs."""
        raise NotImplementedError

    def settle(self) -> None:
        """Remove the duplicates that lost replies have left. Call it when all runs are written."""

    def look_up(self, key: str | None = None) -> None:
        """Find the study's runs that MLflow has already, or the one with this key, and delete duplicates."""
        condition = tagged(study=self.place.study, key=key)
        found = [
            (run.data.tags["mlsel.key"], run.info.run_id, run.info.status, run.info.start_time)
            for run in search(self.client, self.place.experiments, condition)
        ]
        for own_key, run_id, status, start in sorted(found, key=lambda run: run[2] not in CLOSED):
            if self.ids.setdefault(own_key, run_id) != run_id:
                self.client.delete_run(run_id)
            elif own_key == STUDY_KEY:
                continue
            elif status in CLOSED:
                self.closed.add(own_key)
            else:
                self.starts[own_key] = start

    def id_of(self, key: str) -> str:
        """Return the id of the run with this key."""
        return self.ids.get(key) or self.place.id_of(key)

    def resolved(self, run: Run) -> Run:
        """Return the run as this store is to have it: with ids in its links, and with its own duration.

        A start cannot be changed, so a run that an earlier attempt began has its end moved instead.
        """
        if DESCRIPTION in run["tags"]:
            run = run | {"tags": run["tags"] | {DESCRIPTION: self.resolve(run["tags"][DESCRIPTION])}}
        if run["status"] not in CLOSED:
            self.starts.setdefault(run["key"], run["start"])
        start = self.starts.get(run["key"], run["start"])
        if run["end"] is not None and start != run["start"]:
            run = run | {"start": start, "end": start + run["end"] - run["start"]}
        return run

    def tags_of(self, run: Run) -> dict[str, str]:
        """Return all of the run's tags, with those that place it in the tree."""
        parent = self.id_of(parent_of(run["key"]))
        return self.place.tags | run["tags"] | {"mlsel.key": run["key"], "mlflow.parentRunId": parent}


class ClientWriter(Writer):
    """Writes through MLflow's public client, with three requests a run. It works with every store."""

    def __init__(self, client: MlflowClient, place: RunLocation) -> None:
        super().__init__(client, place)
        self.in_doubt: set[str] = set()  # a create whose reply was lost may have succeeded, even late

    def write(self, runs: Sequence[Run]) -> None:
        for run in map(self.resolved, runs):
            key = run["key"]
            if key in self.in_doubt and key not in self.ids:
                self.look_up(key)
            if key in self.closed:
                continue
            is_new = key not in self.ids
            if is_new:
                self._create(run)
            fill(self.client, self.ids[key], run | {"tags": {}} if is_new else run)
            if run["status"] != "RUNNING":
                self.client.set_terminated(self.ids[key], run["status"], run["end"])
            elif not is_new:
                self.client.update_run(self.ids[key], "RUNNING")

    def settle(self) -> None:
        for key in self.in_doubt:
            self.look_up(key)

    def _create(self, run: Run) -> None:
        try:
            made = self.client.create_run(
                self.place.experiment_of(run), run["start"], self.tags_of(run), run["name"]
            )
        except BaseException:
            self.in_doubt.add(run["key"])
            raise
        self.ids[run["key"]] = made.info.run_id


class BulkWriter(Writer):
    """Writes many runs at once, and chooses their ids itself."""

    batch = bulk.MOST_RUNS

    def write(self, runs: Sequence[Run]) -> None:
        latest = {run["key"]: run for run in runs if run["key"] not in self.closed}
        ordered = sorted(latest.values(), key=self.place.experiment_of)
        for experiment, own in groupby(ordered, self.place.experiment_of):
            self.send(experiment, [self._entry(self.resolved(run)) for run in own])

    def send(self, experiment: str, entries: list[bulk.Entry]) -> None:
        """Write runs of one experiment in one transaction."""
        raise NotImplementedError

    def _entry(self, run: Run) -> bulk.Entry:
        return {
            "run_id": self.id_of(run["key"]),
            "name": run["name"],
            "status": run["status"],
            "start_time": run["start"],
            "end_time": run["end"],
            "tags": self.tags_of(run),
            "params": run["params"],
            "metrics": run["metrics"],
        }


class SqlWriter(BulkWriter):
    """Writes straight into MLflow's tables."""

    def send(self, experiment: str, entries: list[bulk.Entry]) -> None:
        bulk.write_runs(store_of(self.client), experiment, entries)


class RouteWriter(BulkWriter):
    """Writes through the route of mlsel's server app."""

    def send(self, experiment: str, entries: list[bulk.Entry]) -> None:
        response = _request(self.client, "POST", json={"experiment_id": experiment, "runs": entries})
        if response.status_code == 413 and len(entries) > 1:  # a proxy's limit may be below the route's
            self.send(experiment, entries[: len(entries) // 2])
            self.send(experiment, entries[len(entries) // 2 :])
        else:
            verify_rest_response(response, bulk.ROUTE)


def best_writer(client: MlflowClient, note: Callable[[str], None]) -> type[Writer]:
    """Return the fastest writer that this store allows."""
    store = store_of(client)
    if bulk.is_database(store):
        if bulk.has_expected_tables(store):
            return SqlWriter
        note("MLflow's tables are not the ones that mlsel knows, so runs go through MLflow's slower client.")
    elif hasattr(store, "get_host_creds") and not is_hosted(str(client.tracking_uri)):
        response = _request(client, "GET")
        if response.status_code >= 500 and response.status_code != 501:
            verify_rest_response(response, bulk.ROUTE)
        if response.status_code == 200 and "mlsel_bulk_version" in response.text:
            return RouteWriter
    return ClientWriter


def fill(client: MlflowClient, run_id: str, run: Run) -> None:
    """Log the run's tags, params and metrics on a run that exists."""
    moment = run["end"] or run["start"]
    metrics = [Metric(key, float(value), moment, step) for key, value, step in run["metrics"]]
    params = [Param(*param) for param in run["params"].items()]
    tags = [RunTag(*tag) for tag in run["tags"].items()]
    if metrics or params or tags:
        client.log_batch(run_id, metrics, params, tags, synchronous=True)


def _request(client: MlflowClient, method: str, **options: Any) -> requests.Response:
    credentials = store_of(client).get_host_creds()
    response: requests.Response = http_request(
        credentials, bulk.ROUTE, method, raise_on_status=False, **options
    )
    return response
