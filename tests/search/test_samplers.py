import sys

import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.samplers import CmaEsSampler, GPSampler, GridSampler, PartialFixedSampler
from sklearn.linear_model import Ridge

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.errors import Halted
from tests.support import linear_data, record_of

X, Y = linear_data(100, noise=2)
WIDE = {"ridge": Candidate(Ridge(), {"alpha": FloatDistribution(1e-3, 1e4, log=True)})}
RIDGE = {"ridge": Candidate(Ridge(), {"alpha": [0.1, 10, 1000]})}


@pytest.mark.parametrize(
    ("sampler", "space", "trials", "due"),
    [
        ("auto", {"alpha": range(1, 41)}, None, ("grid", 40, "space exhausted")),
        ("auto", {"alpha": IntDistribution(1, 40)}, None, ("tpe", 30, "trial budget")),
        ("auto", {"alpha": FloatDistribution(0, 1, step=0.25)}, 9, ("grid", 5, "space exhausted")),
        ("random", {"alpha": [1, 2, 3]}, 8, ("random", 8, "trial budget")),
        (
            "tpe",
            lambda trial: {"alpha": 10 ** trial.suggest_float("power", -2, 2)},
            5,
            ("tpe", 5, "trial budget"),
        ),
        (
            lambda seed: optuna.samplers.QMCSampler(seed=seed),
            WIDE["ridge"].space,
            5,
            ("QMCSampler", 5, "trial budget"),
        ),
    ],
)
def test_samplers_and_budgets(sampler, space, trials, due):
    record = record_of(
        X, Y, candidates={"r": Candidate(Ridge(), space, trials=trials)}, protocol=Holdout(), sampler=sampler
    )
    (search,) = record.summary.searches
    assert (search.sampler, search.trials, search.stopped) == due


def test_a_sampler_that_runs_out_ends_the_search():
    def brute_force(seed):
        return optuna.samplers.BruteForceSampler(seed=seed)

    record = record_of(X, Y, candidates=RIDGE, protocol=Holdout(), sampler=brute_force, trials=50)
    assert set(record.trials["param_alpha"]) == {0.1, 10, 1000}
    assert len(record.trials) < 50


def test_a_theta_proposed_twice_is_fitted_once():
    record = record_of(X, Y, candidates=RIDGE, protocol=KFoldCV(3), sampler="random", trials=12)
    again = record.trials.dropna(subset="duplicate_of")
    assert (len(again), len(record.fits)) == (9, 3 * 3 + 1)
    assert list(again["validation"]) == list(record.trials["validation"][again["duplicate_of"]])


@pytest.mark.parametrize(
    ("sampler", "package"),
    [
        (lambda seed: GPSampler(seed=seed), "torch"),
        (lambda seed: PartialFixedSampler({}, GPSampler(seed=seed)), "torch"),
        (lambda seed: CmaEsSampler(seed=seed), "cmaes"),
    ],
)
def test_a_sampler_that_lacks_a_package_is_refused_before_any_fit(sampler, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MlselError, match=f"^sampler: .*Install {package}"):
        study_of(X, Y, candidates=WIDE, sampler=sampler)


def test_a_package_that_is_missed_late_halts_the_study(monkeypatch):
    def late(seed):
        return CmaEsSampler(seed=seed, n_startup_trials=32)

    monkeypatch.setitem(sys.modules, "cmaes", None)
    space = {"alpha": FloatDistribution(0, 1), "tol": FloatDistribution(1e-5, 1e-3)}
    with pytest.raises(Halted, match="Install cmaes"):
        record_of(
            X, Y, candidates={"r": Candidate(Ridge(), space)}, protocol=Holdout(), sampler=late, trials=40
        )


def test_a_sampler_that_is_made_for_one_space_is_accepted():
    def grid(seed):
        return GridSampler({"alpha": [0.1, 10, 1000]}, seed=seed)

    record = record_of(X, Y, candidates=RIDGE, protocol=Holdout(), sampler=grid)
    assert set(record.trials["param_alpha"]) == {0.1, 10, 1000}
