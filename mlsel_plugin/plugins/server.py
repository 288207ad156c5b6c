"""MLflow's own server plus the bulk route: `mlflow server --app-name mlsel`, or `mlsel-basic-auth`."""

import os
import tempfile
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
from mlflow.server import app
from mlflow.server.handlers import _add_static_prefix, _get_tracking_store

from mlsel_plugin.data.libraries import require_server_versions
from mlsel_plugin.plugins import route
from mlsel_plugin.tracking.upload import bulk

if TYPE_CHECKING:
    from fastapi import FastAPI
    from flask import Flask


def create_app() -> "Flask | FastAPI":
    """Return MLflow's app with the bulk route."""
    require_server_versions()
    from mlflow.environment_variables import _MLFLOW_SGI_NAME
    from mlflow.server.fastapi_app import create_fastapi_app

    _add_route()
    served: Flask | FastAPI = create_fastapi_app(app) if _MLFLOW_SGI_NAME.get() == "uvicorn" else app
    return served


def create_auth_app() -> "Flask | FastAPI":
    """Return MLflow's app with basic auth and the bulk route."""
    require_server_versions()
    auth = import_module("mlflow.server.auth")  # only now, as it needs mlflow[auth]

    def may_write() -> bool:
        """Return whether MLflow would let the user create these runs, and change those that exist."""
        batch = route.batch()
        user = auth.authenticate_request().username
        if not auth._authorize_create_in_experiment_as(user, batch.experiment_id, auth.RESOURCE_TYPE_RUN):
            return False
        ids = [run.run_id for run in batch.runs]
        existing = bulk.existing_ids(_get_tracking_store(), ids) if route.is_supported() else []
        return all(auth._authorize_run_id_as(user, run_id, "update") for run_id in existing)

    path = _add_route()
    auth.BEFORE_REQUEST_VALIDATORS[path, "GET"] = lambda: True  # for anyone who is logged in
    auth.BEFORE_REQUEST_VALIDATORS[path, "POST"] = may_write
    # The server's workers start together, and each would make the tables of a new database of users.
    with filelock.FileLock(Path(tempfile.gettempdir(), f"mlsel-server-{os.getppid()}.lock")):
        served: Flask | FastAPI = auth.create_app(app)
    return served


def _add_route() -> str:
    """Add the bulk route to MLflow's app, and return its path."""
    path: str = _add_static_prefix(bulk.ROUTE)
    app.add_url_rule(path, "mlsel_runs", route.answer, methods=["GET", "POST"])
    return path
