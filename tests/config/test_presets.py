import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.dummy import DummyRegressor

from mlsel_plugin import Holdout, NestedCV, default_candidates
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.cli.template import project_files
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.config.presets import cheapest_protocol, portfolio
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.data.splitting.protocols import settings_of
from mlsel_plugin.search.budget import Pace
from tests.support import linear_data, messy_table, numbers_of, record_of

X, Y = linear_data(45)
QUICK = ["linear", "forest", "boosting"]
ALL = [*QUICK, "kernel", "trend_boosting", "network"]


@pytest.mark.slow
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
def test_every_candidate_fits_every_kind_of_data(features, target, more, names):
    record = record_of(features, target, preset="thorough", protocol=Holdout(), trials=1, **more)
    assert list(record.conclusions.candidates) == names
    assert set(record.fits["status"]) == {"complete"}
    assert not record.fits["unconverged"].any()


@pytest.mark.parametrize("rows", [30, 500, 3000, 200_000])
@pytest.mark.parametrize("has_classes", [False, True])
def test_the_listed_theta_are_distinct_and_lie_in_the_wider_ranges(rows, has_classes):
    X, y = linear_data(rows, 1)
    data = make_dataset(Inputs(X, y > 0 if has_classes else y), None, None, False)
    for candidate in portfolio(data).values():
        assert set(candidate.space) == set(candidate.wider)
        for name, values in candidate.space.items():
            assert len(set(values)) == len(values)
            assert candidate.wider[name].low <= min(values) <= max(values) <= candidate.wider[name].high


def test_the_quick_spaces_do_not_depend_on_the_targets():
    plain, changed = (study_of(X, y).plan.recipes for y in (Y, np.exp(Y[::-1])))
    assert all(plain[name].space == changed[name].space for name in QUICK)


def test_init_writes_the_quick_study(tmp_path):
    pd.DataFrame(X).assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    origin = Origin("t.csv", str(tmp_path), "y", ["protocol.outer=3", "n_jobs=1"])
    (tmp_path / "study.yaml").write_text(project_files(origin)["study.yaml"], encoding="utf-8")
    assert "HistGradientBoostingRegressor" in (tmp_path / "study.yaml").read_text(encoding="utf-8")
    bare, written = (run_study(load_study(o)).record for o in (origin, Origin("study.yaml", str(tmp_path))))
    fits = [each.fits.drop(columns="seconds") for each in (written, bare)]
    pd.testing.assert_frame_equal(*fits, check_like=True)
    assert written.conclusions.candidates == bare.conclusions.candidates
    assert written.setup.contents == bare.setup.contents  # so one can reuse the other's fits


@pytest.mark.parametrize("y", [Y, Y > 0])
def test_the_unit_of_the_weights_changes_no_candidate(y):
    weights, only = np.linspace(0.5, 1.5, 45), {"protocol": Holdout(), "trials": 1}
    plain, small = (record_of(X, y, sample_weight=weights * unit, **only) for unit in (1, 2.0**-20))
    for name in QUICK:
        scores = [each.conclusions.candidates[name].estimate.value for each in (plain, small)]
        assert scores[0] == pytest.approx(scores[1])


def test_a_budget_goes_first_to_the_presets_own_theta():
    pace = Pace(study_of(X, Y).plan, 1, {"linear": 0.001, "forest": 0.001, "boosting": 1}, 0)
    granted = pace.afford(dict.fromkeys(QUICK, 1), dict.fromkeys(QUICK, 99), 6 * 15 + 0.07)
    assert granted == {"linear": 5, "forest": 1, "boosting": 7}


def test_the_default_candidates_give_the_default_study():
    few = {"protocol": NestedCV(3), "trials": 1}
    named = record_of(X, Y, candidates=default_candidates(X, Y), **few)
    assert named.setup.settings["blend"] and named.setup.protocol["inner"] == "shared"
    assert numbers_of(named) == numbers_of(record_of(X, Y, **few))
    assert list(default_candidates(X, Y, "thorough")) == ALL
    assert default_candidates(X, np.exp(Y), metric="gamma")["boosting"].model.loss == "gamma"


def test_candidates_beside_a_preset_are_added_or_take_the_place_of_a_namesake(tmp_path):
    own = {"mean": DummyRegressor(), "forest": DummyRegressor()}
    assert list(study_of(X, Y, candidates=own).plan.recipes) == list(own)
    pd.DataFrame(X).assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    keys = ["preset=quick", *(f"candidates.{name}.model=sklearn.dummy.DummyRegressor" for name in own)]
    from_file = load_study(Origin("t.csv", str(tmp_path), "y", keys))
    for study in (study_of(X, Y, preset="quick", candidates=own), from_file):
        assert list(study.plan.recipes) == [*QUICK, "mean"]
        assert isinstance(study.plan.recipes["forest"].model, DummyRegressor)
        assert study.plan.blend and study.plan.protocol.shares_folds


@pytest.mark.parametrize(
    ("rows", "more", "due"),
    [
        (1999, {}, NestedCV()),
        (2000, {}, NestedCV(4)),
        (20_000, {}, NestedCV(3)),
        (300_000, {}, Holdout(0.1, 0.1)),
        (20_000, {"groups": np.arange(20_000) // 4}, NestedCV(4)),
        (20_000, {"time": np.arange(20_000)}, NestedCV()),
        (20_000, {"weights": np.where(np.arange(20_000) < 100, 1000, 1)}, NestedCV()),
        (20_000, {"y": np.arange(20_000) < 99}, NestedCV(4)),
        (20_000, {"y": np.arange(20_000) < 49}, NestedCV()),
    ],
)
def test_the_protocol_is_cheaper_only_where_independent_rows_are_plentiful(rows, more, due):
    X, y = linear_data(rows, 1)
    inputs = Inputs(X, more.get("y", y), more.get("groups"), more.get("time"), more.get("weights"))
    assert cheapest_protocol(make_dataset(inputs, None, None, False)) == due


def test_a_cheaper_protocol_is_said_and_never_takes_the_place_of_a_given_one(tmp_path):
    X, y = linear_data(2000, 1)
    pd.DataFrame(X).assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    for study in (study_of(X, y), load_study(Origin("t.csv", str(tmp_path), "y"))):
        assert study.plan.protocol == NestedCV(4, "shared")
        assert "4 outer folds, which is enough for 2,000 rows" in study.assumptions
    for given in ({"protocol": NestedCV()}, {"candidates": {"mean": DummyRegressor()}}):
        study = study_of(X, y, **given)
        assert settings_of(study.plan.protocol)["outer"] == 5 and "enough" not in str(study.assumptions)
