"""MLflow's own UI, in a real browser. Only this guards the saved views, whose format is internal."""

import json
import re
import shutil

import pytest
from mlflow import MlflowClient
from optuna.distributions import FloatDistribution
from playwright.sync_api import expect, sync_playwright
from sklearn.datasets import load_diabetes

import mlsel_plugin as mlsel
from mlsel_plugin.layout.place import link
from mlsel_plugin.text import number
from tests.commands import call
from tests.trees import runs_of

ODD = "<b>poly</b> [x](y) 'a' *b*"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# MLflow's UI asks for these on any server, and copes with the refusal.
MLFLOWS_OWN = ("users/current", "presigned-download-url", "ResizeObserver")

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def studies(browser, app_server, tmp_path_factory):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    space = {"degree": [1, 2], "alpha": FloatDistribution(0.01, 1e4, log=True)}
    candidates = {"ridge": mlsel.Candidate("ridge_polynomial", space), ODD: mlsel.Candidate("polynomial")}
    shared = {"candidates": candidates, "experiment": "browser", "tracking_uri": app_server.url, "n_jobs": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLSEL_HOME", str(tmp_path_factory.mktemp("journals")))
        small = mlsel.run(X[["bmi"]], y, name="small", trials=2, report=False, log_model=False, **shared)
        large = mlsel.run(X, y, name="large", trials=30, **shared)
    large.runs = {
        run.data.tags["mlsel.key"]: run for run in runs_of(MlflowClient(app_server.url), large.run_id)
    }
    assert len(large.runs) > 1000
    return large, small


@pytest.fixture
def page(browser, studies, app_server):
    """In a fresh browser profile. Any error in its console fails the test."""
    context = browser.new_context(viewport={"width": 2400, "height": 1400}, base_url=app_server.url)
    context.set_default_timeout(60_000)
    page, errors = context.new_page(), []
    page.on("console", lambda line: line.type == "error" and errors.append(f"{line.text} {line.location}"))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    context.close()
    assert [error for error in errors if not any(word in error for word in MLFLOWS_OWN)] == []


def experiment_of(study, key="/"):
    return study.runs[key].info.experiment_id


def expect_runs(page, names, *scores):
    """The run table has these runs and no others, and shows these scores."""
    cells = page.locator(".ag-pinned-left-cols-container a[href*='/runs/']")
    for name in names:
        expect(cells.get_by_text(name, exact=True)).to_have_count(1)
    expect(cells).to_have_count(len(names))
    for score in scores:
        expect(page.locator(".ag-center-cols-container")).to_contain_text(str(score)[:7])


def fold_names():
    return [
        f"{name} {fold}" for name in ("ridge", ODD) for fold in (*(f"fold {k}" for k in range(5)), "final")
    ]


def follow(page, study, name, position=0):
    page.goto(study.url)
    target = page.get_by_role("link", name=name, exact=True).nth(position).get_attribute("href")
    page.goto("about:blank")  # MLflow opens these in a new tab
    page.goto(target)


def test_the_printed_link_opens_the_answer_and_names_stay_text(page, studies):
    large = studies[0]
    page.goto(large.url)
    expect(page.get_by_text(f"95% interval {number(large.estimate.low)} to").first).to_be_visible()
    expect(page.get_by_role("cell", name=ODD, exact=True)).to_have_count(1)


def test_the_descriptions_links(page, studies):
    large = studies[0]
    follow(page, large, "Candidates")
    expect_runs(page, ["ridge", ODD], large.candidates["ridge"].estimate.value)
    follow(page, large, "Folds")
    expect_runs(page, fold_names(), large.candidates["ridge"].folds[3].test)
    follow(page, large, "runs", 1)
    expect_runs(page, ["trial 0", "trial 1"])
    follow(page, large, "chart")
    chart = page.locator(".parcoords")
    expect(chart.locator(".dimension")).to_have_count(3)
    for axis in ("alpha", "degree", "val_rmse"):
        expect(chart).to_contain_text(axis)
    expect(page.get_by_text("30 matching runs")).to_be_visible()


def test_studies_are_on_the_first_page_and_side_by_side_at_the_link_of_mlsel_ui(page, studies, app_server):
    page.goto(link(experiment_of(studies[0])))
    expect_runs(page, ["large", "small"])
    page.goto(call("ui", "--tracking-uri", app_server.url).stdout.split()[-1])
    ends = [getattr(study.estimate, end) for study in studies for end in ("value", "low", "high")]
    expect_runs(page, ["large", "small"], *ends)


def test_the_saved_views_of_candidates_and_folds(page, studies):
    large, ridge = studies[0], studies[0].candidates["ridge"]
    page.goto(link(experiment_of(large)))
    page.get_by_role("button", name="Views").click()
    page.get_by_text(re.compile("mlsel: large .* candidates")).click()
    expect_runs(page, ["ridge", ODD], ridge.estimate.value, ridge.estimate.low, ridge.estimate.high)
    page.goto(link(experiment_of(large), viewStateShareKey=f"mlsel-{large.run_id[:12]}-folds"))
    expect_runs(page, fold_names(), ridge.folds[0].train, ridge.folds[1].validation, ridge.folds[2].test)


def test_two_studies_and_two_trials_compare(page, studies):
    large = studies[0]
    trials = [large.runs[f"/ridge/fold-0/trial-{k}"].info for k in range(2)]
    for runs, experiment, names in (
        (
            studies,
            experiment_of(large),
            ("test_rmse", "test_rmse_low", "mlsel.features"),
        ),
        (trials, trials[0].experiment_id, ("val_rmse", "train_rmse", "alpha")),
    ):
        ids = json.dumps([run.run_id for run in runs])
        page.goto(f'#/compare-runs?runs={ids}&experiments=["{experiment}"]&workflowType=machine_learning')
        page.reload()
        page.get_by_text("Show diff only").first.click()
        for name in names:
            expect(page.get_by_role("rowgroup").get_by_text(name, exact=True)).to_be_attached()


def test_the_report_draws_in_the_artifact_pane(page, studies):
    follow(page, studies[0], "Report")
    report = page.frame_locator("iframe")
    expect(report.locator("#answer")).to_contain_text(number(studies[0].estimate.value))
    expect(report.locator("#candidates")).to_contain_text(ODD)
    for part in ("#overfitting svg", "#search svg", "#folds table", "#splits table", "#diagnostics svg"):
        assert report.locator(part).first.bounding_box()["height"] > 20
