"""Run mlsel's command line: in a process of its own, or in this one where that is enough."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
from click.testing import CliRunner

from mlsel_plugin.cli import main
from tests.support import linear_data

ROOT = Path(__file__).parents[1]
MLSEL = [sys.executable, "-m", "mlsel_plugin"]
SMALL = """
data: {path: table.csv, target: y}
protocol: {outer: 2, inner: 2}
n_jobs: 1
report: false
candidates:
  ridge: {model: sklearn.linear_model.Ridge, space: {alpha: [1, 10]}}
"""


def write_study(text=SMALL, folder=Path()):
    X, y = linear_data()
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv(folder / "table.csv", index=False)
    (folder / "study.yaml").write_text(text)


def environment_without_mlsel(folder):
    """The variables of a new environment that has this one's libraries, linked, and nothing of mlsel."""
    venv.create(folder)
    packages = next(folder.glob("lib/*/site-packages"))
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "mlsel" not in each.name and each.name != "__pycache__":
            (packages / each.name).symlink_to(each)
    settings = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
    assert subprocess.run(
        ["python", "-c", "import mlsel_plugin"], env=settings, capture_output=True
    ).returncode
    return settings


def launch(*arguments, env=None, **options):
    settings = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*MLSEL, *arguments], env=settings, start_new_session=True, **pipes | options)


def finish(process, status=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def call(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def call_json(*arguments, status=0):
    return json.loads(call(*arguments, "--json", status=status).stdout)
