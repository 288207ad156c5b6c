"""`mlflow run --backend mlsel`: run a project in this environment, with the caller's paths."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from mlflow import MlflowClient
from mlflow.projects import utils
from mlflow.projects.backend import AbstractBackend
from mlflow.projects.submitted_run import LocalSubmittedRun

from mlsel_plugin.data.files.locations import shown_path
from mlsel_plugin.errors import NOT_UPLOADED, MlselError, without_secrets
from mlsel_plugin.search.stopping import interruptible
from mlsel_plugin.tracking.store.connection import connect, explained, quiet_mlflow, resolve_uri
from mlsel_plugin.tracking.upload.opening import find_experiment


class Backend(AbstractBackend):
    """The project backend that MLflow loads for `--backend mlsel`."""

    def run(
        self,
        project_uri: str,
        entry_point: str,
        params: dict[str, Any] | None,
        version: str | None,
        backend_config: dict[str, Any],
        tracking_uri: str,
        experiment_id: str,
    ) -> LocalSubmittedRun:
        """Start the project's command. Under `mlflow run`, also wait for it."""
        command_line = click.get_current_context(silent=True)
        uri, params = resolve_uri(tracking_uri), dict(params or {})
        with _refusing(uri, command_line is not None):
            client = connect(
                uri, may_create=True
            )  # before MLflow does, which would migrate an older database
            if params.get("experiment"):
                experiment_id = find_experiment(client, params["experiment"]).experiment_id
        if "study" in params and Path(params["study"]).is_file():
            params["study"] = str(Path(params["study"]).absolute())
        folder = utils.fetch_and_validate_project(project_uri, version, entry_point, params)
        shown = {
            key: without_secrets(shown_path(str(value))) for key, value in params.items()
        }  # MLflow logs these
        run = utils.get_or_create_run(None, project_uri, experiment_id, folder, version, entry_point, shown)
        # MLflow would set these only after this method returns, which it does not do if the command fails.
        client.set_tag(run.info.run_id, "mlflow.project.backend", "mlsel")
        if command_line and command_line.params.get("run_name"):
            client.update_run(run.info.run_id, name=command_line.params["run_name"])
        entry = utils.load_project(folder).get_entry_point(entry_point)
        command = entry.compute_command(
            params, utils._get_storage_dir(backend_config.get(utils.PROJECT_STORAGE_DIR))
        )
        settings = utils.get_run_env_vars(run.info.run_id, experiment_id)
        settings["MLFLOW_TRACKING_URI"] = uri
        settings["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        process = start(command, folder, os.environ | settings)
        if command_line and not backend_config.get(utils.PROJECT_SYNCHRONOUS):
            _wait(client, run.info.run_id, process)
        return LocalSubmittedRun(run.info.run_id, process)


def start(command: str, folder: str, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    """Start a command whose arguments MLflow has quoted for this system's shell."""
    if sys.platform == "win32":
        # In a list, Python would quote the command again, and cmd would split it at the spaces in a path.
        return subprocess.Popen(command, shell=True, cwd=folder, env=variables)
    return subprocess.Popen(["bash", "-c", command], cwd=folder, env=variables)


@contextmanager
def _refusing(uri: str, is_command_line: bool) -> Iterator[None]:
    """Explain a failure of the store. On MLflow's command line, do so without a traceback."""
    try:
        with quiet_mlflow(), explained(uri):
            yield
    except MlselError as error:
        if is_command_line:
            raise click.UsageError(str(error)) from None
        raise


def _wait(client: MlflowClient, run_id: str, process: "subprocess.Popen[bytes]") -> None:
    """Wait for the command and exit with its status. MLflow's command line waits for no plugin."""
    with interruptible():
        try:
            process.wait()
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
    status = process.returncode
    if status != NOT_UPLOADED and client.get_run(run_id).info.status == "RUNNING":
        client.set_terminated(run_id, "FAILED" if status else "FINISHED")
    if status:
        raise SystemExit(max(status, 1))
