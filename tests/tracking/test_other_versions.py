"""A study that ran under other library versions: what fails here is put down to them, by name."""

import sys
from importlib import metadata

import pytest
from sklearn.linear_model import Ridge

from mlsel_plugin.data.libraries import changed_versions
from tests.commands import call, call_json, write_study


def test_only_versions_that_can_change_a_fit_count():
    same = {name: metadata.version(name) for name in ("pandas", "scikit-learn")}
    assert changed_versions(same | {"mlflow": "2.0", "python": f"3.{sys.version_info.minor}.99"}) == []
    assert changed_versions({"absent-library": "1.0"}) == ["absent-library 1.0 (here not installed)"]


def test_a_failure_under_other_versions_names_them(uri, monkeypatch):
    write_study()
    run_id = call_json("run", "study.yaml", "--set", "detail=fold")["run_id"]
    verify, predict = ("verify", run_id, "--data", "table.csv"), ("predict", run_id, "table.csv")
    saved, installed = metadata.version("scikit-learn"), metadata.version
    named = f"scikit-learn {saved} (here 9.0)"

    def upgrade(patch):
        patch.setattr(metadata, "version", lambda name: "9.0" if name == "scikit-learn" else installed(name))

    with pytest.MonkeyPatch.context() as patch:
        upgrade(patch)
        assert call_json(*verify)["fits_repeated"] == 10  # they still come out the same

    monkeypatch.setattr(Ridge, "predict", lambda self, X: self.attribute_of_a_later_version)
    assert "NOT true" in call(*verify, status=1).stdout
    upgrade(monkeypatch)
    for cause in ("attribute_of_a_later_version", "cannot be loaded"):
        said = call(*verify).stdout
        assert "could not be repeated" in said and named in said and cause in said
        assert "came out the same" not in said
        said = call(*predict, status=2).stderr
        assert f"It was saved with {named}." in said and cause in said
        monkeypatch.setattr(Ridge, "__setstate__", lambda self: None)
