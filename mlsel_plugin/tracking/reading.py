"""Read studies back from any tracking store, and delete them."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.formats.studies import check_format
from mlsel_plugin.record.storage import SUMMARY_FILE, Record
from mlsel_plugin.tracking.layout.links import STUDIES
from mlsel_plugin.tracking.layout.markdown import DESCRIPTION, fitted
from mlsel_plugin.tracking.layout.place import RunLocation, all_pages, link, of_study, search, url
from mlsel_plugin.tracking.layout.runs import LONGEST_TAG, clean_key
from mlsel_plugin.tracking.layout.views import remove_views
from mlsel_plugin.tracking.registry import add_event, is_registered, versions_of_model
from mlsel_plugin.tracking.store.artifacts import RECORD_FOLDER, address_of, repository_at
from mlsel_plugin.tracking.store.connection import (
    TO_READ,
    NoStore,
    connect,
    explained,
    quiet_mlflow,
    resolve_uri,
    storable,
)
from mlsel_plugin.tracking.store.failures import if_possible, is_absent, retry
from mlsel_plugin.tracking.upload.opening import place_of

CLEARED_TAG = "mlsel.cleared"  # `mlsel delete` has deleted all runs below this one
DELETED = "**This study was deleted** with `mlsel delete`, and so were the runs below it."
HOW_TO_RESTORE = "choose State: Deleted in MLflow's run table, select it and click Restore"


def is_deleted(run: Run) -> bool:
    """Return whether MLflow has this run among the deleted ones."""
    return bool(run.info.lifecycle_stage != "active")


def has_leftovers(client: MlflowClient, study: Run, place: RunLocation) -> bool:
    """Return whether a deleted study has runs that are not deleted."""
    if CLEARED_TAG in study.data.tags:
        return False
    return bool(client.search_runs(place.experiments, of_study(place.study), max_results=1))


def deleted_message(run_id: str) -> str:
    """Say that a study is deleted, and what can be done."""
    return (
        f"The study {run_id} is deleted in MLflow. To restore it, {HOW_TO_RESTORE}, or run: mlflow runs "
        f"restore --run-id {run_id}. To clear what is left of it: mlsel delete {run_id}"
    )


def refuse_deleted(client: MlflowClient, place: RunLocation) -> None:
    """Raise if the study is deleted, or a candidate or fold of it, since those runs cannot be written to."""
    if is_deleted(client.get_run(place.study)):
        raise MlselError(deleted_message(place.study))
    for level in ("candidate", "fold"):
        runs = list(search(client, [place.experiment], of_study(place.study, level), ViewType.ALL))
        kept = {run.data.tags["mlsel.key"] for run in runs if not is_deleted(run)}
        lost = [run for run in runs if run.data.tags["mlsel.key"] not in kept]
        if lost:
            raise MlselError(
                f'The run "{lost[0].info.run_name}" of the study {place.study} is deleted in MLflow. Restore '
                f"it and the study's other runs first: {HOW_TO_RESTORE}."
            )


T = TypeVar("T")
RUN_ID = r"[0-9a-f][0-9a-f-]{5,35}"  # or its start. Azure ML's ids have dashes.
AZURE_JOB = r"[\w-]{6,255}"  # the run of an Azure ML job has the job's name as its id


class Store:
    """A tracking store to read studies from. It connects on first use."""

    def __init__(self, tracking_uri: str | None) -> None:
        self.uri = resolve_uri(tracking_uri)

    @cached_property
    def client(self) -> MlflowClient:
        """MLflow's client for this store."""
        with quiet_mlflow(), explained(self.uri):
            return connect(self.uri)

    def exists(self) -> bool:
        """Return False if nothing was ever logged at this URI."""
        try:
            return bool(self.client)
        except NoStore:
            return False

    def ask(self, question: Callable[..., T], *arguments: object, if_denied: str = TO_READ) -> T:
        """Call a function that uses the store. Try again briefly, and then raise an MlselError."""
        with quiet_mlflow(), explained(self.uri, if_denied):
            return retry(lambda: question(*arguments), 2)

    def studies(self, experiment: str | None = None, limit: int | None = None) -> list[Run]:
        """Return the studies' own runs, newest first. A deleted one counts while it has other runs left."""

        def is_there(run: Run) -> bool:
            return not is_deleted(run) or has_leftovers(self.client, run, place_of(run))

        return self.ask(lambda: list(islice(filter(is_there, self._all_studies(experiment)), limit)))

    def _all_studies(self, experiment: str | None = None) -> Iterator[Run]:
        experiments = all_pages(self.client.search_experiments)
        ids = [each.experiment_id for each in experiments if experiment in (None, each.name)]
        if experiment and not ids:
            raise MlselError(f'There is no experiment "{experiment}". Leave it out to see every study.')
        return search(self.client, ids, STUDIES, ViewType.ALL)

    def study_run(self, run_id: str) -> Run:
        """Return the run of the study with this id, or whose id starts with it."""
        if not re.fullmatch(AZURE_JOB if self.uri.startswith("azureml") else RUN_ID, run_id):
            raise MlselError(f'"{run_id}" is not a run id. `mlsel list` shows the studies.')
        if len(run_id.replace("-", "")) < 32:
            studies = self.ask(lambda: list(self._all_studies()))
            found = [run for run in studies if run.info.run_id.startswith(run_id)]
            found = [run for run in found if not is_deleted(run)] or found
        else:
            found = self.ask(self._runs_with_id, run_id)
        if len(found) != 1:
            how_many = "more than one" if found else "no"
            raise MlselError(
                f"{storable(self.uri)} has {how_many} study {run_id}. `mlsel list` shows the studies."
            )
        tags = found[0].data.tags
        if tags.get("mlsel.level") != "study":
            study = tags.get("mlsel.study")
            remedy = f"Its study is {study}." if study else "`mlsel list` shows them."
            raise MlselError(f"The run {run_id} is not a study. {remedy}")
        check_format(tags.get("mlsel.format"), f"The study {run_id}")
        return found[0]

    def _runs_with_id(self, run_id: str) -> list[Run]:
        try:
            return [self.client.get_run(run_id)]
        except MlflowException as error:
            if is_absent(error):
                return []
            raise


