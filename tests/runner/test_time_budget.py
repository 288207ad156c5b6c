"""A time budget only chooses the number of trials. How well it is met is measured in benchmarks/."""

import time

import numpy as np
import pytest
from optuna.distributions import FloatDistribution
from sklearn.linear_model import Ridge

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, KFoldCV, NestedCV
from mlsel_plugin.api.runner import budgeting
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.api.runner.observer import JournalObserver
from mlsel_plugin.config.candidates import Portfolio
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.splitting.splits import FINAL
from mlsel_plugin.search.budget import Budget, Pace
from mlsel_plugin.search.engine import Observer
from mlsel_plugin.search.execution.inline import Inline
from mlsel_plugin.search.plan.jobs import Outcome, Theta, Trial
from mlsel_plugin.search.searcher import Searcher
from mlsel_plugin.tracking.journal import Journal
from tests.commands import call_json
from tests.estimators import Moody
from tests.support import linear_data, numbers_of, record_of

X, Y = linear_data(40, noise=2)
RANGE = {"alpha": FloatDistribution(0.01, 100, log=True)}
QUIET = {"protocol": NestedCV(2, 2), "n_jobs": 1, "report": False, "log_model": False}


@pytest.mark.parametrize(
    ("given", "seconds"), [(90, 90), ("90", 90), ("10m", 600), ("1.5h", 5400), ("1 min 30 s", 90)]
)
def test_a_time_is_read_with_its_unit(given, seconds):
    assert study_of(X, Y, time_budget=given).settings.time_budget == seconds


@pytest.mark.parametrize("given", [0, -1, True, "soon", "5ms", "1,5h", "1:30"])
def test_a_time_that_is_none_is_refused(given):
    with pytest.raises(mlsel.MlselError, match="time_budget: "):
        study_of(X, Y, time_budget=given)


@pytest.mark.parametrize(
    "settings", [{}, {"pruner": "median", "protocol": NestedCV(2, 3)}, {"protocol": NestedCV(3, "shared")}]
)
def test_trials_granted_in_steps_give_the_study_that_had_them_from_the_start(settings):
    listed = Portfolio(Ridge(), [{"alpha": [10]}, {"alpha": [1, 0.1]}], wider=RANGE)
    settings = {
        "candidates": {"a": Candidate(Ridge(), RANGE), "b": listed},
        "protocol": NestedCV(2, 2),
    } | settings
    study, most = study_of(X, Y, time_budget=1e6, n_jobs=1, **settings), {"a": 17, "b": 6}
    budget = Budget(Pace(study.plan, 1, {"a": 1, "b": 1}), np.inf, most, {"a": 1, "b": 1})
    record = run_study(study, budget=budget).record
    assert {name: note.trials for name, note in record.setup.candidates.items()} == most
    assert numbers_of(record) == numbers_of(record_of(X, Y, trials=most, **settings))
    assert list(record.trials.query("candidate == 'b'")["param_alpha"][:3]) == [10, 1, 0.1]


def test_time_goes_to_every_candidate_and_more_trials_to_the_quicker():
    plan = study_of(X, Y, candidates={"a": Candidate(Ridge(), RANGE), "b": Candidate(Ridge(), RANGE)}).plan
    pace = Pace(plan, slots=2, fit_seconds={"a": 0.1, "b": 0.4}, job_seconds=0)
    # A trial has 30 fits, so it takes 1.5 s or 6 s.
    assert pace.afford({"a": 0, "b": 0}, {"a": 99, "b": 99}, 90.1) == {"a": 20, "b": 10}
    assert pace.afford({"a": 0, "b": 0}, {"a": 4, "b": 99}, 90.1) == {"a": 4, "b": 14}


