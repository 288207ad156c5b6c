"""Log a saved model, and register it."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from mlsel_plugin.layout.place import Place
from mlsel_plugin.layout.runs import Run, clean_params, clean_tags
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.report import wording


def log_model(client: MlflowClient, place: Place, folder: Path, summary: Summary, ending: Run) -> str:
    """Safe to repeat. Returns the model's id."""
    found = summary.conclusions
    made = client.search_logged_models([place.experiment], f"source_run_id = '{place.study}'")
    model = next((each for each in made if each.tags.get("mlsel.study") == place.study), None)
    params = clean_params(found.selected.params | {"candidate": found.selected.candidate})
    model = model or client.create_logged_model(place.experiment, "model", place.study, place.tags, params)
    model_id: str = model.model_id
    description = Model.load(folder)
    description.run_id, description.model_id = place.study, model_id
    description.save(folder / "MLmodel")
    client.log_model_artifacts(model_id, str(folder))
    client.finalize_logged_model(model_id, "READY")
    outputs = client.get_run(place.study).outputs
    if not (outputs and any(output.model_id == model_id for output in outputs.model_outputs)):
        client.log_outputs(place.study, [LoggedModelOutput(model_id, 0)])
    scores = [entry for entry in ending["metrics"] if entry[0].startswith(f"{found.prefix}_")]
    metrics = [Metric(key, value, ending["end"] or 0, step, model_id=model_id) for key, value, step in scores]
    client.log_batch(place.study, metrics, synchronous=True)
    return model_id


def register(client: MlflowClient, name: str, place: Place, model_id: str, summary: Summary) -> str:
    """Safe to repeat. Returns the version."""
    found = summary.conclusions
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for version in client.search_model_versions(f"run_id = '{place.study}'"):
        if version.name == name:
            return str(version.version)
    key, estimate = f"{found.prefix}_{found.metric}", found.estimate
    scores = {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
    tags = clean_tags(
        scores | {"mlsel.study": place.study, "mlsel.optimistic": str(estimate.optimistic).lower()}
    )
    text = f"{wording.score_name(found)} {wording.with_interval(estimate)}. {wording.meaning(summary)}"
    made = client.create_model_version(
        name, f"models:/{model_id}", place.study, tags, None, text, model_id=model_id
    )
    return str(made.version)
