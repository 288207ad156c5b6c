"""Find a study's experiments, and make or take over its run."""

import json
import os
import uuid
from collections.abc import Callable
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.exceptions import MlflowException
from mlflow.tracking.context.registry import resolve_tags
from mlflow.tracking.fluent import _get_experiment_id
from mlflow.utils.git_utils import get_git_commit
from mlflow.utils.name_utils import _GENERATOR_NOUNS, _GENERATOR_PREDICATES

from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.studyfile import Origin
from mlsel_plugin.data.digests import digest
from mlsel_plugin.errors import MlselError
from mlsel_plugin.layout.place import Place, search
from mlsel_plugin.layout.runs import LONGEST_NAME, STUDY_KEY, clean_tags, clean_text, make_run
from mlsel_plugin.layout.tree import study_settings
from mlsel_plugin.record.summary import FORMAT, Setup
from mlsel_plugin.text import without_secrets
from mlsel_plugin.tracking.connection import is_absent, is_refusal, resolve_uri
from mlsel_plugin.tracking.writers import fill

SHARED_TAGS = ("mlflow.user", "mlflow.source.name", "mlflow.source.type", "mlflow.source.git.commit")
CLASSICAL = {"mlflow.experimentKind": "custom_model_development"}


def open_study(
    client: MlflowClient, study: Study, origin: Origin | None, token: str, note: Callable[[str], None]
) -> Place:
    """Safe to repeat: the journal's token finds a run whose making was not acknowledged."""
    settings, outer = study.settings, _surrounding_run(client)
    # The command line takes over the run of `mlflow run`. A Python call only nests under it.
    adopts = origin and outer and outer.data.tags.get("mlsel.journal", token) == token
    adopts = adopts and outer.data.tags.get("mlsel.level", "study") == "study"
    if outer and (adopts or not settings.experiment):
        experiment = client.get_experiment(outer.info.experiment_id)
    else:
        experiment = _experiment(client, settings.experiment)
    if settings.experiment not in (None, experiment.name):
        note(f'The study is in "{experiment.name}", where `mlflow run` put it. Use its --experiment-name.')
    first = trials = experiment.experiment_id
    name = clean_text(study.name, LONGEST_NAME)
    marks = {"mlsel.level": "study", "mlsel.key": STUDY_KEY, "mlsel.format": FORMAT, "mlsel.journal": token}
    own = clean_tags((settings.tags or {}) | marks)
    if adopts:
        run = outer
        if _is_generated(run.info.run_name):
            client.update_run(run.info.run_id, name=name)
    else:
        parent = {"mlflow.parentRunId": outer.info.run_id} if outer else {}
        made = search(client, [first], f"tags.`mlsel.journal` = '{token}'")
        run = next(made, None) or client.create_run(
            first, tags=_context(client, origin) | parent | own, run_name=name
        )
    if settings.detail != "fold":
        trials = _trials_experiment(client, experiment, settings.trials_experiment, note)
    run_id = run.info.run_id
    own |= {"mlsel.study": run_id, "mlsel.trials_experiment": trials}
    fill(client, run_id, make_run(STUDY_KEY, name, "RUNNING", (0, None), own))
    return place_of(client.get_run(run_id))


def place_of(run: Any) -> Place:
    tags, experiment = run.data.tags, run.info.experiment_id
    shared = {key: without_secrets(tags[key]) for key in SHARED_TAGS if key in tags}
    trials = tags.get("mlsel.trials_experiment", experiment)
    return Place(
        run.info.run_id, experiment, trials, uuid.uuid4().hex, shared | {"mlsel.study": run.info.run_id}
    )


def log_setup(client: MlflowClient, place: Place, setup: Setup) -> None:
    tags = {f"mlsel.digest.{name}": setup.digests[name] for name in ("features", "target", "splits")}
    run = make_run(STUDY_KEY, "", "RUNNING", (0, None), clean_tags(tags | place.tags), study_settings(setup))
    fill(client, place.study, run)
    data = Dataset(
        clean_text(setup.data.name, LONGEST_NAME),
        digest([[setup.digests["features"], setup.digests["target"]]]),
        source_type="code",
        source=json.dumps({"tags": {}}),
        profile=json.dumps({"num_rows": setup.data.rows}),
    )
    client.log_inputs(place.study, [DatasetInput(data, [InputTag("mlflow.data.context", "training")])])


def _is_default_store(client: MlflowClient) -> bool:
    """MLflow's own settings, such as the active experiment, speak of that store alone."""
    return str(client.tracking_uri) == resolve_uri(None)


def _surrounding_run(client: MlflowClient) -> Any:
    active = mlflow.active_run()
    run_id = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID")
    try:
        return client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if is_absent(error):  # it is in another store
            return None
        raise


def _experiment(client: MlflowClient, name: str | None) -> Any:
    if name is None and _is_default_store(client):
        experiment: Any = client.get_experiment(_get_experiment_id() or "0")
    else:
        name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"
        if (experiment := client.get_experiment_by_name(name)) is None:
            # If a rival makes it first, this fails, and the next attempt finds it.
            experiment = client.get_experiment(client.create_experiment(name, tags=CLASSICAL))
    if experiment.lifecycle_stage != "active":
        raise MlselError(f'The experiment "{experiment.name}" is deleted. Restore it, or name another.')
    return experiment


def _trials_experiment(
    client: MlflowClient, first: Any, name: str | None, note: Callable[[str], None]
) -> str:
    name = name or f"{first.name} (trials)"
    if name != first.name:
        try:
            second: str = _experiment(client, name).experiment_id
            client.set_experiment_tag(
                second, "mlsel.trials_of", first.experiment_id
            )  # proves that it is writable
            return second
        except (MlflowException, MlselError) as error:
            if not is_refusal(error):
                raise
            note(
                f'The experiment "{name}" cannot be created or written, so trials and fits go in '
                f'"{first.name}".'
            )
    return str(first.experiment_id)


def _context(client: MlflowClient, origin: Origin | None) -> dict[str, str]:
    tags = resolve_tags()
    if origin:
        tags = {key: value for key, value in tags.items() if not key.startswith("mlflow.source.git")}
        tags |= {
            "mlflow.source.name": origin.source,
            "mlflow.source.git.commit": get_git_commit(str(origin.folder)),
        }
    elif "mlflow.source.git.commit" not in tags:
        tags["mlflow.source.git.commit"] = get_git_commit(".")
    credentials = getattr(client._tracking_client.store, "get_host_creds", lambda: None)()
    tags["mlflow.user"] = getattr(credentials, "username", None) or tags.get("mlflow.user")
    return {key: without_secrets(value) for key, value in clean_tags(tags).items()}


def _is_generated(name: str) -> bool:
    words = name.split("-")
    return len(words) == 3 and words[0] in _GENERATOR_PREDICATES and words[1] in _GENERATOR_NOUNS
