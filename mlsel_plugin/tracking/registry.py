"""Register models, and say on each version's page how good it is. Only calls that every registry has."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.report import wording
from mlsel_plugin.tracking.layout.description import warning_lines
from mlsel_plugin.tracking.layout.markdown import anchors, fitted, labelled, markdown_text, paragraphs
from mlsel_plugin.tracking.layout.place import RunLocation, all_pages, is_hosted, is_served, link, url
from mlsel_plugin.tracking.layout.runs import clean_tags
from mlsel_plugin.tracking.layout.tree import estimate_metrics, result_line, study_tags
from mlsel_plugin.tracking.store.artifacts import ModelAddress, address_of, address_of_version, versions_of
from mlsel_plugin.tracking.store.connection import is_global_store
from mlsel_plugin.tracking.store.failures import if_possible, is_absent, is_denied, is_taken

VERSIONS_TAG = "mlflow.modelVersions"  # by this tag, a logged model's page links to its registered versions
LONGEST_DESCRIPTION, LONGEST_ABOUT_STUDY = 5000, 2500
HISTORY = "**History**"
_EVENT = re.compile(r"- \d{4}-\d\d-\d\d · ")
_EVALUATION = re.compile(_EVENT.pattern + r"\[.*\]\(\S+\): .* on \S+ rows, ")  # unlike a person's dated line


def version_uri(version: ModelVersion) -> str:
    """Return the URI that names this version for good."""
    return f"models:/{version.name}/{version.version}"


def check_name(client: MlflowClient, name: str) -> None:
    """Raise if there is no registry, or if it does not take this name. Nothing is created."""
    try:
        client.get_registered_model(name)
    except MlflowException as error:
        if not (is_absent(error) or is_denied(error)):
            raise


def refuse_anothers(client: MlflowClient, name: str) -> None:
    """Raise if a server's logins do not let this user change the registered model."""
    if not str(client._registry_uri).startswith(("http://", "https://")):
        return
    try:
        client.delete_registered_model_tag(name, "mlsel.no_such_tag")  # needs what a version or alias needs
    except MlflowException as error:
        if is_denied(error) and not _is_free(client, name):
            raise MlselError(
                f'You may not change the registered model "{name}". Ask its owner for the permission EDIT '
                "on it, or use a name of your own."
            ) from None


def _is_free(client: MlflowClient, name: str) -> bool:
    """A server that lets users read only their own models denies a name that nobody has, too."""
    try:
        client.get_registered_model(name)
    except MlflowException as error:
        if is_absent(error):
            return True
        with suppress(MlflowException):
            client.create_registered_model(name)
            client.delete_registered_model(name)
            return True
    return False


def register_study(
    client: MlflowClient, name: str, place: RunLocation, model_uri: str, summary: Summary
) -> str:
    """Register a study's model with the study's answer, and return the URI of its version."""
    about = about_study(client, place, summary)
    return version_uri(register(client, name, address_of(client, model_uri), *about))


def register(
    client: MlflowClient, name: str, model: ModelAddress, tags: Mapping[str, str], text: str | None
) -> ModelVersion:
    """Return the version that this model is under the name. If there is none, make it. Safe to repeat."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if not is_taken(error):
            raise
    name = client.get_registered_model(name).name  # MySQL finds it in any case
    if model.version and model.version.name == name:
        return model.version
    related = [each for each in versions_of(client, name) if (each.run_id or None) in (model.run_id, None)]
    version = next((each for each in related if _is_version_of(client, each, model)), None)
    if version is None:
        source = _source(client, model)
        version = client.create_model_version(
            name, source, model.run_id, dict(tags), description=text, model_id=model.model_id
        )
    if model.model_id:
        if_possible(_link_logged_model, client, model.model_id, version)
    return version


def about_study(client: MlflowClient, place: RunLocation, summary: Summary) -> tuple[dict[str, str], str]:
    """Return the tags and the description of the version that a study delivered."""
    found = summary.conclusions
    tags = estimate_metrics(found.prefix, {found.metric: found.estimate}) | study_tags(found)
    tags |= {"mlsel.study": place.study}
    if found.baseline:
        tags[f"baseline_{found.metric}"] = found.baseline.estimate.value
    text = paragraphs(
        markdown_text(result_line(found)),  # the table of versions shows the start of the first line
        anchors({"Its study": link_from_registry(client, link(place.experiment, place.study))}),
        "\n".join(warning_lines(found.warnings)),
        labelled(wording.answer(summary)),
        wording.meaning(summary),
    )
    return clean_tags(tags), fitted(text, LONGEST_ABOUT_STUDY, "\n\n*The rest is on its study's page.*")


def link_from_registry(client: MlflowClient, fragment: str) -> str:
    """Return a `link` in the form that works on the registry's pages."""
    uri = str(client.tracking_uri)
    return fragment if client._registry_uri == uri and not is_hosted(uri) else url(uri, fragment)


