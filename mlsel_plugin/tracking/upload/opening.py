"""Find a study's experiments, make or take over its run, and learn early what the store cannot do."""

import gc
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Experiment, InputTag, Run
from mlflow.exceptions import MlflowException
from mlflow.tracking.context.registry import resolve_tags
from mlflow.tracking.fluent import _get_experiment_id
from mlflow.utils.git_utils import get_git_commit
from mlflow.utils.name_utils import _GENERATOR_NOUNS, _GENERATOR_PREDICATES

from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.fingerprints import digest
from mlsel_plugin.errors import MlselError, at, without_secrets
from mlsel_plugin.record.summary import FORMAT, Setup
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.layout.params import study_params
from mlsel_plugin.tracking.layout.place import RunLocation, search, tagged
from mlsel_plugin.tracking.layout.runs import (
    LONGEST_NAME,
    STUDY_KEY,
    clean_tags,
    clean_text,
    distinct_in_any_case,
    make_run,
)
from mlsel_plugin.tracking.store.artifacts import RECORD_FOLDER, repository_at
from mlsel_plugin.tracking.store.connection import is_global_store, store_of
from mlsel_plugin.tracking.store.failures import (
    cannot_do,
    if_possible,
    is_absent,
    is_outage,
    is_taken,
    reason,
    retry,
)
from mlsel_plugin.tracking.upload.writers import fill

SHARED_TAGS = ("mlflow.user", "mlflow.source.name", "mlflow.source.type", "mlflow.source.git.commit")
CLASSICAL = {"mlflow.experimentKind": "custom_model_development"}


def open_study(
    client: MlflowClient, study: Study, origin: Origin | None, token: str, note: Callable[[str], None]
) -> RunLocation:
    """Create or take over the study's run, and check that the store can hold its result.

    It is safe to repeat: the journal's token finds a run that was created although the reply was lost.
    """
    settings, outer = study.settings, surrounding_run(client)
    register_as = registered_name(study)
    if register_as:
        with at("register"):
            registry.refuse_anothers(client, register_as)
    # The command line takes over the run of `mlflow run`. A Python call only nests under it.
    adopts = origin and outer and _is_free(outer, token)
    if outer and (adopts or not settings.experiment):
        experiment = client.get_experiment(outer.info.experiment_id)
    else:
        experiment = find_experiment(client, settings.experiment)
    if settings.experiment not in (None, experiment.name):
        note(f'The study is in "{experiment.name}", where `mlflow run` put it. Give it -P experiment=NAME.')
    if experiment.artifact_location.startswith("mlflow-artifacts:"):
        repository_at(client, experiment.artifact_location)  # refuses before any run is made
    first = trials = experiment.experiment_id
    name = clean_text(study.name, LONGEST_NAME)
    marks = {"mlsel.level": "study", "mlsel.key": STUDY_KEY, "mlsel.format": FORMAT, "mlsel.journal": token}
    own = clean_tags((settings.tags or {}) | marks)
    if outer and adopts:
        run = outer
        if is_generated_name(run.info.run_name):
            client.update_run(run.info.run_id, name=name)
    else:
        parent = {"mlflow.parentRunId": outer.info.run_id} if outer else {}
        made = search(client, [first], tagged(journal=token))
        run = next(made, None) or client.create_run(
            first, tags=context_tags(client, origin) | parent | own, run_name=name
        )
    if settings.detail != "fold":
        trials = _trials_experiment(client, experiment, settings.trials_experiment, note)
    run_id = run.info.run_id
    own |= {"mlsel.study": run_id, "mlsel.trials_experiment": trials}
    fill(client, run_id, make_run(STUDY_KEY, name, "RUNNING", (0, None), own))
    require_artifacts(client, run)
    place = place_of(client.get_run(run_id))
    if settings.log_model:
        note_missing_extras(client, first, register_as, note)
    return place


def registered_name(study: Study) -> str | None:
    """Return the name under which the study's model is to be registered, if any."""
    if study.settings.register_as is True:
        return study.name
    return study.settings.register_as or None


def place_of(run: Run) -> RunLocation:
    """Return the place of the study that has this run."""
    tags, experiment = run.data.tags, run.info.experiment_id
    shared = {key: without_secrets(tags[key]) for key in SHARED_TAGS if key in tags}
    trials = tags.get("mlsel.trials_experiment", experiment)
    return RunLocation(
        run.info.run_id, experiment, trials, uuid.uuid4().hex, shared | {"mlsel.study": run.info.run_id}
    )


def log_setup(client: MlflowClient, place: RunLocation, study: Study, setup: Setup) -> None:
    """Log the study's settings and data set on its run. A resumed study keeps the params that it has."""
    logged = client.get_run(place.study).data.params
    params = distinct_in_any_case(study_params(study, setup))
    params = {key: value for key, value in params.items() if key not in logged}
    fill(client, place.study, make_run(STUDY_KEY, "", "RUNNING", (0, None), clean_tags(place.tags), params))
    data = Dataset(
        clean_text(setup.data.name, LONGEST_NAME),
        digest([[setup.digests["features"], setup.digests["target"]]]),
        source_type="code",
        source=json.dumps({"tags": {}}),
        profile=json.dumps({"num_rows": setup.data.rows}),
    )
    if_possible(
        client.log_inputs, place.study, [DatasetInput(data, [InputTag("mlflow.data.context", "training")])]
    )


def surrounding_run(client: MlflowClient) -> Run | None:
    """Return the active run, or the run of `mlflow run`, if it is in this store."""
    active = mlflow.active_run()
    run_id = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID")
    try:
        return client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if is_absent(error):  # it is in another store
            return None
        raise


