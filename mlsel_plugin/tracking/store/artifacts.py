"""Find where artifacts are kept, and upload a folder so that it can go on where it stopped."""

import hashlib
from pathlib import Path

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

from mlsel_plugin.errors import MlselError
from mlsel_plugin.tracking.journal import on_disk
from mlsel_plugin.tracking.store.connection import storable

RECORD_FOLDER = "mlsel"
RECEIPTS = "receipts"  # a folder in the journal


def repository_at(client: MlflowClient, location: str) -> ArtifactRepository:
    """Return the artifacts at a location, reached through this client's store and not the global one."""
    uri = str(client.tracking_uri)
    if location.startswith("mlflow-artifacts:") and not uri.startswith(("http://", "https://")):
        raise MlselError(
            f"The artifacts at {location} are kept by a tracking server, and cannot be reached through "
            f"{storable(uri)}. Give that server's address (--tracking-uri http://HOST:PORT), or use another "
            "experiment."
        )
    return get_artifact_repository(add_databricks_profile_info_to_artifact_uri(location, uri), uri)


def upload_folder(client: MlflowClient, folder: Path, location: str, receipts: Path, under: str = "") -> None:
    """Upload a folder's files, except those that an earlier attempt has sent.

    Each file that arrives leaves a receipt: an empty file in `receipts`, named by a hash of its target.
    """
    repository = repository_at(client, location)
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        path = (under / file.relative_to(folder)).as_posix()
        receipt = receipts / hashlib.sha256(f"{location}/{path}".encode()).hexdigest()
        if not receipt.exists():
            repository.log_artifact(str(file), path.rpartition("/")[0] or None)
            with on_disk():
                receipts.mkdir(exist_ok=True)
                receipt.touch()
