import re
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from optuna.distributions import FloatDistribution
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_iris
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.data.text import number, percent
from mlsel_plugin.record.conclusions import Optimism, Stability
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import drawing, paper, wording
from mlsel_plugin.report.diagnostics import diagnostics
from mlsel_plugin.report.folds import splits
from mlsel_plugin.report.overfitting import overfitting_curve
from mlsel_plugin.report.page import render
from mlsel_plugin.report.progress import progress
from mlsel_plugin.report.standings import Ruler, Standings
from tests.support import record_of

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"power": RANDOM.uniform(-2, 2, 90)})
Y = pd.Series(np.sin(2 * X["power"]) + RANDOM.normal(0, 0.3, 90), name="speed")
LABELS = np.where(Y > 0, "yes", "no")
GROUPS = np.arange(90) % 15
POLYNOMIAL = {"polynomial": Candidate("polynomial", {"degree": [1, 3, 5, 7]})}
RIVALS = POLYNOMIAL | {"line": LinearRegression()}
ODD_NAMES = ["<script>alert(1)</script>", "$x^2$", '_hidden id="a" 日本']


class Page(HTMLParser):
    """A rendered report, checked for what every report must hold."""

    def __init__(self, record):
        super().__init__()
        self.html, self.tags, self.attributes = render(record), Counter(), []
        self.sections, self.section = {}, None
        self.feed(self.html)
        assert len(self.html.encode()) < 2_000_000
        assert not self.tags.keys() & {"script", "link", "img", "image", "iframe", "object"}
        assert not re.search(r"https?:|@import|url\((?!#)", self.html)
        ids = [value for name, value in self.attributes if name == "id"]
        assert len(ids) == len(set(ids))
        assert set(re.findall(r'(?:href="|url\()#(\w+)', self.html)) <= set(ids)
        assert not re.search(r"\bnan\b|mathdefault", self.html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes
        if tag in ("header", "section"):
            self.section = dict(attributes)["id"]

    def handle_data(self, data):
        if self.section:
            self.sections[self.section] = " ".join(f"{self.sections.get(self.section, '')} {data}".split())


@pytest.fixture(scope="module")
def nested():
    candidates = POLYNOMIAL | {
        "line": LinearRegression(),
        "tree": Candidate(DecisionTreeRegressor(), {"max_depth": [None, 1, 3]}),
    }
    return record_of(X, Y, candidates=candidates, protocol=NestedCV(3, 3), oracle=True, permutations=1)


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each chart, in the order in which they were drawn."""
    seen, to_svg = [], drawing.to_svg
    monkeypatch.setattr(drawing, "to_svg", lambda axes, name: seen.append(axes) or to_svg(axes, name))
    with drawing.house_style():
        yield seen


def points(axes, color):
    return np.concatenate([line.get_xydata() for line in axes.lines if line.get_color() == color])


def test_the_answer_comes_first(nested):
    page, found = Page(nested), nested.conclusions
    assert list(page.sections) == [
        "answer", "candidates", "overfitting", "search", "folds", "splits", "diagnostics", "curve", "methods",
    ]  # fmt: skip
    for expected in (
        f"Selected {found.selected.candidate}",
        f"Test RMSE · lower is better {number(found.estimate.value)}",
        f"95% interval {wording.interval(found.estimate)}",
        *wording.verdicts(found)[:2],
        f"Contenders {found.selected.candidate}",
        "Oracle",
        "Permutation",
        *(warning.message for warning in found.warnings),
    ):
        assert expected in page.sections["answer"]
    for own in found.candidates.values():
        assert wording.interval(own.estimate) in page.sections["candidates"]
        for fold in own.folds:
            assert " ".join(map(number, (fold.train, fold.validation, fold.test))) in page.sections["folds"]


def test_the_page_depends_on_the_record_alone(nested, tmp_path):
    nested.save(tmp_path)
    reopened = Record.open(lambda name: tmp_path / name if (tmp_path / name).exists() else None)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        before = matplotlib.rcParams.copy()
        page = render(reopened)
        assert matplotlib.rcParams.copy() == before
    assert page == render(nested)


def test_it_imports_neither_mlflow_nor_pyplot():
    code = (
        "import sys, mlsel_plugin.report.page; assert not {'mlflow', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_overfitting_curve_draws_the_recorded_scores(nested, drawn):
    overfitting_curve(nested, "polynomial")
    trials = nested.trials.query("candidate == 'polynomial'")
    final, selected = trials.query("fold == 'final'"), nested.conclusions.selected
    tests = trials.groupby("param_degree")["oracle_test"].mean().reset_index()
    for color, expected in (
        (drawing.TRAINING, final[["param_degree", "train"]]),
        (drawing.VALIDATION, final[["param_degree", "validation"]]),
        (drawing.TEST, tests),
        (drawing.INK, [[selected.params["degree"], selected.validation]]),
    ):
        np.testing.assert_allclose(points(drawn[0], color), expected)


def test_without_an_oracle_only_the_choices_have_test_scores(drawn):
    ridge = Candidate(Ridge(), {"alpha": FloatDistribution(1e-3, 1e3, log=True)}, complexity=["-alpha"])
    record = record_of(X, Y, candidates={"ridge": ridge}, protocol=NestedCV(3, 2), trials=8)
    overfitting_curve(record, "ridge")
    expected = [(fold.params["alpha"], fold.test) for fold in record.conclusions.candidates["ridge"].folds]
    np.testing.assert_allclose(points(drawn[0], drawing.TEST), expected)
    assert drawn[0].get_xscale() == "log"
    assert drawn[0].xaxis_inverted()


def test_no_limit_is_the_last_step_of_a_curve(nested, drawn):
    assert overfitting_curve(nested, "line") is None
    overfitting_curve(nested, "tree")
    assert [label.get_text() for label in drawn[0].get_xticklabels()] == ["1", "3", "None"]


def test_the_progress_chart_draws_each_trial_and_the_best_so_far(nested, drawn):
    assert progress(nested, "line") is None
    progress(nested, "polynomial")
    final = nested.trials.query("candidate == 'polynomial' and fold == 'final'")
    steps, dots = (line for line in drawn[0].lines if line.get_color() == drawing.VALIDATION)
    np.testing.assert_allclose(dots.get_xydata(), final[["trial", "validation"]])
    for trial, best in steps.get_xydata():
        assert best == final["validation"][final["trial"] <= trial].min()
    assert steps.get_xdata()[-1] == final["trial"].max()


def test_importances_find_the_parameter_that_matters(drawn):
    def space(trial):
        return {"tol": trial.suggest_float("tol", 1e-5, 1e-4), "alpha": trial.suggest_float("alpha", 0, 500)}

    candidates = {"ridge": Candidate(Ridge(), space)}
    record = record_of(X, X["power"], candidates=candidates, protocol=Holdout(), sampler="random", trials=40)
    (first, share), (_, rest) = progress(record, "ridge").importances
    assert (first, share + rest) == ("alpha", pytest.approx(1))
    assert share > 0.7


def test_a_pair_that_is_turned_round_keeps_its_meaning(nested):
    found = nested.conclusions
    pairs = Standings.of(found).pairs
    assert ("tree", "line") in [(pair.a, pair.b) for pair in pairs]
    for pair in pairs:
        a, b = (found.candidates[name].estimate.value for name in (pair.a, pair.b))
        assert pair.low < pair.difference == pytest.approx(a - b)
        assert (pair.p_better > pair.p_worse) == (a < b)


@pytest.mark.parametrize("protocol", [KFoldCV(3), KFoldCV("loo"), Holdout(test=0)])
def test_a_validation_score_is_never_called_a_test_score(protocol):
    page = Page(record_of(X, Y, candidates=RIVALS, protocol=protocol))
    assert "optimistic" in page.sections.pop("answer").partition("95% interval")[0]
    assert not re.search(r"(?i)(?<!t-)\btest", " ".join(page.sections.values()))


def test_odd_names_stay_text_and_failures_are_shown():
    features, codes = load_iris(return_X_y=True)
    candidates = {
        ODD_NAMES[0]: Candidate(DecisionTreeClassifier(), {"max_depth": [3, 2, 4, 5, 1, -1]}),
        ODD_NAMES[1]: Candidate(KNeighborsClassifier(), {"n_neighbors": [5, 7, 9, 11, 60]}),
        ODD_NAMES[2]: GaussianNB(),
        "broken\u202e": Candidate(KNeighborsClassifier(), {"n_neighbors": [400, 500]}),
        "long" * 500 + "end": RidgeClassifier(),
    }
    labels = np.array(ODD_NAMES)[codes]
    record = record_of(features, labels, candidates=candidates, protocol=NestedCV(2, 4), pruner="median")
    page = Page(record)
    for name in ODD_NAMES:
        assert name in page.sections["candidates"]
        assert name in page.sections["diagnostics"]
    assert "longend" in page.sections["candidates"]
    assert "\u202e" not in page.html
    assert "failed ValueError: Expected n_neighbors" in page.sections["candidates"]
    assert "| pruned" in page.sections["search"]
    assert "\u00d7 failed" in page.sections["search"]
    assert "there is no estimate for broken" in page.sections["methods"]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_stay_text_inside_a_chart(name):
    record = record_of(X.set_axis([name], axis=1), Y, candidates={"line": Ridge()}, protocol=Holdout())
    assert name in Page(record).sections["curve"]


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()])
def test_classification_diagnostics_agree_with_scikit_learn(model, drawn):
    record = record_of(X, LABELS, candidates={"linear": model}, protocol=NestedCV(3, 2), positive="no")
    found, rows = diagnostics(record), record.predictions
    assert found.confusions[0].counts == confusion_matrix(rows["y"], rows["prediction"]).tolist()
    roc, calibration = found.charts
    area = roc_auc_score(rows["y"] == "no", rows["proba_no" if "proba_no" in rows else "score"])
    assert roc.key[0][2] == f'"no": pooled AUC {area:.3f}'
    if hasattr(model, "predict_proba"):
        observed, mean = calibration_curve(rows["y"] == "no", rows["proba_no"], n_bins=6, strategy="quantile")
        np.testing.assert_allclose(points(drawn[1], drawing.VALIDATION), np.c_[mean, observed])
    else:
        assert (calibration.svg, calibration.note) == (None, "Left out: the model gives no probabilities.")


def test_each_numeric_target_has_its_own_residuals(drawn):
    targets = np.c_[Y, 10 * X["power"] ** 2]
    record = record_of(X, targets, candidates={"line": LinearRegression()}, protocol=NestedCV(KFold(3), 2))
    predicted = cross_val_predict(LinearRegression(), X, targets, cv=KFold(3))
    charts = diagnostics(record).charts
    assert len(charts) == 4
    for k, residuals in enumerate((targets - predicted).T):
        fit, spread = drawn[2 * k : 2 * k + 2]
        np.testing.assert_allclose(points(fit, drawing.VALIDATION), np.c_[predicted[:, k], targets[:, k]])
        np.testing.assert_allclose(points(spread, drawing.VALIDATION), np.c_[predicted[:, k], residuals])
        chart = charts[2 * k + 1]
        assert chart.title == f"Residuals: target {k}"
        assert f"Mean {number(residuals.mean())}, standard deviation {number(residuals.std())}" in chart.note


def test_each_of_the_first_three_label_targets_has_its_own_confusion_matrix():
    targets = np.c_[Y > 0, Y > 0.5, Y > -0.5, Y > 0.8].astype(int)
    model = KNeighborsClassifier()
    record = record_of(X, targets, candidates={"knn": model}, protocol=NestedCV(KFold(3), 2))
    predicted = cross_val_predict(model, X, targets, cv=KFold(3))
    assert {matrix.target: matrix.counts for matrix in diagnostics(record).confusions} == {
        f"target {k}": confusion_matrix(targets[:, k], predicted[:, k]).tolist() for k in range(3)
    }
    text = Page(record).sections["diagnostics"]
    assert "There are 4 targets, numbered from 0, and the first 3 are shown." in text
    assert re.findall(r"Confusion matrix: target (\d)", text) == ["0", "1", "2"]


def test_no_rows_values_appear_if_they_may_not_be_logged():
    page = Page(record_of(X, Y, candidates=POLYNOMIAL, protocol=Holdout(), groups=GROUPS, log_rows=False))
    assert "log_rows=False" in page.sections["diagnostics"]
    assert "Residuals" not in page.html
    assert "curve" not in page.sections


def test_splits_in_time_are_drawn_in_the_order_of_time():
    record = record_of(X, Y, candidates=POLYNOMIAL, protocol=KFoldCV(2), time=RANDOM.permutation(90))
    assert re.findall(r'class="(\w+)" style="flex:(\d+)"', Page(record).html) == [
        ("training", "30"), ("validation", "30"), ("unused", "30"), ("training", "60"), ("validation", "30"),
    ]  # fmt: skip


def test_every_strip_shows_its_held_out_row():
    features = RANDOM.normal(size=(300, 1))
    candidates = {"line": Candidate("polynomial", {"degree": [1]})}
    record = record_of(features, features[:, 0] ** 2, candidates=candidates, protocol=KFoldCV("loo"))
    (loop,) = splits(record).loops
    assert (loop.size, len(loop.strips)) == (300, 10)
    assert all(("validation", 1) in strip.runs for strip in loop.strips)


def test_each_class_has_its_own_recall_and_precision():
    labels, weights = np.arange(300) % 30, RANDOM.uniform(0.5, 2, 300)
    features = labels[:, None] + RANDOM.normal(0, 0.6, (300, 1))
    record = record_of(
        features, labels, candidates={"bayes": GaussianNB()}, protocol=KFoldCV(2), sample_weight=weights
    )
    (matrix,), rows = diagnostics(record).confusions, record.predictions
    given = {
        "y_true": rows["y"],
        "y_pred": rows["prediction"],
        "sample_weight": rows["weight"] / weights.mean(),
    }
    precision, recall, _, support = precision_recall_fscore_support(**given, zero_division=0)
    np.testing.assert_allclose(matrix.counts, confusion_matrix(**given))
    np.testing.assert_allclose(
        [(own.precision or 0, own.recall, own.rows) for own in matrix.classes],
        np.c_[precision, recall, support],
    )
    errors = confusion_matrix(**given) * (1 - np.eye(30))
    assert matrix.mistakes[0][:2] == tuple(map(str, divmod(errors.argmax(), 30)))


def test_the_pooled_roc_curve_names_the_studys_own_auc():
    record = record_of(
        X, LABELS, candidates={"bayes": GaussianNB()}, protocol=NestedCV(3, 2), metric="roc_auc"
    )
    text = Page(record).sections["diagnostics"]
    assert f"ROC AUC, {number(record.conclusions.estimate.value)}, is a mean over the folds" in text


def test_a_holdout_has_no_folds_and_an_untuned_model_no_search():
    years = pd.Series(np.arange(90) // 30, name="year")
    candidates = {"line": LinearRegression(), "cubic": Candidate("polynomial", {"degree": [3]})}
    record = record_of(X, Y, candidates=candidates, protocol=Holdout(), time=years)
    page = Page(record)
    assert (
        'holdout of 30 training, 30 validation and 30 test rows · in time order by "year"'
        in page.sections["answer"]
    )
    assert "approximate: rows in time order are not independent" in page.sections["answer"]
    assert not re.search(r"(?i)fold|outer|inner|search|trial|20%", " ".join(page.sections.values()))
    assert "holdout, 30 test rows, in time order" in wording.as_text(record.summary)


def test_a_wild_interval_does_not_flatten_the_others():
    ruler = Ruler.around(1, [(0.8, 1, 1.2), (1.1, 1.4, 1.8), (0, 5e3, 7e13), (None, None, None)])
    assert ruler.is_cut and 0.6 < ruler.low <= 0.8 and 1.8 <= ruler.high < 2
    assert list(ruler.ticks.values()) == ["1", "1.5"]
    assert Ruler.around(1, [(0.8, 1, 1.2), (1.1, 1.4, 1.8)]) == Ruler(0.8, 1.8)


def test_rounding_changes_no_verdict():
    assert [wording.p_value(p) for p in (0.0496, 0.0494, 0.0504)] == ["p < 0.05", "p = 0.049", "p = 0.05"]
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


def test_many_candidates_and_classes_are_cut_short():
    labels = np.arange(400) % 50
    features = labels[:, None] + RANDOM.normal(0, 0.5, (400, 1))
    candidates = {f"{k} {'<' * 3000}": GaussianNB(var_smoothing=k / 1e4) for k in range(45)}
    page = Page(record_of(features, labels, candidates=candidates, protocol=KFoldCV(2)))
    assert "leading 40 of 45 candidates" in page.sections["candidates"]
    assert "leading 66 of 990 pairs" in page.sections["candidates"]
    assert "50 classes are too many" in page.sections["diagnostics"]
    assert len(page.html) < 300_000


def test_the_page_does_not_grow_with_trials_and_rows(nested):
    def repeated(name, size, noisy):
        frame = nested.table(name).to_pandas()
        frame = frame.iloc[np.arange(size) % len(frame)].reset_index(drop=True)
        return frame.assign(**{column: frame[column] + RANDOM.random(size) for column in noisy})

    trials = repeated("trials", 30_000, ["train", "validation", "oracle_test"])
    trials["trial"] = trials.groupby(["candidate", "fold"]).cumcount()
    trials["chosen"] = trials["trial"] == 0
    frames = {"trials": trials, "predictions": repeated("predictions", 1_000_000, ["y", "prediction"])}
    tables = {name: pa.Table.from_pandas(frame) for name, frame in frames.items()}
    page = Page(Record(nested.summary, lambda name: tables.get(name, nested.table(name))))
    assert len(page.html) < 500_000
    assert "the worst among them" in page.sections["diagnostics"]


@pytest.mark.parametrize("log_rows", [True, False])
def test_the_cost_is_drawn_against_the_threshold_only_if_asked_for(log_rows):
    settings = {"candidates": {"bayes": GaussianNB()}, "protocol": NestedCV(3, 2), "log_rows": log_rows}
    assert "threshold_curve" not in Page(record_of(X, LABELS, **settings)).sections
    costs = {"costs": {"fp": 1, "fn": 1.2}, "positive": "yes"}
    untuned = Page(record_of(X, LABELS, **settings, **costs)).sections
    assert "set threshold to tune" in untuned["threshold_curve"]
    record = record_of(X, LABELS, threshold="tune", **settings, **costs)
    tuned = Page(record).sections
    assert all(
        words in tuned["threshold_curve"] for words in ("held-out cost", "delivered threshold", "baseline")
    )
    assert f'"yes" from a probability of {number(record.conclusions.selected.threshold)}' in tuned["answer"]
    assert f"slope {number(record.conclusions.calibration.slope.value)}" in tuned["answer"]


def test_a_blend_is_the_answer_wherever_the_result_is_told():
    candidates = {
        "line": LinearRegression(),
        "tree": DecisionTreeRegressor(),
        "wild": DummyRegressor(strategy="constant", constant=99),
    }
    record = record_of(X, Y, candidates=candidates, blend=True, protocol=NestedCV(3, 2))
    found = record.conclusions
    assert set(found.selected.weights) == {"line", "tree"}
    page, text = Page(record), wording.as_text(record.summary)
    for told in (text, page.sections["answer"], page.sections["methods"]):
        assert wording.mixture(found.selected.weights) in told and "Contenders" not in told
    assert number(found.blend.single.value) in page.sections["methods"]
    assert "blend minus best single candidate" in page.sections["candidates"]
    assert "ruled out" not in page.sections["candidates"] and "beats wild" not in text
    assert re.search(r"\nwild .* 0%", text)
    frame = paper.table(record.summary).set_index("candidate")
    assert frame["weight"].dropna().to_dict() == found.selected.weights | {"wild": 0}
    assert frame["status"].tolist() == ["member", "member", "unused", "unblended", "procedure", "baseline"]
    assert paper.table(record.summary, of="differences")["difference"][0] == found.blend.comparison.difference


@pytest.mark.parametrize(
    ("scores", "shares", "lines"),
    [
        ((1, 2), (0.6, 0.2), ["Optimism", "Stability"]),
        ((2, 1), (1, 0.2), ["Stability"]),
        ((1, 1.00001), (1, 1), []),
    ],
)
def test_a_line_that_says_nothing_is_left_out(nested, scores, shares, lines):
    optimism = Optimism(validation=scores[0], test=scores[1], gap=scores[1] - scores[0])
    stability = Stability(candidate=shares[0], params=shares[1])
    found = nested.conclusions.model_copy(update={"optimism": optimism, "stability": stability})
    labels = dict(wording.answer(nested.summary.model_copy(update={"conclusions": found})))
    assert [label for label in labels if label in ("Optimism", "Stability")] == lines


@pytest.mark.parametrize(("costs", "cheapest"), [({"fp": 1, "fn": 9}, "yes"), ({"fp": 9, "fn": 1}, "no")])
def test_a_study_with_costs_names_the_cheapest_constant_decision(costs, cheapest):
    record = record_of(
        X, LABELS, candidates={"bayes": GaussianNB()}, metric="cost", costs=costs, protocol=Holdout()
    )
    page = Page(record)
    assert f'(every row "{cheapest}")' in page.sections["answer"] and "for a row" in page.sections["answer"]
    assert number(record.conclusions.estimate.value) in page.sections["threshold_curve"]
