"""MLflow's own UI, in a real browser. Only this guards the saved views, whose format is internal."""

import re
import shutil
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution
from playwright.sync_api import expect
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate
from mlsel_plugin.data.text import number
from mlsel_plugin.tracking.layout.place import link
from tests.commands import call, call_json, launch
from tests.estimators import Moody
from tests.layout.pages import PHONE, Visitor, edges
from tests.servers import HOST, end, free_port, team_server

pytestmark = pytest.mark.slow

X, Y = (part[:120] for part in load_diabetes(return_X_y=True, as_frame=True))
ARABIC, HEBREW, ODD = "شجرة", "רכס", "<b>svr</b> [x](y) 'a'"


def by_function(trial):
    theta = {"solver": trial.suggest_categorical("solver", ["svd", "lsqr"])}
    theta["max_iter"] = trial.suggest_categorical("max_iter", [50, None])
    return theta | ({"tol": trial.suggest_float("tol", 1e-5, 0.1)} if trial.number % 2 else {})


def run(name, depths=(1, 2, 3, None), **settings):
    kernels = [{"kernel": ["linear"]}, {"kernel": ["rbf"], "gamma": FloatDistribution(0.01, 10, log=True)}]
    candidates = {
        ARABIC: Candidate(DecisionTreeRegressor(), {"max_depth": list(depths)}),
        HEBREW: Candidate(Ridge(0.1), by_function, trials=6),
        ODD: Candidate(SVR(C=100), kernels, trials=7),
    }
    quick = {"protocol": mlsel.NestedCV(2, 2), "n_jobs": 1, "report": False, "log_model": False}
    return mlsel.run(X, Y, name=name, experiment="pages", **{"candidates": candidates} | quick | settings)


@contextmanager
def local_ui(patch, folder, empty_store):
    """`mlsel ui` on a SQLite file, at a port that is not the default."""
    patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_store, folder)}")
    port = free_port()
    with (folder / "ui.log").open("w") as log, launch("ui", "--port", str(port), stderr=log) as process:
        try:
            assert any(line.startswith("Open ") for line in process.stdout)
            yield f"http://{HOST}:{port}", None
        finally:
            end(process)


@contextmanager
def team(patch, folder, postgres):
    """Ada runs the studies, and Bob, who may only read them, looks."""
    with team_server(folder, postgres) as server:
        for name, value in zip(("URI", "USERNAME", "PASSWORD"), (server.url, *server.ada), strict=True):
            patch.setenv(f"MLFLOW_TRACKING_{name}", value)
        yield server.url, server.bob


@pytest.fixture(scope="module", params=[(local_ui, "empty_store"), (team, "postgres")], ids=["local", "team"])
def site(request, browser, tmp_path_factory):
    folder, (start, store) = tmp_path_factory.mktemp("pages"), request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLSEL_HOME", str(folder / "journals"))
        with start(patch, folder, request.getfixturevalue(store)) as (url, login):
            study = run("דירות", report=True)
            experiment = MlflowClient().get_run(study.run_id).info.experiment_id
            visitor = Visitor(browser, url, login)
            visitor.open(study.url)
            yield SimpleNamespace(**locals())
            visitor.context.close()


@pytest.fixture
def visitor(site, monkeypatch):
    """One profile serves all tests of a store, since a cold start takes seconds."""
    monkeypatch.setenv("MLSEL_HOME", str(site.folder / "journals"))
    yield site.visitor
    errors, site.visitor.errors = site.visitor.errors, []
    assert errors == []


def digits(score):
    return str(score)[:7]


