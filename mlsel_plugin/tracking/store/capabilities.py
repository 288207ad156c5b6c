"""Learn before the first fit what the store can do, so that nobody waits for hours to find out."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from mlsel_plugin.errors import MlselError
from mlsel_plugin.tracking import registry
from mlsel_plugin.tracking.store.artifacts import RECORD_FOLDER, repository_at
from mlsel_plugin.tracking.store.failures import cannot_do, is_outage, reason, retry
from mlsel_plugin.tracking.upload import model_upload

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
        if not model_upload.has_logged_models(client, experiment):
            note('This store has no logged models, so the model will be the artifact "model" of the study.')
        if register_as:
            registry.check_name(client, register_as)
    except Exception as error:
        if cannot_do(error):
            note(f'The registry is unlikely to take the model as "{register_as}": {reason(error)}')
