"""Recognise a study that was deleted in MLflow's pages, which leave its nested runs behind."""

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

from mlsel_plugin.errors import MlselError
from mlsel_plugin.tracking.layout.place import RunLocation, of_study, search

CLEARED_TAG = "mlsel.cleared"  # `mlsel delete` has deleted all runs below this one
HOW_TO_RESTORE = "choose State: Deleted in MLflow's run table, select it and click Restore"


def is_deleted(run: Run) -> bool:
    """Return whether MLflow has this run among the deleted ones."""
    return bool(run.info.lifecycle_stage != "active")


def has_leftovers(client: MlflowClient, study: Run, place: RunLocation) -> bool:
    """Return whether a deleted study has runs that are not deleted."""
    if CLEARED_TAG in study.data.tags:
        return False
    return bool(client.search_runs(place.experiments, of_study(place.study), max_results=1))


def deleted_message(run_id: str) -> str:
    """Say that a study is deleted, and what can be done."""
    return (
        f"The study {run_id} is deleted in MLflow. To restore it, {HOW_TO_RESTORE}, or run: mlflow runs "
        f"restore --run-id {run_id}. To clear what is left of it: mlsel delete {run_id}"
    )


def refuse_deleted(client: MlflowClient, place: RunLocation) -> None:
    """Raise if the study is deleted, or a candidate or fold of it, since those runs cannot be written to."""
    if is_deleted(client.get_run(place.study)):
        raise MlselError(deleted_message(place.study))
    for level in ("candidate", "fold"):
        runs = list(search(client, [place.experiment], of_study(place.study, level), ViewType.ALL))
        kept = {run.data.tags["mlsel.key"] for run in runs if not is_deleted(run)}
        if lost := next((run for run in runs if run.data.tags["mlsel.key"] not in kept), None):
            raise MlselError(
                f'The run "{lost.info.run_name}" of the study {place.study} is deleted in MLflow. Restore it '
                f"and the study's other runs first: {HOW_TO_RESTORE}."
            )