@pytest.mark.parametrize(("past_the_list", "due"), [([], 8), ([1], 8), ([1, 20], 10.5), ([1, 2, 2, 3], 2)])
def test_theta_that_shared_a_fit_do_not_make_new_ones_look_cheap(past_the_list, due):
    listed = Portfolio(Ridge(), {"alpha": [1, 2, 3, 4]}, wider=RANGE)
    plan = study_of(X, Y, candidates={"m": listed}, protocol=KFoldCV(2), time_budget=99).plan
    trials = [
        Trial(number, Theta.of({}), "complete", (Outcome(seconds=seconds),) * 2, {}, {}, {}, {})
        for number, seconds in enumerate([0, 0, 0, 8, *past_the_list])
    ]
    budget = Budget(Pace(plan, 1, {"m": 2}), -np.inf, {"m": 99}, {"m": len(trials)})
    searcher = Searcher(plan, "m", FINAL, Observer())
    searcher.trials = trials
    list(budget.spend([searcher], Observer()))
    assert budget.pace.fit_seconds["m"] == pytest.approx(due)


def test_a_budget_that_is_too_small_is_refused_after_one_fit_and_before_any_run(client, tmp_path):
    slow = Candidate(Moody(seconds=0.5, diary=str(tmp_path)), RANGE)
    with pytest.raises(mlsel.MlselError, match=r'time_budget: 5 s is too little.*"slow" takes longest'):
        mlsel.run(X, Y, candidates={"quick": Ridge(), "slow": slow}, time_budget=5, n_jobs=1)
    assert len(list(tmp_path.glob("fit-*"))) == 1 and not client.search_runs(["0"])


def test_a_study_with_a_budget_resumes_verifies_and_says_how_to_repeat_it(uri, monkeypatch, capsys):
    candidates = {"a": Candidate(Ridge(), RANGE, trials=6), "b": Candidate(Ridge(), {"alpha": [1, 2, 3]})}
    granted = JournalObserver.trials_granted

    def stop(observer, trials, seconds_left):
        granted(observer, trials, seconds_left)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JournalObserver, "trials_granted", stop)
        mlsel.run(X, Y, candidates=candidates, time_budget="1h", **QUIET)
    result = mlsel.resume(next(Journal.all()).run_id, X, Y, candidates=candidates)
    assert 'trials: {"a": 6, "b": 3}' in capsys.readouterr().err
    assert numbers_of(result._record) == numbers_of(
        record_of(X, Y, candidates=candidates, protocol=NestedCV(2, 2))
    )
    assert call_json("verify", result.run_id)["ok"]
    assert mlsel.resume(result.run_id, X, Y, candidates=candidates, time_budget="1h").run_id == result.run_id


@pytest.mark.parametrize(("seconds", "further"), [(240, []), (415, ["kernel", "trend_boosting"])])
def test_a_budget_takes_the_portfolio_in_its_order_and_then_tunes_where_that_pays(
    seconds, further, monkeypatch
):
    def one_second_each(plan, *_):  # which makes 76 s for a list of five θ, and 106 s for one of seven
        return Pace(plan, 1, dict.fromkeys(plan.recipes, 1), job_seconds=0), []

    monkeypatch.setattr(budgeting, "time_fits", one_second_each)
    study = study_of(X, Y, time_budget=seconds)
    study, budget = budgeting.budgeted(study, Inline(study.plan), time.monotonic(), None)
    names = ["linear", "forest", "boosting", *further]
    assert list(study.plan.recipes) == names and f"candidates {', '.join(names)}" in study.assumptions
    assert [budget.most[name] for name in names[:3]] == [5, 1, 1000]

    repeated = study_of(X, Y, trials=budget.trials).plan.recipes
    assert {name: recipe.trials for name, recipe in repeated.items()} == budget.trials
    assert list(study_of(X, Y, time_budget=seconds, begun=describe(study)).plan.recipes) == names


def test_a_dry_run_times_a_few_fits_and_logs_nothing(tmp_path):
    slow = Candidate(Moody(seconds=0.05, diary=str(tmp_path)), RANGE, trials=100)
    plan = mlsel.run(X, Y, candidates={"slow": slow}, n_jobs=1, dry_run=True)
    assert plan.fits == 3006 and plan.seconds > 3006 * 0.05 and "on this machine" in repr(plan)
    assert {file.name[:4] for file in tmp_path.iterdir()} == {"fit-"} and len(list(tmp_path.iterdir())) <= 5
