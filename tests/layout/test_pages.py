"""What a study's pages are given. `test_browser.py` checks what a browser makes of it."""

import json
import re
import time
from urllib.parse import parse_qs

import pytest
from mlflow.exceptions import MlflowException
from optuna.distributions import FloatDistribution
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, MlselError, NestedCV
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.config.settings import Mark, Settings
from mlsel_plugin.search.execution.inline import TURN_SECONDS
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.tracking.layout.axes import Axes
from mlsel_plugin.tracking.layout.markdown import CUT, DESCRIPTION, markdown_text
from mlsel_plugin.tracking.layout.params import study_params
from mlsel_plugin.tracking.layout.runs import distinct_in_any_case
from mlsel_plugin.tracking.layout.views import LONGEST_VIEW, TAG, as_tag
from mlsel_plugin.tracking.upload import uploader
from tests.commands import call, call_json
from tests.estimators import Moody
from tests.support import linear_data
from tests.tracking.studies import run_small
from tests.trees import runs_of

X, Y = linear_data()
QUICK = {"protocol": NestedCV(2, 2), "n_jobs": 1, "report": False, "log_model": False}


def params_of(candidate=None, **settings):
    study = study_of(X, Y, candidates={"m": candidate or Candidate(Ridge(), {"alpha": [1, 2]})}, **settings)
    return study_params(study, describe(study))


def by_key(client, run_id):
    return {run.data.tags["mlsel.key"]: run for run in runs_of(client, run_id)}


def reached(client, run):
    """The ids of the runs that the links in this run's description lead to, by each link's text."""
    found = {}
    for text, experiment, run_id, query in re.findall(
        r"\[([^\]]*)\]\(#/experiments/(\d+)/runs/?(\w*)\?([^)]*)\)", run.data.tags[DESCRIPTION]
    ):
        state = {name: value for name, (value,) in parse_qs(query).items()}
        if key := state.get("viewStateShareKey"):
            state = json.loads(json.loads(client.get_experiment(experiment).tags[TAG + key])["state"])
        runs = [client.get_run(run_id)] if run_id else client.search_runs([experiment], state["searchFilter"])
        assert {each.info.experiment_id for each in runs} == {experiment}
        found.setdefault(text.replace("\xa0", " "), []).append({each.data.tags["mlsel.key"] for each in runs})
    return found


@pytest.mark.parametrize(
    ("other", "setting", "shown"),
    [
        (Candidate(Ridge(), {"alpha": [1, 3]}), "space", "alpha: [1, 3]"),
        (
            Candidate(Ridge(), {"alpha": FloatDistribution(1, 2, log=True)}),
            "space",
            "alpha: 1.0 to 2.0 (log)",
        ),
        (Candidate(Ridge(tol=0.5), {"alpha": [1, 2]}), "model", "Ridge(tol=0.5)"),
        (Candidate(Ridge(), {"alpha": [1, 2]}, preprocess="auto"), "preprocess", "auto"),
    ],
)
def test_a_difference_between_candidates_is_a_param(other, setting, shown):
    key = f"mlsel.candidate.m.{setting}"
    assert params_of()[key] != params_of(other)[key] == shown


def test_functions_and_scorers_with_one_name_differ_too():
    spaces = [lambda t: {"alpha": t.suggest_int("a", 1, 5)}, lambda t: {"alpha": t.suggest_int("a", 1, 9)}]
    first, second, again = (params_of(Candidate(Ridge(), space)) for space in (*spaces, spaces[0]))
    assert first == again != second
    scorers = [make_scorer(mean_pinball_loss, greater_is_better=False, alpha=alpha) for alpha in (0.1, 0.9)]
    assert "alpha=0.1" in params_of(metric=scorers[0])["mlsel.scorer"]
    assert params_of(metric=scorers[0]) != params_of(metric=scorers[1])
    assert {f"mlsel.{name}" for name in Settings.marked(Mark.RECORDED)} <= set(params_of())


