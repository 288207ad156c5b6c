"""Run MLflow's own server on a local store, for this machine only."""

import os
import socket
import subprocess
import sys
import time

import requests

from mlsel_plugin.cli.common import say
from mlsel_plugin.data.libraries import quiet_server_options
from mlsel_plugin.errors import MlselError, StudyFailed
from mlsel_plugin.search.stopping import interruptible
from mlsel_plugin.tracking.layout.links import STUDIES, STUDIES_VIEW
from mlsel_plugin.tracking.layout.place import LOCAL_HOST as HOST
from mlsel_plugin.tracking.layout.place import link
from mlsel_plugin.tracking.layout.views import TAG
from mlsel_plugin.tracking.reading import Store
from mlsel_plugin.tracking.state import remember_ui_port, ui_port


def studies_link(store: Store) -> str:
    """Return the link to the list of studies in the experiment of the newest study."""
    newest = store.studies(limit=1)
    experiment = newest[0].info.experiment_id if newest else "0"
    tags = store.ask(store.client.get_experiment, experiment).tags
    if TAG + STUDIES_VIEW in tags:
        return link(experiment, viewStateShareKey=STUDIES_VIEW)
    return link(experiment, searchFilter=STUDIES)


def serve(uri: str, port: int | None, fragment: str) -> None:
    """Run the server until Ctrl-C, and print the link once it answers. Later links use the same port."""
    port = port or ui_port(uri)
    _check_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", *quiet_server_options()]
    # In the environment, a database's password stays out of the list of processes.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with interruptible(), subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            while server.poll() is None and not _is_up(port):
                time.sleep(0.2)
            if server.poll() is None:
                remember_ui_port(uri, port)
                say(f"Open http://{HOST}:{port}/{fragment}\nCtrl-C stops the UI.")
            if server.wait():
                raise StudyFailed("MLflow's server stopped. Its messages are above.")
        finally:
            server.terminate()


def _check_port(port: int) -> None:
    """Refuse a port that the server could not listen on."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise MlselError(
            f"Port {port} cannot be used: {error.strerror}. Choose another with --port."
        ) from None


def _is_up(port: int) -> bool:
    with requests.Session() as session:
        session.trust_env = False  # a proxy cannot reach our loopback
        try:
            return session.get(f"http://{HOST}:{port}/health", timeout=1).ok
        except requests.RequestException:
            return False
