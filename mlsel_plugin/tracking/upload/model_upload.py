"""Upload the delivered model: as a logged model, or among the run's artifacts where a store has none."""

import json
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric
from mlflow.models import Model

from mlsel_plugin.record.summary import Summary
from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import Run, clean_params
from mlsel_plugin.tracking.store.artifacts import upload_folder
from mlsel_plugin.tracking.store.failures import if_possible

NAME = "model"


def has_logged_models(client: MlflowClient, experiment: str) -> bool:
    """Return whether the store has logged models. MLflow 2 and Azure ML do not."""
    return if_possible(lambda: client.search_logged_models([experiment], max_results=1)) is not None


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
    """Return the logged model of an earlier attempt. Databricks cannot filter by the source run."""
    token = None
    while True:
        page = client.search_logged_models([place.experiment], f"name = '{NAME}'", page_token=token)
        for model in page:
            if model.source_run_id == place.study == model.tags.get("mlsel.study"):
                return model
        if not (token := page.token):
            return None


def _name_owner(folder: Path, run_id: str, model_id: str | None) -> Model:
    """Write the ids of the run and of the logged model into the model's MLmodel file."""
    description: Model = Model.load(folder)
    description.run_id, description.model_id = run_id, model_id
    description.artifact_path = None if model_id else NAME
    draft = folder.with_name("MLmodel.draft")  # a kill must not leave half of the file
    description.save(draft)
    draft.replace(folder / "MLmodel")
    return description
