"""Each warning against a case that earns it, and one that does not."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optuna.samplers import PartialFixedSampler, RandomSampler
from scipy.stats import lognorm
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.conclusions.diagnostics import CODES
from tests.estimators import Moody
from tests.support import codes, conclusions_of, linear_data

X, Y = linear_data(200, noise=1)
LABELS = (Y > 1).astype(int)
RIDGE, LOGISTIC = {"ridge": Ridge()}, {"logistic": LogisticRegression()}
ROOT = Path(__file__).parents[2]


def frame(**columns):
    return pd.DataFrame(X, columns=list("abc")).assign(**columns)


SITES = np.repeat(list("ABCD"), [130, 55, 12, 3])
KNN = {"knn": Candidate(KNeighborsRegressor(), {"n_neighbors": [1, 2, 3]})}
EARNED = {
    "no_better_than_baseline": (X, Y[::-1], {}),
    "edge_of_range": (X, Y, {"candidates": {"r": Candidate(Ridge(), {"alpha": [300.0, 1e3, 1e4]})}}),
    "few_rows_dominate": (X, Y + 50 * (np.arange(200) == 7), {}),
    "few_rows": (X[:25], Y[:25], {}),
    "rare_class": (X, np.arange(200) < 6, {"candidates": LOGISTIC}),
    "failed_fits": (X, Y, {"candidates": {"m": Candidate(Moody(), {"mood": ["fine", "raise"]})}}),
    "unconverged_fits": (X, LABELS, {"candidates": {"m": LogisticRegression(max_iter=1)}}),
    "optimistic_estimate": (X, Y, {"candidates": KNN, "protocol": KFoldCV()}),
    "idle_pruner": (X, Y, {"candidates": KNN, "pruner": "wilcoxon", "protocol": NestedCV(2, 3)}),
    "target_leak": (frame(copy=Y * 2 + 1), Y, {}),
    "uneven_folds": (X, Y, {"groups": SITES, "protocol": NestedCV("loo", 2)}),
    "undefined_metric": (X[:20], Y[:20], {"protocol": KFoldCV("loo"), "metric": "mse", "metrics": ["r2"]}),
}
# These need workers, a fitted model or an evaluation, and are tested with those.
ELSEWHERE = [
    "selected_ruled_out",
    "tied_thresholds",
    "worse_subgroup",
    "no_model",
    "fitted_candidate",
    "one_class",
    "narrow_ranges",
    "unmet_constraint",
    "unknown_overlap",
    "training_rows",
    "earlier_rows",
    "chance_matches",
    "better_than_study",
    "not_compared",
    "unseen_categories",
    "moved_columns",
    "worse_than_study",
    "studies_differ",
    "missing_role",
]


@pytest.mark.parametrize("code", EARNED)
def test_each_warning_is_given_where_it_is_earned(code):
    X, y, settings = EARNED[code]
    assert code in codes(conclusions_of(X, y, **{"candidates": RIDGE} | settings))


def test_the_mean_of_r2_over_small_folds_rests_on_too_few_rows():
    (warning,) = conclusions_of(X, Y, candidates=RIDGE, metric="r2", protocol=NestedCV(10, 2)).warnings
    assert warning.code == "few_rows" and "biased low" in warning.message


def test_weights_that_would_cancel_in_the_estimate_are_refused():
    with pytest.raises(ValueError, match="weights would cancel"):
        conclusions_of(
            X[:30], Y[:30], candidates=RIDGE, protocol=KFoldCV("loo"), sample_weight=np.arange(1, 31)
        )


def test_a_sound_study_has_no_warning():
    assert conclusions_of(X, Y, candidates={"r": Candidate(Ridge(), {"alpha": [0, 1, 300]})}).warnings == []


def test_the_manual_explains_every_code():
    source = "".join(file.read_text() for file in (ROOT / "mlsel_plugin").rglob("*.py"))
    explained = set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/warnings.md").read_text(), re.MULTILINE))
    assert {*re.findall(r'Finding\(\s*"(\w+)"', source), *CODES} == explained == {*EARNED, *ELSEWHERE}


@pytest.mark.parametrize(
    ("model", "space", "is_edge"),
    [
        (Ridge(), {"alpha": [1, 1e3, 1e4]}, True),
        (ElasticNet(0.01), {"l1_ratio": [1.0, 1.0 - 1e-16, 1.0 - 2e-16]}, False),
        ("polynomial", {"degree": [1, 4, 5]}, False),
    ],
)
def test_only_a_parameters_own_bound_is_no_edge(model, space, is_edge):
    found = conclusions_of(X, Y, candidates={"m": Candidate(model, space)}, protocol=Holdout())
    assert list(found.selected.params.values()) == [1] and ("edge_of_range" in codes(found)) == is_edge


@pytest.mark.filterwarnings("ignore:PartialFixedSampler")
@pytest.mark.parametrize(("quantile", "is_edge"), [(0.005, True), (0.1, False), (0.995, True)])
def test_the_edge_of_a_distribution_is_in_its_tails(quantile, is_edge):
    def sampler(seed):
        return PartialFixedSampler({"alpha (quantile)": quantile}, RandomSampler(seed))

    candidates = {"m": Candidate(Ridge(), {"alpha": lognorm(2)}, trials=1)}
    found = conclusions_of(X, Y, candidates=candidates, protocol=Holdout(), sampler=sampler)
    assert ("edge_of_range" in codes(found)) == is_edge