def test_the_answer_is_on_the_first_screen_and_reads_well(site, visitor):
    study, page = site.study, visitor.page
    assert call_json("show", study.run_id)["url"] == study.url and study.url.startswith(site.url)
    value, low, high = (number(getattr(study.estimate, part)) for part in ("value", "low", "high"))
    expect(page.get_by_text(f"RMSE {value} ({low} to {high})")).to_be_in_viewport(ratio=1)
    visitor.close_assistant()
    for text in (f"95% interval {low} to {high}", "Candidates"):
        expect(visitor.description.get_by_text(text).first).to_be_in_viewport(ratio=1)
    visitor.description.get_by_role("link", name="Fits").click(trial=True)  # nothing lies over it
    visitor.show_more()
    own = study.candidates[ODD]
    row = visitor.description.get_by_role("row").filter(has_text=ODD)
    cells = [
        edges(row, text) for text in (ODD, number(own.estimate.value), number(own.estimate.high), "kernel")
    ]
    assert all(right + 10 < left for (_, right), (left, _) in pairwise(cells)), cells
    verdict = visitor.description.get_by_role("listitem").filter(has_text=ARABIC).filter(has_text=HEBREW)
    first, second = sorted([ARABIC, HEBREW], key=verdict.inner_text().index)
    assert edges(verdict, first) < edges(verdict, second)


def test_tables_show_scores_and_theta(site, visitor):
    study, tree = site.study, site.study.candidates[ARABIC]
    visitor.open(study.url)
    targets = {name: visitor.target(name) for name in ("Candidates", "Folds", "runs", "Trials", "Fits")}
    visitor.open(targets["Candidates"])
    visitor.expect_runs(
        [ARABIC, HEBREW, ODD], digits(tree.estimate.value), "max_depth=", "solver=", "kernel="
    )
    visitor.open(targets["Folds"])
    names = [f"{name} {fold}" for name in study.candidates for fold in ("fold 0", "fold 1", "final")]
    visitor.expect_runs(names, digits(tree.folds[1].test), "max_depth=", "solver=", "kernel=")
    visitor.open(targets["runs"])
    visitor.expect_runs([f"trial {n}" for n in range(4)], digits(tree.validation), "None")
    visitor.open(targets["Trials"])
    expect(visitor.page.get_by_text(f"{len(study.trials)} matching runs")).to_be_visible()
    visitor.expect_cells(digits(study.trials["validation"].min()))
    visitor.open(targets["Fits"])
    scores = visitor.page.locator(".ag-cell[col-id*='val_rmse']", has_text=".")
    expect(scores.nth(5)).to_be_in_viewport()
    assert set(map(digits, scores.all_inner_texts())) <= set(map(digits, study.fits["validation"]))


def test_links_lead_from_the_study_to_a_fit(site, visitor):
    fold, page = site.study.candidates[ARABIC].folds[1], visitor.page
    visitor.open(site.study.url)
    visitor.open(visitor.target(f"\u2068{ARABIC}\u2069"))
    expect(visitor.description.get_by_role("row").nth(2)).to_contain_text(number(fold.test))
    visitor.open(visitor.target("1"))
    chosen = visitor.description.get_by_role("row").nth(1)
    expect(chosen).to_contain_text(re.compile(f"{number(fold.validation)}.*max_depth=", re.DOTALL))
    fits = visitor.target("Its fits")
    visitor.open(visitor.target(f"trial {fold.trial}"))
    page.get_by_role("link", name="split 1").click()
    fit = site.study.fits.query("candidate == @ARABIC and fold == 1 and trial == @fold.trial and split == 1")
    expect(page.get_by_text(digits(fit["validation"].iloc[0]))).to_be_visible()
    visitor.open(fits)
    visitor.expect_runs(
        ["refit", *(f"trial {trial} split {split}" for trial in range(4) for split in range(2))]
    )


def test_a_chart_draws_every_trial_whatever_the_space(site, visitor):
    visitor.open(site.study.url)
    mixed, function, conditional = (visitor.target("chart", position) for position in range(3))
    visitor.open(mixed)
    visitor.expect_chart(4, "max_depth", "None", "=3", "val_rmse")
    visitor.open(function)
    visitor.expect_chart(6, "solver", "max_iter")
    expect(visitor.page.get_by_text("No axis for tol")).to_be_visible()
    visitor.open(conditional)
    visitor.expect_chart(7, "kernel", "gamma", "(unused)")


