"""Send the end of a study to its store: first the record and the status, then the extras.

The extras are the model, its registration and the views. One that the store cannot do becomes a note.
Every step is safe to repeat, so after an outage `mlsel sync` simply starts again.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric
from mlflow.models import Model

from mlsel_plugin.errors import Halted, log_failure
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.journal import on_disk
from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import Run, clean_params, clean_tags, distinct_in_any_case
from mlsel_plugin.tracking.layout.views import View, save_views
from mlsel_plugin.tracking.state import home
from mlsel_plugin.tracking.store.artifacts import RECEIPTS, logged_models, upload_folder
from mlsel_plugin.tracking.store.failures import cannot_do, if_possible, is_outage, patience, reason, retry
from mlsel_plugin.tracking.upload.finishing import local_record
from mlsel_plugin.tracking.upload.uploader import Uploader
from mlsel_plugin.tracking.upload.writers import fill

T = TypeVar("T")


def publish(uploader: Uploader, progress: Callable[[int], None]) -> str | None:
    """Send all that the journal still holds, and then drop it. Return the model's URI, if there is one.

    The journal of a study whose last fit failed stays, so that resuming can repeat that fit.
    """
    journal = uploader.journal
    facts, ending = journal.facts, journal.facts.ending
    assert ending is not None
    uploader.drain(patience(), progress)
    publisher = _Publisher(uploader)
    publisher.send_record(ending.run | {"metrics": []} if facts.estimate_logged else ending.run)
    model_uri = publisher.send_model(ending.run) if ending.model else None
    if model_uri and ending.register_as:
        publisher.register(str(ending.register_as), model_uri)
    publisher.send_views(ending.views)
    if facts.undelivered is None:
        journal.discard()
    else:
        journal.note(ending=None, estimate_logged=True)
    return model_uri


class _Publisher:
    """The steps of `publish`."""

    def __init__(self, uploader: Uploader) -> None:
        self.client, self.place, self.journal = uploader.client, uploader.place, uploader.journal
        self.receipts, self.tell = self.journal.folder / RECEIPTS, uploader.note
        self.writer = uploader.writer
        self.notes: list[str] = []

    def send_record(self, run: Run) -> None:
        """Send the study's metrics, artifacts and status."""
        client, study = self.client, self.place.study
        run = run | {"params": distinct_in_any_case(run["params"])}
        _required(fill, client, study, self.writer.resolved(run))
        if run["status"] == "FINISHED":
            location = _required(client.get_run, study).info.artifact_uri
            _required(upload_folder, client, self.journal.folder / "artifacts", location, self.receipts)
        _required(client.set_terminated, study, run["status"], run["end"])

    def send_model(self, run: Run) -> str | None:
        """Send the model in the best form that the store takes. If it takes none, keep the model here."""
        folder, summary = self.journal.folder / "model", local_record(self.journal).summary
        where = self.client, self.place, folder, self.receipts
        kept = home() / "models" / self.place.study
        uri = self._extra(None, as_logged_model, *where, summary, run)
        if uri is None:
            failure = f"The model could not be uploaded, so it is kept in {kept}"
            uri = self._extra(failure, as_run_artifact, *where)
        if uri:
            self._tag("mlsel.model_uri", uri)
        else:
            with on_disk():
                shutil.copytree(folder, kept, dirs_exist_ok=True)
        return uri

    def register(self, name: str, model_uri: str) -> None:
        """Register the model under this name."""
        failure = f'The model is logged, but could not be registered as "{name}"'
        summary = local_record(self.journal).summary
        version = self._extra(
            failure, registry.register_study, self.client, name, self.place, model_uri, summary
        )
        if version:
            self._tag("mlsel.registered", version)

    def send_views(self, views: list[View]) -> None:
        """Save the views that could not be saved, or were not known, before the first fit."""
        self._extra("The views could not be saved", save_views, self.client, views)

    def _extra(self, failure: str | None, step: Callable[..., T], *arguments: object) -> T | None:
        """Return the step's result. If it fails, note the `failure` and return None. An outage is raised."""
        try:
            return retry(lambda: step(*arguments), patience(), gives_up=cannot_do)
        except Exception as error:
            if is_outage(error) or isinstance(error, Halted):
                raise
            log_failure(failure or "An optional request failed.", error)
            # A store whose own database is down fails at everything, and that is an outage too.
            _required(self.client.get_run, self.place.study)
            if failure:
                self.notes.append(f"{failure}: {reason(error)}")
                self._tag("mlsel.notes", "\n".join(self.notes))
                self.tell(self.notes[-1])
            return None

    def _tag(self, key: str, value: str) -> None:
        _required(self.client.set_tag, self.place.study, key, clean_tags({key: value})[key])


def _required(step: Callable[..., T], *arguments: object) -> T:
    """Return the result of a step that the study cannot do without, trying again through an outage."""
    return retry(lambda: step(*arguments), patience())


NAME = "model"


def as_logged_model(
    client: MlflowClient, place: RunLocation, folder: Path, receipts: Path, summary: Summary, ending: Run
) -> str:
    """Upload the model as a logged model with the study's estimates, and return its URI. Safe to repeat."""
    found = summary.conclusions
    params = clean_params(found.selected.params | {"candidate": found.selected.candidate})
    model = _find(client, place) or client.create_logged_model(
        place.experiment, NAME, place.study, place.tags, params
    )
    model_id: str = model.model_id
    _name_owner(folder, place.study, model_id)
    upload_folder(client, folder, model.artifact_location, receipts)
    client.finalize_logged_model(model_id, "READY")
    outputs = client.get_run(place.study).outputs
    if not (outputs and any(output.model_id == model_id for output in outputs.model_outputs)):
        client.log_outputs(place.study, [LoggedModelOutput(model_id, 0)])
    scores = [entry for entry in ending["metrics"] if entry[0].startswith(f"{found.prefix}_")]
    metrics = [Metric(key, value, ending["end"] or 0, step, model_id=model_id) for key, value, step in scores]
    client.log_batch(place.study, metrics, synchronous=True)
    return f"models:/{model_id}"


def as_run_artifact(client: MlflowClient, place: RunLocation, folder: Path, receipts: Path) -> str:
    """Upload the model into the study's artifacts, and return its URI. Safe to repeat."""
    description = _name_owner(folder, place.study, None)
    upload_folder(client, folder, client.get_run(place.study).info.artifact_uri, receipts, under=NAME)
    # By this tag, the pages of MLflow 2 know that the folder is a model.
    history = json.dumps([description.get_tags_dict()])
    if_possible(client.set_tag, place.study, "mlflow.log-model.history", history)
    return f"runs:/{place.study}/{NAME}"


def _find(client: MlflowClient, place: RunLocation) -> LoggedModel | None:
    """Return the logged model of an earlier attempt."""
    models = logged_models(client, place.experiment, place.study, NAME)
    return next((model for model in models if model.tags.get("mlsel.study") == place.study), None)


def _name_owner(folder: Path, run_id: str, model_id: str | None) -> Model:
    """Write the ids of the run and of the logged model into the model's MLmodel file."""
    description: Model = Model.load(folder)
    description.run_id, description.model_id = run_id, model_id
    description.artifact_path = None if model_id else NAME
    draft = folder.with_name("MLmodel.draft")  # a kill must not leave half of the file
    description.save(draft)
    draft.replace(folder / "MLmodel")
    return description