def test_an_axis_has_few_texts_in_the_order_of_their_numbers():
    space = [{"depth": [*range(1, 200), None], "kind": [f"k{n}" for n in range(50)]}, {"rate": [0.5, 2, 10]}]
    axes = Axes(Space.of(space))
    rows = [axes.extra_params(theta) for theta in axes.examples]
    assert axes.choose(axes.examples) == (["axis.depth", "axis.kind", "axis.rate"], [])
    assert [len({row[key] for row in rows}) for key in rows[0]] == [12, 30, 4]
    for key, own in (("axis.depth", rows[:199]), ("axis.rate", rows[-3:])):
        assert [row[key] for row in own] == sorted(row[key] for row in own)
    assert Axes(Space.of({"alpha": [1, 2.5], "solver": ["svd", None]})).extra_params({"alpha": 1}) == {}


def test_a_view_fits_in_any_stores_tag_and_keeps_earlier_scores():
    def view(*columns):
        return {"name": "v", "state": json.dumps({"selectedColumns": columns})}

    tag = ""
    for number in range(12):
        tag = as_tag(view(f"metrics.`test_é{number}`"), 0, tag)
    assert len(json.loads(tag)["selectedColumns"]) == 12
    tag = as_tag(view(*(f"params.`{'p' * 50}{number}`" for number in range(200))), 0)
    assert LONGEST_VIEW - 300 < len(tag) <= LONGEST_VIEW


def test_each_right_to_left_phrase_is_isolated():
    assert markdown_text("عمق 2.5=3, עץ") == "\u2068عمق 2.5\u2069=3, \u2068עץ\u2069"


@pytest.mark.parametrize("has_views", [True, False])
def test_links_lead_to_every_run_and_to_a_candidates_own(has_views, client, monkeypatch):
    def refuse(*_):
        raise MlflowException.invalid_parameter_value("No tags here.")

    if not has_views:
        monkeypatch.setattr(uploader, "save_views", refuse)
    names = ["ridge_l2", "ridge-l2", "it's 100%"]
    candidates = {name: Candidate(Ridge(), {"alpha": [1, 2]}) for name in names}
    runs = by_key(client, mlsel.run(X, Y, candidates=candidates, **QUICK).run_id)
    assert ("viewStateShareKey" in runs["/"].data.tags[DESCRIPTION]) == has_views
    links = reached(client, runs["/"])
    tables = [links[name][0] for name in ("All studies", "Candidates", "Folds", "Trials", "Fits")]
    assert sorted(key for keys in tables for key in keys) == sorted(runs)
    for name, own in zip(names, links["runs"], strict=True):
        ((key,),) = links[name]
        assert runs[key].info.run_name == name and own == {f"{key}/fold-final/trial-{n}" for n in (0, 1)}
    assert reached(client, runs[key])["1"] == [{f"{key}/fold-1"}]
    fold = reached(client, runs[f"{key}/fold-1"])
    assert fold["Its trials"][0] | fold["Its fits"][0] == {k for k in runs if k.startswith(f"{key}/fold-1/")}
    assert fold["trial 1"] == [{f"{key}/fold-1/trial-1"}]


def test_a_long_table_is_cut_with_a_word_and_keeps_the_chosen_trial(client):
    candidates = {"m": Candidate(Ridge(), {"alpha": list(range(1, 71))})}
    result = mlsel.run(
        X,
        Y,
        candidates=candidates,
        **QUICK | {"protocol": mlsel.Holdout(), "detail": "trial"},
    )
    text = by_key(client, result.run_id)["/m/fold-0"].data.tags[DESCRIPTION]
    assert len(text) <= 8000 and text.endswith(CUT) and text.count(CUT) == 1 and "**[trial\xa00]" in text


def test_views_last_until_their_study_is_deleted(client):
    client.set_experiment_tag("0", f"{TAG}mine", "{}")
    oldest, *_ = [run_small(log_model=False).run_id for _ in range(11)]
    assert reached(client, client.get_run(oldest))["Folds"] == [{"/m/fold-0"}]
    before = set(client.get_experiment("0").tags)
    call("delete", oldest)
    gone = {f"{TAG}mlsel-{oldest[:12]}-{level}" for level in ("candidates", "folds")}
    assert before - set(client.get_experiment("0").tags) == gone


