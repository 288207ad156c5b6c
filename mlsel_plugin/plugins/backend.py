"""`mlflow run --backend mlsel`: run a project in this environment, with the caller's paths."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
from mlflow import MlflowClient
from mlflow.projects import utils
from mlflow.projects.backend import AbstractBackend
from mlflow.projects.submitted_run import LocalSubmittedRun

from mlsel_plugin.errors import NOT_UPLOADED
from mlsel_plugin.stopping import interruptible


class Backend(AbstractBackend):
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
        params = dict(params or {})
        if "study" in params and Path(params["study"]).is_file():
            params["study"] = str(Path(params["study"]).absolute())
        folder = utils.fetch_and_validate_project(project_uri, version, entry_point, params)
        run = utils.get_or_create_run(None, project_uri, experiment_id, folder, version, entry_point, params)
        entry = utils.load_project(folder).get_entry_point(entry_point)
        command = entry.compute_command(
            params, utils._get_storage_dir(backend_config.get(utils.PROJECT_STORAGE_DIR))
        )
        settings = utils.get_run_env_vars(run.info.run_id, experiment_id)
        if tracking_uri.startswith("sqlite:///"):
            settings["MLFLOW_TRACKING_URI"] = (
                f"sqlite:///{Path(tracking_uri.removeprefix('sqlite:///')).absolute()}"
            )
        settings["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        shell = ["cmd", "/c"] if sys.platform == "win32" else ["bash", "-c"]
        process = subprocess.Popen([*shell, command], cwd=folder, env=os.environ | settings)
        if click.get_current_context(silent=True) and not backend_config.get(utils.PROJECT_SYNCHRONOUS):
            _wait(run.info.run_id, process)
        return LocalSubmittedRun(run.info.run_id, process)


def _wait(run_id: str, process: "subprocess.Popen[bytes]") -> None:
    """MLflow's command line takes any plugin for a remote service, and would return at once."""
    with interruptible():
        try:
            process.wait()
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
    client, status = MlflowClient(), process.returncode
    if status != NOT_UPLOADED and client.get_run(run_id).info.status == "RUNNING":
        client.set_terminated(run_id, "FAILED" if status else "FINISHED")
    if status:
        raise SystemExit(max(status, 1))