def test_studies_side_by_side_and_in_compare(site, visitor):
    other, page = run("other", depths=[1, 2, 3, 4], detail="fold", metric="mae"), visitor.page
    visitor.open(other.url)
    visitor.open(visitor.target("All studies"))
    scores = f"RMSE {number(site.study.estimate.value)}", f"MAE {number(other.estimate.value)}"
    visitor.expect_runs(["דירות", "other"], *scores)
    visitor.open(link(site.experiment))
    visitor.expect_rows(["דירות", "other"])  # their nested runs are folded
    visitor.compare(site.experiment, site.study.run_id, other.run_id)
    row = page.get_by_role("row").filter(has_text=f"mlsel.candidate.{ARABIC}.space")
    expect(row).to_contain_text("max_depth: [1, 2, 3, None]")
    expect(row).to_contain_text("max_depth: [1, 2, 3, 4]")


def test_a_running_study_and_a_stopped_one_say_what_to_do(site, visitor, monkeypatch):
    def look_and_stop(*_):
        (study,) = (each for each in call_json("list") if each["name"] == "cut short")
        visitor.open(study["url"])
        expect(visitor.description).to_contain_text("Running. 0 of 9 fits")
        expect(visitor.description.get_by_text(f"mlsel.resume('{study['run_id']}'")).to_be_in_viewport()
        raise KeyboardInterrupt

    monkeypatch.setattr(Moody, "fit", look_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run("cut short", candidates={"m": Moody()})
    visitor.page.reload()
    expect(visitor.description).to_contain_text("Stopped. 0 of 9 fits")
    visitor.open(visitor.target("Candidates"))
    visitor.expect_runs(["m"])
    call("delete", call_json("list")[0]["run_id"])


def test_the_report_draws_in_the_artifact_pane(site, visitor):
    visitor.open(site.study.url)
    visitor.open(visitor.target("Report"))
    report = visitor.page.frame_locator("iframe")
    expect(report.locator("#answer")).to_contain_text(number(site.study.estimate.value))
    expect(report.locator("#candidates")).to_contain_text(ODD)
    assert report.locator("figure svg").first.bounding_box()["height"] > 100


def test_a_versions_page_leads_to_its_evaluations_in_one_table(site, visitor):
    rows, prices = load_diabetes(return_X_y=True, as_frame=True)
    run("homes", candidates={"ridge": Ridge(0.1)}, log_model=True, register="homes", detail="fold")
    may = mlsel.evaluate("models:/homes/1", rows[120:], prices[120:], name="may", promote="homes@champion")
    june = mlsel.evaluate("models:/homes/1", rows[120:], prices[120:] + 200, name="<june>")
    visitor.open("#/models/homes/versions/1?workflowType=machine_learning")
    for text in ("Baseline", "as good as its study said. Promoted to homes@champion.", "<june>: RMSE"):
        expect(visitor.description).to_contain_text(text)
    visitor.open(visitor.target("may"))
    visitor.show_more()
    visitor.open(visitor.target("all its evaluations"))
    scores = [digits(each.estimates[0].value) for each in (may, june)]
    visitor.expect_runs(["may: models:/homes/1", "<june>: models:/homes/1"], *scores, "worse than a constant")
    expect(visitor.page.locator(".ag-pinned-left-cols-container [row-index='0']")).to_contain_text("june")


def test_on_a_phone(site, browser):
    phone = Visitor(browser, site.url, site.login, PHONE)
    phone.open(site.study.url)
    phone.page.get_by_role("button", name="Close", exact=True).dispatch_event("click")
    phone.page.get_by_role("button", name=re.compile("sidebar", re.IGNORECASE)).click()
    answer = phone.description.get_by_text("Test RMSE").first
    answer.scroll_into_view_if_needed()
    expect(answer).to_be_in_viewport(ratio=1)
    assert edges(phone.description, number(site.study.estimate.high))[1] < PHONE["width"]
    phone.show_more()
    for text in ("Report", "Fits", ODD):
        target = phone.description.get_by_role("link", name=text, exact=True)
        target.scroll_into_view_if_needed()
        expect(target).to_be_in_viewport(ratio=0.99)
    phone.context.close()
    assert phone.errors == []