def _is_free(run: Run, token: str) -> bool:
    """Return whether the run belongs to no other study."""
    tags = run.data.tags
    return bool(tags.get("mlsel.journal", token) == token and tags.get("mlsel.level", "study") == "study")


def find_experiment(client: MlflowClient, name: str | None) -> Experiment:
    """Return the experiment with this name, or else MLflow's active one. Create it if it does not exist."""
    active = _get_experiment_id() if name is None and is_global_store(client) else None
    if active not in (None, "0"):
        experiment = client.get_experiment(active)
    else:
        # Hosted stores have no experiment 0.
        default = if_possible(client.get_experiment, "0") if active else None
        name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
        experiment = default or client.get_experiment_by_name(name) or _create_experiment(client, name)
    if experiment.lifecycle_stage != "active":
        raise MlselError(f'The experiment "{experiment.name}" is deleted. Restore it, or name another.')
    return experiment


def _create_experiment(client: MlflowClient, name: str) -> Experiment:
    try:
        return client.get_experiment(client.create_experiment(name, tags=CLASSICAL))
    except MlflowException as error:
        made = client.get_experiment_by_name(name) if is_taken(error) else None
        if made:  # by another study, just now
            return made
        raise


def _trials_experiment(
    client: MlflowClient, first: Experiment, name: str | None, note: Callable[[str], None]
) -> str:
    """Return the id of the experiment for trials and fits: a second one if possible, or else the first."""
    name = name or f"{first.name} (trials)"
    if name != first.name:
        try:
            second: str = find_experiment(client, name).experiment_id
            # This also proves that it can be written.
            client.set_experiment_tag(second, "mlsel.trials_of", first.experiment_id)
            return second
        except (MlflowException, MlselError) as error:
            if not cannot_do(error):
                raise
            note(
                f'The experiment "{name}" cannot be created or written, so trials and fits go in '
                f'"{first.name}".'
            )
    return str(first.experiment_id)


def context_tags(client: MlflowClient, origin: Origin | None) -> dict[str, str]:
    """Return the tags that name the user, the source and its git commit."""
    tags = resolve_tags()
    if origin:
        tags = {key: value for key, value in tags.items() if not key.startswith("mlflow.source.git")}
        tags |= {
            "mlflow.source.name": origin.source,
            "mlflow.source.git.commit": get_git_commit(str(origin.folder)),
        }
        gc.collect()  # this ends the git process that MLflow started, which would outlive the command
    elif "mlflow.source.git.commit" not in tags:
        tags["mlflow.source.git.commit"] = get_git_commit(".")
    credentials = getattr(store_of(client), "get_host_creds", lambda: None)()
    tags["mlflow.user"] = getattr(credentials, "username", None) or tags.get("mlflow.user")
    return {key: without_secrets(value) for key, value in clean_tags(tags).items()}


def is_generated_name(name: str) -> bool:
    """Return whether MLflow made up this run name, such as "calm-owl-12"."""
    words = name.split("-")
    return len(words) == 3 and words[0] in _GENERATOR_PREDICATES and words[1] in _GENERATOR_NOUNS


OUTDATED_TAGS = {"mlsel.error", "mlsel.traceback", "mlsel.warnings"}


def reopen(client: MlflowClient, place: RunLocation, keys: Iterable[str]) -> None:
    """Mark these runs as running again, and remove what they say of the failure. Safe to repeat."""
    for key in keys:
        for run in search(client, place.experiments, tagged(study=place.study, key=key)):
            client.update_run(run.info.run_id, "RUNNING")
            for tag in OUTDATED_TAGS & set(run.data.tags):
                if_possible(client.delete_tag, run.info.run_id, tag)


PROBE_FILE = "started.txt"
PROBE_SECONDS = 5


def require_artifacts(client: MlflowClient, run: Run) -> None:
    """Write one small artifact. If that cannot be done, end the run as FAILED and raise."""
    location = run.info.artifact_uri
    with tempfile.TemporaryDirectory(prefix="mlsel-") as folder:
        file = Path(folder, PROBE_FILE)
        file.write_text("mlsel wrote this before the first fit, to check that it can write here.\n")

        def write() -> None:
            repository_at(client, location).log_artifact(str(file), RECORD_FOLDER)

        try:
            retry(write, PROBE_SECONDS, gives_up=cannot_do)
        except Exception as error:
            if is_outage(error):
                raise
            message = (
                f"The study's result could not be stored, because artifacts cannot be written to {location} "
                f"({reason(error)}). Get access to that place, or name another experiment (--experiment)."
            )
            client.set_tag(run.info.run_id, "mlsel.error", message)
            client.set_terminated(run.info.run_id, "FAILED")
            raise MlselError(message) from None


def note_missing_extras(
    client: MlflowClient, experiment: str, register_as: str | None, note: Callable[[str], None]
) -> None:
    """Say what will be different about the model. Nothing here can stop the study."""
    try:
        if not has_logged_models(client, experiment):
            note('This store has no logged models, so the model will be the artifact "model" of the study.')
        if register_as:
            registry.check_name(client, register_as)
    except Exception as error:
        if cannot_do(error):
            note(f'The registry is unlikely to take the model as "{register_as}": {reason(error)}')


def has_logged_models(client: MlflowClient, experiment: str) -> bool:
    """Return whether the store has logged models. MLflow 2 and Azure ML do not."""
    return if_possible(lambda: client.search_logged_models([experiment], max_results=1)) is not None
