"""What mlsel keeps on this machine: the folder of its journals, and the port of each local store's UI."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from mlsel_plugin.errors import without_secrets

DEFAULT_PORT = 5000


def home() -> Path:
    """Return the folder that holds all journals."""
    return Path(os.environ.get("MLSEL_HOME") or platformdirs.user_state_dir("mlsel")).expanduser().absolute()


def ui_port(uri: str) -> int:
    """Return the port on which `mlsel ui` last served this store, and will serve it next."""
    try:
        return int(_port_file(uri).read_text())
    except (OSError, ValueError):
        return DEFAULT_PORT


def remember_ui_port(uri: str, port: int) -> None:
    """Keep the port for later links to this store. The UI also works if that cannot be done."""
    if port != ui_port(uri):
        with suppress(OSError):
            _port_file(uri).parent.mkdir(parents=True, exist_ok=True)
            _port_file(uri).write_text(str(port))


def _port_file(uri: str) -> Path:
    return home() / "ports" / hashlib.sha256(without_secrets(uri).encode(errors="replace")).hexdigest()[:16]