class LoggedStudy:
    """A study in a tracking store. Its artifacts are downloaded when they are first read."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run, self.place = store, run, place_of(run)
        self.model_uri: str | None = run.data.tags.get("mlsel.model_uri")
        self.url = url(store.uri, link(self.place.experiment, self.place.study))

    @classmethod
    def find(cls, run_id: str, tracking_uri: str | None) -> Self:
        """Return the study with this id, or whose id starts with it."""
        store = Store(tracking_uri)
        return cls(store, store.study_run(run_id))

    @cached_property
    def record(self) -> Record:
        """The study's record. A study that has not finished has none, and raises."""
        if self.file(SUMMARY_FILE) is None:
            if is_deleted(self.run):
                raise MlselError(deleted_message(self.place.study))
            status, error = self.run.info.status, self.run.data.tags.get("mlsel.error")
            if status == "FINISHED":
                raise MlselError(
                    f"The study's artifacts are not at {self.run.info.artifact_uri}. Restore them."
                )
            verb = "Wait for it, or run" if status == "RUNNING" else "Run"
            remedy = error or f"{verb} `mlsel resume` where it was started."
            raise MlselError(f"The study {self.place.study} is {status}, and has no result. {remedy}")
        return Record.open(self.file)

    def file(self, name: str) -> Path | None:
        """Return a local copy of a file of the record, or None if there is no such file."""
        path = f"{RECORD_FOLDER}/{name}"
        return self._download(self.run.info.artifact_uri, path) if path in self._files else None

    def runs(self, view: int = ViewType.ACTIVE_ONLY) -> list[Run]:
        """Return the study's own run and all the runs under it."""
        where = self.place.experiments, of_study(self.place.study)
        return self.store.ask(lambda: list(search(self.store.client, *where, view)))

    def delete(self) -> int:
        """Delete the study's runs, its views and a model that is not registered. Return the number of runs.

        The study's own run goes last, so that an attempt that was cut short can be repeated.
        """
        client, study = self.store.client, self.place.study
        children = [run.info.run_id for run in self.runs() if run.info.run_id != study]
        for run_id in children:
            self.store.ask(client.delete_run, run_id)
        with suppress(MlselError):  # what remains of these does no harm, unlike a study without its runs
            self.store.ask(if_possible, self._delete_model)
            for experiment in self.place.experiments:
                self.store.ask(if_possible, remove_views, client, experiment, study)
            self.store.ask(if_possible, self._tell_versions)
        if is_deleted(self.run):
            return len(children)
        self.store.ask(if_possible, self._say_deleted)
        self.store.ask(if_possible, client.set_tag, study, CLEARED_TAG, "true")
        self.store.ask(client.delete_run, study)
        return len(children) + 1

    def _tell_versions(self) -> None:
        client = self.store.client
        if self.model_uri:
            for version in versions_of_model(client, address_of(client, self.model_uri)):
                add_event(client, version, "**Its study was deleted.**", {})

    def _say_deleted(self) -> None:
        """MLflow's page of a deleted run does not show that it is deleted."""
        before = self.run.data.tags.get(DESCRIPTION, "")
        if not before.startswith(DELETED):
            text = fitted(f"{DELETED}  \n{before}", LONGEST_TAG)
            self.store.client.set_tag(self.place.study, DESCRIPTION, text)

    def _delete_model(self) -> None:
        """Delete the logged model, unless it is registered. A model that is an artifact goes with its run."""
        if self.model_uri and self.model_uri.startswith("models:/"):
            model = self.store.client.get_logged_model(self.model_uri.removeprefix("models:/"))
            if not is_registered(self.store.client, self.run, model):
                self.store.client.delete_logged_model(model.model_id)

    @cached_property
    def _files(self) -> set[str]:
        repository = self.store.ask(repository_at, self.store.client, self.run.info.artifact_uri)
        return {file.path for file in self.store.ask(repository.list_artifacts, RECORD_FOLDER)}

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="mlsel-")

    def _download(self, root: str, path: str) -> Path:
        file = Path(self._scratch.name, path)
        if not file.exists():
            repository = self.store.ask(repository_at, self.store.client, root)
            self.store.ask(repository.download_artifacts, path, self._scratch.name)
        return file


def overview(run: Run, uri: str) -> dict[str, Any]:
    """Return what `mlsel list` says of a study. It needs no artifact."""
    params, metrics = run.data.params, run.data.metrics
    metric = params.get("mlsel.metric")
    prefix = "test" if clean_key(f"test_{metric}") in metrics else "val"
    ends = {"value": "", "low": "_low", "high": "_high"}
    estimate = {part: metrics.get(clean_key(f"{prefix}_{metric}{suffix}")) for part, suffix in ends.items()}
    is_optimistic = run.data.tags.get("mlsel.optimistic") == "true"
    return {
        "run_id": run.info.run_id,
        "name": run.info.run_name,
        "status": "DELETED" if is_deleted(run) else run.info.status,
        "start_time": run.info.start_time,
        "user": run.data.tags.get("mlflow.user"),
        "metric": metric,
        "tested": prefix == "test",
        "estimate": None if estimate["value"] is None else estimate | {"optimistic": is_optimistic},
        "selected": params.get("selected.candidate"),
        "url": url(uri, link(run.info.experiment_id, run.info.run_id)),
    }
