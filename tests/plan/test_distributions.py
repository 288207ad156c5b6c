"""SciPy distributions in spaces."""

import json
import pickle
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from scipy import stats
from sklearn.linear_model import Ridge

from mlsel_plugin import Candidate, Holdout, MlselError
from mlsel_plugin.config.files.objects import Builder
from mlsel_plugin.config.files.schema import CandidateSection
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.fingerprints import fingerprint
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.search.samplers import quiet_optuna
from tests.support import linear_data, record_of


class LogCounts:
    """It can only draw, which is all that RandomizedSearchCV asks."""

    def rvs(self, random_state):
        return int(100 ** random_state.random())


def proposals(distribution, count=200):
    space = Space.of({"x": distribution})
    with quiet_optuna():
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        return [space.propose(study.ask())["x"] for _ in range(count)]


@pytest.mark.parametrize(
    ("given", "same"),
    [
        (stats.loguniform(0.01, 100), FloatDistribution(0.01, 100, log=True)),
        (stats.reciprocal(1, 10, scale=2), FloatDistribution(2.0, 20.0, log=True)),
        (stats.uniform(2, 3), FloatDistribution(2.0, 5.0)),
        (stats.randint(1, 4), IntDistribution(1, 3)),
        (stats.randint(low=1, high=4, loc=10), IntDistribution(11, 13)),
    ],
)
def test_plain_shapes_become_ranges(given, same):
    assert Space.of({"x": given}) == Space.of({"x": same})


@pytest.mark.parametrize("given", [stats.expon(scale=9), stats.beta(2, 5), stats.loguniform(0.01, 1, loc=1)])
def test_any_other_keeps_its_shape(given):
    assert stats.kstest(proposals(given), given.cdf).pvalue > 0.05


@pytest.mark.parametrize(
    ("given", "kind", "median"),
    [
        (stats.poisson(7), int, 7),
        (LogCounts(), int, 10),
        (stats.rv_discrete(values=([0.5, 1.0], [0.2, 0.8])), float, 1),
    ],
)
def test_values_have_the_type_that_the_distribution_draws(given, kind, median):
    values = proposals(given)
    assert set(map(type, values)) == {kind} and np.median(values) == pytest.approx(median, rel=0.25)


def test_the_fingerprint_follows_the_shape_and_not_the_random_state():
    def mark(given):
        return fingerprint(pickle.loads(pickle.dumps(Space.of({"x": given}).branches)))

    before = mark(used := stats.expon(scale=2))
    used.rvs()
    assert before == mark(used) == mark(stats.expon(scale=2)) != mark(stats.expon(scale=3))
    assert len({mark(stats.rv_discrete(values=([1, 2], [p, 1 - p]))) for p in (0.2, 0.3)}) == 2


def test_tpe_learns_in_it_and_the_record_names_it():
    candidates = {"r": Candidate(Ridge(), {"alpha": stats.expon(scale=100)}, trials=32)}
    record = record_of(*linear_data(), candidates=candidates, protocol=Holdout())
    assert record.trials["param_alpha"][16:].median() < stats.expon(scale=100).median() / 2
    stored = json.loads(record.summary.model_dump_json())["setup"]["candidates"]["r"]["space"][0]["alpha"]
    assert stored["distribution"] == "expon(scale=100)"
    assert stored["percentiles"]["50"] == pytest.approx(100 * np.log(2), rel=1e-5)


def test_a_study_file_names_one_by_its_class(tmp_path):
    space = {"alpha": {"class": "scipy.stats.expon", "params": {"scale": 2}}}
    built = Builder(tmp_path).candidate(CandidateSection(model="sklearn.linear_model.Ridge", space=space))
    assert Space.of(built.space).describe() == Space.of({"alpha": stats.expon(scale=2)}).describe()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (stats.loguniform, "with its arguments"),
        (stats.uniform(1, -1), "Check its arguments"),
        (stats.norm([0, 1]), "one finite number"),
        (stats.dirichlet([1, 1]), "not numbers"),
    ],
)
def test_one_that_gives_no_number_is_refused(given, words):
    with pytest.raises(MlselError, match=f"^x: .*{words}"):
        Space.of({"x": given})


def objective(trial):
    return trial.suggest_float("alpha", 0, 1)


def alphas(trial):
    return {"alpha": trial.suggest_float("alpha", 0, 1)}


GRID = {"alpha": [1, 2]}


@pytest.mark.parametrize(
    "space", [objective, lambda trial: (1.0, 2.0), lambda trial, X, y: 0, optuna.create_study()]
)
def test_an_objective_or_a_study_is_told_what_a_space_is(space):
    with pytest.raises(MlselError, match=r"candidates\.m\.space: .*A space is a dict"):
        study_of(*linear_data(), candidates={"m": Candidate(Ridge(), space)})


@pytest.mark.parametrize("name", ["alphas", "GRID"])
def test_a_study_file_imports_a_space(name):
    section = CandidateSection(model="sklearn.linear_model.Ridge", space={"import": f"{__name__}.{name}"})
    assert Builder(Path()).candidate(section).space is globals()[name]
