"""Register a study's model, with only the calls and filters that every registry has."""

import json

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from mlsel_plugin.record.summary import Summary
from mlsel_plugin.report import wording
from mlsel_plugin.tracking.layout.place import RunLocation, all_pages, is_served
from mlsel_plugin.tracking.layout.runs import clean_tags
from mlsel_plugin.tracking.store.connection import is_global_store
from mlsel_plugin.tracking.store.failures import if_possible, is_absent, is_taken

VERSIONS_TAG = "mlflow.modelVersions"  # by this tag, a logged model's page links to its registered versions


def check_name(client: MlflowClient, name: str) -> None:
    """Raise if there is no registry, or if it does not take this name. Nothing is created."""
    try:
        client.get_registered_model(name)
    except MlflowException as error:
        if not is_absent(error):
            raise


def register(client: MlflowClient, name: str, place: RunLocation, model_uri: str, summary: Summary) -> str:
    """Register the model with the study's estimate, and return the URI of its version. Safe to repeat."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if not is_taken(error):
            raise
    model_id = model_uri.removeprefix("models:/") if model_uri.startswith("models:/") else None
    version = _find_version(client, name, place.study)
    if version is None:
        found = summary.conclusions
        key, estimate = f"{found.prefix}_{found.metric}", found.estimate
        scores = {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}
        tags = clean_tags(
            scores | {"mlsel.study": place.study, "mlsel.optimistic": str(estimate.optimistic).lower()}
        )
        text = f"{wording.score_name(found)} {wording.with_interval(estimate)}. {wording.meaning(summary)}"
        source = _source(client, place, model_uri, model_id)
        version = client.create_model_version(name, source, place.study, tags, None, text, model_id=model_id)
    if model_id:
        versions = json.dumps([{"name": version.name, "version": version.version}])
        if_possible(client.set_logged_model_tags, model_id, {VERSIONS_TAG: versions})
    return f"models:/{name}/{version.version}"


def is_registered(client: MlflowClient, study: Run, model: LoggedModel) -> bool:
    """Return whether a registered version was made from the study's model."""
    versions = if_possible(client.search_model_versions, f"run_id='{study.info.run_id}'")
    if versions is None:  # Unity Catalog can filter only by name
        return "mlsel.registered" in study.data.tags or VERSIONS_TAG in model.tags
    return bool(versions)


def _find_version(client: MlflowClient, name: str, run_id: str) -> ModelVersion | None:
    """Return the version that an earlier attempt made."""
    if "'" in name or "\\" in name:  # a filter cannot hold these
        versions = (
            each
            for each in all_pages(client.search_model_versions, f"run_id='{run_id}'")
            if each.name == name
        )
        return next(versions, None)
    return next(
        (each for each in all_pages(client.search_model_versions, f"name='{name}'") if each.run_id == run_id),
        None,
    )


def _source(client: MlflowClient, place: RunLocation, model_uri: str, model_id: str | None) -> str:
    """Return the model's URI if the registry would look it up in the right store, and else its location."""
    if model_id is None:
        return f"{client.get_run(place.study).info.artifact_uri}/{model_uri.rpartition('/')[2]}"
    tracking, registry = str(client.tracking_uri), str(client._registry_uri)
    # A registry in a database looks in the global tracking URI, and one on a server in that server.
    is_found = registry == tracking if is_served(registry) else is_global_store(client)
    if is_found or registry.startswith("databricks"):
        return model_uri
    return str(client.get_logged_model(model_id).artifact_location)
