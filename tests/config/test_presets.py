import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mlsel_plugin import Holdout, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.cli.template import project_files
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.config.presets import preset_candidates
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.search.budget import Pace
from tests.support import linear_data, messy_table, record_of

X, Y = linear_data(45)
ALL = ["linear", "forest", "boosting"]


@pytest.mark.parametrize(
    ("features", "target", "more", "names"),
    [
        (*messy_table(45), {"sample_weight": np.linspace(0, 1e-3, 45)}, ALL),
        (X, np.digitize(Y, [-1, 1]), {"groups": np.arange(45) // 3}, ALL),
        (X, Y, {"time": np.arange(45)}, ALL),
        (X[:6], Y[:6], {}, ALL),
        (sparse.csr_array(X), Y > 0, {}, ALL[:2]),
        (X, np.c_[Y, -Y], {}, ALL[:2]),
    ],
    ids=["weights", "groups", "time", "tiny", "sparse", "two targets"],
)
def test_every_quick_candidate_fits_every_kind_of_data(features, target, more, names):
    record = record_of(features, target, protocol=NestedCV(3, "shared"), trials=1, **more)
    assert list(record.conclusions.candidates) == names
    assert set(record.fits["status"]) == {"complete"}


@pytest.mark.parametrize("rows", [30, 500, 3000, 200_000])
@pytest.mark.parametrize("has_classes", [False, True])
def test_the_listed_theta_are_distinct_and_lie_in_the_wider_ranges(rows, has_classes):
    X, y = linear_data(rows, 1)
    data = make_dataset(Inputs(X, y > 0 if has_classes else y), None, None, False)
    for candidate in preset_candidates("quick", data, None).values():
        assert set(candidate.space) == set(candidate.wider)
        for name, values in candidate.space.items():
            assert len(set(values)) == len(values)
            assert candidate.wider[name].low <= min(values) <= max(values) <= candidate.wider[name].high


def test_the_quick_spaces_do_not_depend_on_the_targets():
    plain, changed = (study_of(X, y).plan.recipes for y in (Y, np.exp(Y[::-1])))
    assert all(plain[name].space == changed[name].space for name in ALL)


def test_init_writes_the_quick_study(tmp_path):
    pd.DataFrame(X).assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    origin = Origin("t.csv", str(tmp_path), "y", ["protocol.outer=3", "n_jobs=1"])
    (tmp_path / "study.yaml").write_text(project_files(origin)["study.yaml"], encoding="utf-8")
    assert "BoostingRegressor" in (tmp_path / "study.yaml").read_text(encoding="utf-8")
    bare, written = (run_study(load_study(o)).record for o in (origin, Origin("study.yaml", str(tmp_path))))
    fits = [each.fits.drop(columns="seconds") for each in (written, bare)]
    pd.testing.assert_frame_equal(*fits, check_like=True)
    assert written.conclusions.candidates == bare.conclusions.candidates
    assert written.setup.contents == bare.setup.contents  # so one can reuse the other's fits


@pytest.mark.parametrize("y", [Y, Y > 0])
def test_the_unit_of_the_weights_does_not_weaken_the_linear_model(y):
    weights, only = np.linspace(0.5, 1.5, 45), {"protocol": Holdout(), "trials": 2}
    plain, small = (record_of(X, y, sample_weight=weights * unit, **only) for unit in (1, 1e-6))
    scores = [each.conclusions.candidates["linear"].estimate.value for each in (plain, small)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


def test_a_budget_goes_first_to_the_presets_own_theta():
    pace = Pace(study_of(X, Y).plan, 1, {"linear": 0.001, "forest": 0.001, "boosting": 1}, 0)
    granted = pace.afford(dict.fromkeys(ALL, 1), dict.fromkeys(ALL, 99), 7 * 15 + 0.14)
    assert granted == {"linear": 9, "forest": 2, "boosting": 8}
