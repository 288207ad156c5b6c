"""Warnings, before any fit, about search objects and threshold wrappers."""

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier as Fixed
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.model_selection import TunedThresholdClassifierCV as Tuned
from sklearn.pipeline import Pipeline

from mlsel_plugin import Candidate, MlselError, NestedSearchCV
from mlsel_plugin.config.planning import study_of
from tests.support import linear_data

X, Y = linear_data()
MODEL = LogisticRegression()


def findings(candidate, **settings):
    study = study_of(X, (Y > 0).astype(int), candidates={"m": candidate}, **settings)
    return {each.code: each.message for each in study.findings}


@pytest.mark.parametrize(
    ("search", "better"),
    [
        (GridSearchCV(MODEL, {"C": np.array([1, 10])}), 'Candidate(LogisticRegression(), {"C": [1, 10]})'),
        (RandomizedSearchCV(MODEL, [{"C": loguniform(1, 9)}]), '[{"C": loguniform(1, 9)}])'),
        (Pipeline([("last", GridSearchCV(MODEL, {"solver": ["sag"]}))]), """{"last__solver": ['sag']}"""),
    ],
)
def test_a_search_object_is_shown_the_better_form(search, better):
    assert better in findings(search)["search_candidate"]


def test_a_model_with_its_own_path_of_penalties_is_no_search():
    assert not findings(LogisticRegressionCV())


def test_a_study_inside_every_fit_is_refused():
    with pytest.raises(MlselError, match=r"whole study in every fit\. Give Candidate"):
        findings(NestedSearchCV(MODEL, {"C": [1]}))


@pytest.mark.parametrize(
    ("wrapper", "positive", "remedy"),
    [
        (Fixed(MODEL, threshold=0.2), 0, "Give it pos_label=0."),
        (Fixed(MODEL, threshold=0.2, pos_label=0), None, "Give it pos_label=1."),
        (Candidate(Fixed(MODEL), {"threshold": [0.2, 0.4]}), 0, "Give it pos_label=0."),
        (Pipeline([("last", Tuned(MODEL, scoring="f1"))]), 0, "make_scorer(f1_score, pos_label=0)."),
        (Fixed(MODEL, threshold=0.2), None, None),
        (Fixed(MODEL, threshold=0.2, pos_label=0), 0, None),
        (Tuned(MODEL, scoring=make_scorer(f1_score, pos_label=0)), 0, None),
        (Tuned(MODEL, scoring="f1_macro"), 0, None),
        (Tuned(MODEL), 0, None),
    ],
)
def test_a_threshold_is_warned_of_only_if_it_is_for_the_other_class(wrapper, positive, remedy):
    message = findings(wrapper, positive=positive).get("threshold_class")
    assert message.endswith(remedy) if remedy else message is None