def test_a_stopped_study_says_so_and_runs_last_as_long_as_their_fits(client, monkeypatch):
    candidates = {"slow": Candidate(Moody(seconds=0.02), {"alpha": [1, 2]}), "quick": Moody()}
    fit, pages = Moody.fit, []

    def watch(model, X, y):
        (study,) = client.search_runs(["0"], "tags.mlsel.level = 'study'")
        pages.append(study.data.tags)
        if len(pages) == 6:
            raise KeyboardInterrupt
        time.sleep(TURN_SECONDS)  # so that each fit is recorded before the next begins
        return fit(model, X, y)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Moody, "fit", watch)
        mlsel.run(X, Y, candidates=candidates, **QUICK)
    run_id = pages[0]["mlsel.study"]
    assert pages[0]["mlsel.result"] == "running: 0 of 24 fits"
    tags = client.get_run(run_id).data.tags
    assert tags["mlsel.result"] == "stopped: 5 of 24 fits" and "**Stopped.**" in tags[DESCRIPTION]
    assert all(f"mlsel.resume('{run_id}'" in each[DESCRIPTION] for each in (pages[0], tags))

    for key, advice in (("/", "mlflow runs restore"), ("/slow", 'run "slow" .* Restore it')):
        client.delete_run(deleted := by_key(client, run_id)[key].info.run_id)
        with pytest.raises(MlselError, match=advice):
            mlsel.resume(run_id[:8], X, Y, candidates=candidates)
        client.restore_run(deleted)

    fits = mlsel.resume(run_id, X, Y, candidates=candidates).fits
    runs = by_key(client, run_id)
    for key, own in (
        ("/quick", "candidate == 'quick'"),
        ("/slow/fold-0", "candidate == 'slow' and fold == 0"),
    ):
        seconds, run = fits.query(own)["seconds"].sum(), runs[key]
        assert run.data.metrics["seconds"] == pytest.approx(seconds)
        assert run.info.end_time - run.info.start_time == pytest.approx(1000 * seconds, abs=2)
    assert runs["/"].data.tags["mlsel.result"].startswith("RMSE ") and call_json("verify", run_id)["ok"]
    client.set_tag(run_id, "mlsel.result", "RMSE 0.1000 (0.05000 to 0.2000)")
    assert "mlsel.result" in call("verify", run_id, status=1).stdout


def test_a_study_that_was_deleted_in_mlflows_pages(client):
    run_id = run_small(log_model=False).run_id
    client.delete_run(run_id)
    assert [(study["status"], study["needs"]) for study in call_json("list")] == [("DELETED", "delete")]
    assert call("show", run_id[:8]).stdout.startswith(f"The study {run_id} is deleted")
    assert call_json("show", run_id)["run_id"] == run_id
    assert "mlflow runs restore" in call("resume", run_id[:8], status=2).stderr
    assert call_json("delete", run_id[:8])["deleted"] == 2
    assert not runs_of(client, run_id) and not call_json("list")


def test_show_prints_a_table_alone(uri):
    run_id = run_small(log_model=False).run_id
    header, row, *_ = call("show", run_id, "--table", "csv").stdout.splitlines()
    assert header.lower().startswith("candidate,") and row.startswith("m,")
    for options in (["--table", "csv", "--json"], ["--of", "differences"]):
        assert "--table" in call("show", run_id, *options, status=2).stderr


def test_compare_shows_the_users_baseline():
    first, second = (params_of(baseline=Ridge(alpha)) for alpha in (0.1, 100))
    assert (first["mlsel.baseline.model"], second["mlsel.baseline.model"]) == (
        "Ridge(alpha=0.1)",
        "Ridge(alpha=100)",
    )
    assert params_of(baseline={"column": X[:, 0]}) != params_of(baseline={"column": X[:, 1]})


def test_long_names_stay_distinct_and_one_with_brackets_keeps_its_order(client):
    names = [f"{'boosted_trees_' * 4}lag_{days}_then{'_calibrated' * 3}" for days in ("07", "28")]
    result = mlsel.run(X, Y, candidates=dict.fromkeys(names, Ridge()), **QUICK)
    cells = re.findall(r"^\|\[(.*?)\]", client.get_run(result.run_id).data.tags[DESCRIPTION], re.MULTILINE)
    assert "07" in cells[0] and "28" in cells[1] and len(cells[0]) < 60
    assert markdown_text("מודל (ישן) - חדש").count("\u2068") == 1


def test_keys_differ_for_a_database_that_ignores_case():
    params = distinct_in_any_case({"nb.model": "a", "NB.model": "b", "ñb.model": "c"})
    assert list(params.values()) == ["a", "b", "c"] and params["nb.model"] == "a"
    assert len({key.casefold().replace("ñ", "n") for key in params}) == 3
