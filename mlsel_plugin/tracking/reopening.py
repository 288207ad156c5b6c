"""Reopen the runs that a failed last fit closed, so that a second attempt can complete them."""

from collections.abc import Iterable

from mlflow import MlflowClient

from mlsel_plugin.layout.place import Place, search, tagged
from mlsel_plugin.tracking.failures import if_possible

OUTDATED_TAGS = {"mlsel.error", "mlsel.traceback", "mlsel.warnings"}


def reopen(client: MlflowClient, place: Place, keys: Iterable[str]) -> None:
    """Mark these runs as running again, and remove what they say of the failure. Safe to repeat."""
    for key in keys:
        for run in search(client, place.experiments, tagged(study=place.study, key=key)):
            client.update_run(run.info.run_id, "RUNNING")
            for tag in OUTDATED_TAGS & set(run.data.tags):
                if_possible(client.delete_tag, run.info.run_id, tag)
