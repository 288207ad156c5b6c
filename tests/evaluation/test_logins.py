"""A table whose URI has a login."""

import signal
from pathlib import Path

import pytest
from sklearn.linear_model import Ridge

from mlsel_plugin.cli import common
from mlsel_plugin.tracking.journal import Journal
from tests.commands import call, call_json, write_study

URI = "ftp://ada:hunter2@files.invalid/table.csv"
SMALL = ["protocol.kind=holdout", "candidates.m.model=sklearn.linear_model.Ridge", "n_jobs=1", "report=false"]


@pytest.mark.parametrize(
    "source",
    [["study.yaml", f"--set=data.path={URI}"], [URI, "--target=y", *(f"--set={each}" for each in SMALL)]],
)
def test_the_journal_keeps_no_password_and_resuming_asks_for_it(uri, monkeypatch, source):
    write_study()
    monkeypatch.setattr(common, "_download", lambda given, _: {URI: Path("table.csv")}[given])
    with monkeypatch.context() as patch:
        patch.setattr(Ridge, "fit", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        call("run", *source, "--set=log_model=false", status=130)
    (journal,) = Journal.all()
    assert not any(b"hunter2" in file.read_bytes() for file in journal.folder.rglob("*") if file.is_file())
    assert "Give the whole URI again" in call("resume", journal.run_id, status=2).stderr
    assert call_json("resume", journal.run_id, f"--set=data.path={URI}")["estimate"]["value"] > 0
