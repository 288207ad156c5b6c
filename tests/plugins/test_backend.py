"""The project backend and the server apps, on other systems and versions."""

import subprocess
import sys

import pytest
from mlflow.utils.string_utils import mslex_quote

from mlsel_plugin import MlselError
from mlsel_plugin.data import libraries
from mlsel_plugin.plugins import backend


def test_windows_gets_the_command_as_mlflow_quoted_it(monkeypatch):
    """Python quotes a list for Windows with backslashes, which cmd does not understand."""
    command, started = "mlsel run " + mslex_quote(r"C:\My Studies\study.yaml"), []
    monkeypatch.setattr(subprocess, "Popen", lambda line, shell, **_: started.append((line, shell)))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        backend.start(command, ".", {})
    assert started == [(r'mlsel run "C:\My Studies\study.yaml"', True)]


@pytest.mark.parametrize("factory", ["create_app", "create_auth_app"])
def test_the_server_apps_name_the_mlflow_that_they_need(factory, monkeypatch):
    from mlsel_plugin.plugins import server

    monkeypatch.setattr(libraries.metadata, "version", lambda package: "3.2.0")
    with pytest.raises(MlselError, match=r"need mlflow 3\.18 or later, and this is 3\.2\.0"):
        getattr(server, factory)()
