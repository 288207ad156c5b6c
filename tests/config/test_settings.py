"""Each setting is declared once, and everything else follows the declaration."""

import inspect
from pathlib import Path

import pytest

import mlsel_plugin as mlsel
from mlsel_plugin.config.describing import describe, differences
from mlsel_plugin.config.files.schema import DataSection, StudyFile
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.config.settings import Settings
from tests.commands import write_study
from tests.support import linear_data

DECLARED = {field.alias or name: field for name, field in Settings.model_fields.items()}
KEYWORDS = inspect.signature(mlsel.run).parameters


def test_run_has_a_keyword_for_each_setting_with_its_default():
    per_row = set(inspect.signature(study_of).parameters) - {"settings"} | {"dry_run"}
    defaults = {name: keyword.default for name, keyword in KEYWORDS.items() if name not in per_row}
    assert defaults == {name: field.default for name, field in DECLARED.items()}


def test_the_help_of_run_explains_every_keyword():
    for name in KEYWORDS:
        assert f"\n{name}\n    " in mlsel.run.__doc__
    for field in DECLARED.values():
        assert " ".join(field.description.split()) in " ".join(mlsel.run.__doc__.split())


def test_each_setting_has_one_key_in_a_study_file():
    for name in Settings.model_fields:
        assert (name in StudyFile.model_fields) != (name in DataSection.model_fields)


def test_settings_reach_the_plan_and_the_record():
    study = study_of(*linear_data(), rule="one_se", seed=7, interval="folds", n_jobs=2)
    recorded = describe(study).settings
    assert (study.plan.rule, study.plan.seed) == ("one_se", 7)
    assert (recorded["interval"], recorded["seed"]) == ("folds", 7) and "n_jobs" not in recorded
    assert Settings.from_record(recorded).for_plan() == study.settings.for_plan()
    with pytest.raises(mlsel.MlselError, match="interval: 'wide' cannot be used"):
        study_of(*linear_data(), interval="wide")


def test_a_setting_that_is_newer_than_a_study_must_stay_at_its_default():
    now = describe(study_of(*linear_data()))
    older = now.model_copy(update={"settings": {k: v for k, v in now.settings.items() if k != "margin"}})
    assert differences(older, now) == {}
    assert differences(older, describe(study_of(*linear_data(), margin=1))) == {
        "margin": "margin (it was None, and is 1.0)"
    }


def test_a_quoted_number_of_folds_is_a_number():
    write_study()
    Path("study.yaml").write_text("data: {path: table.csv, target: y}\nprotocol: {outer: '3', inner: ' 2'}")
    folding = load_study(Origin("study.yaml", ".")).plan.folding
    assert (len(folding.outer), len(folding.inner[0])) == (3, 2)


def test_a_quoted_parameter_is_a_number_where_its_default_is_one():
    write_study()
    changes = [
        "candidates.ridge.params={tol: '1e-3', solver: svd}",
        "candidates.ridge.space.alpha=['0.5', '10']",
    ]
    recipe = load_study(Origin("study.yaml", ".", None, changes)).plan.recipes["ridge"]
    assert (recipe.model.tol, recipe.model.solver) == (0.001, "svd")
    assert list(recipe.space.branches[0]["alpha"].values) == [0.5, 10]


@pytest.mark.parametrize("suffix", [".data", ".txt.old", ""])
def test_a_file_with_an_unknown_suffix_is_a_table_unless_it_holds_a_study(suffix):
    write_study()
    Path("table.csv").rename(f"table{suffix}")
    Path("study.yaml").rename(f"study{suffix}")
    assert Origin(f"table{suffix}", ".", "y").is_table
    assert not Origin(f"study{suffix}", ".", "y").is_table