def versions_of_model(client: MlflowClient, model: ModelAddress) -> list[ModelVersion]:
    """Return the versions that are this model, under any name, as far as the registry can find them."""
    found = {version_uri(model.version): model.version} if model.version else {}
    if model.run_id:
        of_run = if_possible(
            lambda: list(all_pages(client.search_model_versions, f"run_id='{model.run_id}'"))
        )
        found |= {version_uri(each): each for each in of_run or [] if _is_version_of(client, each, model)}
    return list(found.values())


def add_event(client: MlflowClient, version: ModelVersion, event: str, tags: Mapping[str, object]) -> None:
    """Add a line of Markdown to the version's history, and set these tags. Safe to repeat."""
    for key, value in clean_tags(tags).items():
        client.set_model_version_tag(version.name, version.version, key, value)
    before = client.get_model_version(version.name, version.version).description or ""
    after = with_event(before, f"- {datetime.now(UTC):%Y-%m-%d} · {event}")
    if after != before:
        client.update_model_version(version.name, version.version, after)


def with_event(description: str, event: str) -> str:
    """Return the description with the event at the top of its history. What people wrote there stays.

    Where there is no room, the oldest evaluations give way, and those in bold last.
    """
    lines = description.split("\n") if description else []
    if event in lines:
        return description
    if HISTORY not in lines:
        lines += ["", HISTORY, ""]
    start = lines.index(HISTORY) + 1
    events = [line for line in lines[start:] if _EVENT.match(line)]
    lines.insert(lines.index(events[0], start) if events else len(lines), event)
    most_needed_first = sorted(filter(_EVALUATION.match, events), key=lambda line: "**" not in line)
    while len("\n".join(lines)) > LONGEST_DESCRIPTION:
        if not most_needed_first:
            return description
        del lines[lines.index(most_needed_first.pop(), start)]
    return "\n".join(lines).lstrip("\n")


def is_registered(client: MlflowClient, study: Run, model: LoggedModel) -> bool:
    """Return whether a registered version was made from the study's model."""
    versions = if_possible(client.search_model_versions, f"run_id='{study.info.run_id}'")
    if versions is None:  # Unity Catalog can filter only by name
        return "mlsel.registered" in study.data.tags or VERSIONS_TAG in model.tags
    return bool(versions)


def _is_version_of(client: MlflowClient, version: ModelVersion, model: ModelAddress) -> bool:
    """One run can hold several models, so only the files tell."""
    address = if_possible(address_of_version, client, version)
    return address is not None and address.location == model.location


def _link_logged_model(client: MlflowClient, model_id: str, version: ModelVersion) -> None:
    known = json.loads(client.get_logged_model(model_id).tags.get(VERSIONS_TAG, "[]"))
    if (version.name, str(version.version)) not in [(each["name"], str(each["version"])) for each in known]:
        known.append({"name": version.name, "version": version.version})
        client.set_logged_model_tags(model_id, {VERSIONS_TAG: json.dumps(known)})


def _source(client: MlflowClient, model: ModelAddress) -> str:
    """Return the model's URI if the registry would look it up in the right store, and else its location."""
    tracking, registry = str(client.tracking_uri), str(client._registry_uri)
    # A registry in a database looks in the global tracking URI, and one on a server in that server.
    is_found = registry == tracking if is_served(registry) else is_global_store(client)
    if model.model_id and (is_found or registry.startswith("databricks")):
        return f"models:/{model.model_id}"
    if model.version and not model.model_id:
        return version_uri(model.version)
    return model.location
