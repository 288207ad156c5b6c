"""Read studies back from any tracking store, and delete them."""

import json
import pickle
import re
import tempfile
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mlsel_plugin.delivery.shipping import INPUTS_FILE, MODEL_FILE
from mlsel_plugin.errors import MlselError
from mlsel_plugin.layout.place import link, of_study, search, url
from mlsel_plugin.layout.runs import clean_key
from mlsel_plugin.layout.views import remove_views
from mlsel_plugin.models.mlsel_serving_v1 import Served
from mlsel_plugin.record.record import SUMMARY_FILE, Record, check_format
from mlsel_plugin.tracking.connection import (
    connect,
    explained,
    is_absent,
    quiet_mlflow,
    resolve_uri,
    retry,
    sqlite_file,
    storable,
)
from mlsel_plugin.tracking.finishing import RECORD_FOLDER
from mlsel_plugin.tracking.opening import place_of

STUDIES = "tags.`mlsel.level` = 'study'"
SHORTEST_ID = 6


class Store:
    def __init__(self, tracking_uri: str | None) -> None:
        self.uri = resolve_uri(tracking_uri)

    @cached_property
    def client(self) -> MlflowClient:
        return connect(self.uri)

    def exists(self) -> bool:
        return (file := sqlite_file(self.uri)) is None or file.exists()

    def ask(self, question: Any, *arguments: Any) -> Any:
        with quiet_mlflow(), explained(self.uri):
            return retry(lambda: question(*arguments), 2)

    def studies(self, experiment: str | None = None, limit: int | None = None) -> list[Any]:
        """Newest first."""

        def find() -> list[Any]:
            experiments: list[Any] = []
            token = None
            while True:
                experiments += (page := self.client.search_experiments(page_token=token))
                if not (token := page.token):
                    break
            ids = [each.experiment_id for each in experiments if experiment in (None, each.name)]
            if experiment and not ids:
                raise MlselError(f'There is no experiment "{experiment}". Leave it out to see every study.')
            return list(islice(search(self.client, ids, STUDIES), limit)) if ids else []

        found: list[Any] = self.ask(find)
        return found

    def study_run(self, run_id: str) -> Any:
        """By its id, or by the start of it."""
        if not re.fullmatch(rf"[0-9a-f]{{{SHORTEST_ID},32}}", run_id):
            raise MlselError(f'"{run_id}" is not a run id. `mlsel list` shows the studies.')
        if len(run_id) < 32:
            found = [run for run in self.studies() if run.info.run_id.startswith(run_id)]
        else:
            found = self.ask(self._runs_with_id, run_id)
        if len(found) != 1:
            how_many = "more than one" if found else "no"
            raise MlselError(
                f"{storable(self.uri)} has {how_many} study {run_id}. `mlsel list` shows the studies."
            )
        tags = found[0].data.tags
        if tags.get("mlsel.level") != "study":
            remedy = (
                f"Its study is {tags['mlsel.study']}."
                if "mlsel.study" in tags
                else "`mlsel list` shows them."
            )
            raise MlselError(f"The run {run_id} is not a study. {remedy}")
        check_format(tags.get("mlsel.format"), f"The study {run_id}")
        return found[0]

    def _runs_with_id(self, run_id: str) -> list[Any]:
        try:
            return [self.client.get_run(run_id)]
        except MlflowException as error:
            if is_absent(error):
                return []
            raise


class LoggedStudy:
    def __init__(self, store: Store, run: Any) -> None:
        self.store, self.run, self.place = store, run, place_of(run)
        self.model_uri: str | None = run.data.tags.get("mlsel.model_uri")
        self.url = url(store.uri, link(self.place.experiment, self.place.study))

    @classmethod
    def find(cls, run_id: str, tracking_uri: str | None) -> Self:
        store = Store(tracking_uri)
        return cls(store, store.study_run(run_id))

    @cached_property
    def record(self) -> Record:
        if self.file(SUMMARY_FILE) is None:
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
        path = f"{RECORD_FOLDER}/{name}"
        return self._download(self.run.info.artifact_uri, path) if path in self._files else None

    def served_model(self) -> Served:
        """This runs code that was logged with the model."""
        if self.model_uri is None:
            raise MlselError("The study logged no model. Run it with log_model on.")
        model = self.store.ask(self.store.client.get_logged_model, self.model_uri.removeprefix("models:/"))
        content, inputs = (
            self._download(model.artifact_location, f).read_bytes() for f in (MODEL_FILE, INPUTS_FILE)
        )
        return Served(pickle.loads(content), json.loads(inputs))

    def runs(self, view: int = ViewType.ACTIVE_ONLY) -> list[Any]:
        where = self.place.experiments, of_study(self.place.study)
        return list(self.store.ask(lambda: list(search(self.store.client, *where, run_view_type=view))))

    def delete(self) -> int:
        """The study run goes last, so that a broken attempt can be repeated. A registered model stays."""
        client, study = self.store.client, self.place.study
        children = [run.info.run_id for run in self.runs() if run.info.run_id != study]
        for run_id in children:
            self.store.ask(client.delete_run, run_id)
        with suppress(MlselError):  # the right to delete runs does not bring the right to delete views
            for experiment in self.place.experiments:
                self.store.ask(remove_views, client, experiment, study)
        if self.model_uri and not self.store.ask(client.search_model_versions, f"run_id = '{study}'"):
            with suppress(MlselError):  # it is gone already
                self.store.ask(client.delete_logged_model, self.model_uri.removeprefix("models:/"))
        self.store.ask(client.delete_run, study)
        return len(children) + 1

    @cached_property
    def _files(self) -> set[str]:
        repository = get_artifact_repository(self.run.info.artifact_uri, tracking_uri=self.store.uri)
        return {file.path for file in self.store.ask(repository.list_artifacts, RECORD_FOLDER)}

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="mlsel-")

    def _download(self, root: str, path: str) -> Path:
        if not (file := Path(self._scratch.name, path)).exists():
            repository = get_artifact_repository(root, tracking_uri=self.store.uri)
            self.store.ask(repository.download_artifacts, path, self._scratch.name)
        return file


def overview(run: Any, uri: str) -> dict[str, Any]:
    """A study's line in a list, from its run alone."""
    params, metrics = run.data.params, run.data.metrics
    metric = params.get("mlsel.metric")
    prefix = "test" if clean_key(f"test_{metric}") in metrics else "val"
    ends = {"value": "", "low": "_low", "high": "_high"}
    estimate = {part: metrics.get(clean_key(f"{prefix}_{metric}{suffix}")) for part, suffix in ends.items()}
    is_optimistic = run.data.tags.get("mlsel.optimistic") == "true"
    return {
        "run_id": run.info.run_id,
        "name": run.info.run_name,
        "status": run.info.status,
        "start_time": run.info.start_time,
        "user": run.data.tags.get("mlflow.user"),
        "metric": metric,
        "tested": prefix == "test",
        "estimate": None if estimate["value"] is None else estimate | {"optimistic": is_optimistic},
        "selected": params.get("selected.candidate"),
        "url": url(uri, link(run.info.experiment_id, run.info.run_id)),
    }
