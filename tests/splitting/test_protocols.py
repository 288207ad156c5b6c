import numpy as np
import pytest
from optuna.distributions import FloatDistribution
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.config.planning import study_of
from tests.estimators import Spy
from tests.support import codes, conclusions_of, evidence_of, linear_data, numbered_data, record_of

X, Y = linear_data(100, noise=2)
RIDGE = {"ridge": Candidate(Ridge(), {"alpha": [0.1, 10, 1000]})}
RIVALS = RIDGE | {"knn": Candidate(KNeighborsRegressor(), {"n_neighbors": [3, 10]})}
WIDE = {"ridge": Candidate(Ridge(), {"alpha": FloatDistribution(1e-3, 1e4, log=True)})}


def error_of(model, rows):
    return mean_squared_error(Y[rows], model.predict(X[rows]))


@pytest.mark.parametrize("final", ["refit", "best_fold", "average"])
def test_no_test_row_reaches_a_fit_or_a_choice(final):
    X, y = numbered_data()
    settings = {"candidates": {"spy": Candidate(Spy(), {"shift": [-0.2, 0, 0.2]})}, "final": final}
    Spy.fits.clear()
    record = record_of(X, y, protocol=NestedCV(3, 2), **settings)
    trained_on = {frozenset(split.train): (fold, number, split) for fold, number, split in record.folding}
    for seen in Spy.fits:
        if len(seen["rows"]) < len(X):
            fold, _, split = trained_on[frozenset(seen["rows"])]
            test = set() if fold == "final" else set(record.folding.outer[fold].held)
            assert not test & set(seen["rows"])
            assert not (test & seen["asked"] and set(split.held) & seen["asked"] - test and final == "refit")
    assert len(Spy.fits) >= 3 * 2 * 4

    y[record.folding.outer[0].held] += 100
    before, after = (
        each.trials[each.trials["fold"] == 0][["validation", "chosen"]]
        for each in (record, record_of(X, y, protocol=NestedCV(3, 2), **settings))
    )
    assert before.equals(after)


@pytest.mark.parametrize("final", ["refit", "best_fold"])
def test_holdout_tests_the_model_that_it_delivers(final):
    study = study_of(X, Y, candidates=RIDGE, protocol=Holdout(0.3, 0.2), final=final, metric="mse", n_jobs=1)
    evidence, (outer,), (inner,) = evidence_of(study), study.plan.folding.outer, study.plan.folding.inner[0]
    assert (len(inner.train), len(inner.held), len(outer.held)) == (50, 30, 20)
    alpha = min(
        [0.1, 10, 1000], key=lambda a: error_of(Ridge(a).fit(X[inner.train], Y[inner.train]), inner.held)
    )
    rows = outer.train if final == "refit" else inner.train
    due = Ridge(alpha).fit(X[rows], Y[rows])
    assert evidence.model.coef_ == pytest.approx(due.coef_)
    assert evidence.procedure[0].held["mse"] == pytest.approx(error_of(due, outer.held))


@pytest.mark.parametrize("protocol", [Holdout(0.3, 0), KFoldCV(4), KFoldCV(3, repeats=2)], ids=str)
def test_without_test_rows_the_estimate_is_a_flagged_validation_score(protocol):
    record = record_of(X, Y, candidates=RIDGE, protocol=protocol)
    found = record.conclusions
    assert set(record.trials["fold"]) == {"final"}
    assert found.estimate.value == pytest.approx(record.trials["validation"].min())
    assert found.estimate.low < found.estimate.value < found.estimate.high
    assert found.estimate.optimistic and not found.tested and "optimistic_estimate" in codes(found)


def test_repeats_number_their_folds_on_and_differ():
    record = record_of(X, Y, candidates=RIDGE, protocol=NestedCV(3, 2, repeats=2))
    assert [fold.fold for fold in record.conclusions.candidates["ridge"].folds] == list(range(6))
    assert len({tuple(split.held) for split in record.folding.outer}) == 6
    assert set(record.predictions["row"].value_counts()) == {2}


def test_the_estimate_is_that_of_each_folds_validation_winner():
    found = conclusions_of(*linear_data(40, 1, seed=3, noise=2), candidates=RIVALS)
    by_fold = zip(*(own.folds for own in found.candidates.values()), strict=True)
    assert all(own.wins for own in found.candidates.values())
    assert found.estimate.value == pytest.approx(
        np.mean([min(f, key=lambda f: f.validation).test for f in by_fold])
    )
    assert not found.estimate.optimistic


def test_the_outer_loop_may_choose_and_then_it_is_said():
    found = conclusions_of(
        *linear_data(40, 1, seed=3, noise=2), candidates=RIVALS, protocol=NestedCV(select="outer")
    )
    best = min(found.candidates, key=lambda name: found.candidates[name].estimate.value)
    assert (found.selected.candidate, found.estimate.value) == (best, found.candidates[best].estimate.value)
    assert found.estimate.optimistic
    assert not conclusions_of(X, Y, candidates=RIDGE, protocol=NestedCV(select="outer")).estimate.optimistic


@pytest.mark.parametrize("final", ["best_fold", "average"])
def test_the_outer_loop_assesses_the_kind_of_model_that_is_delivered(final):
    record = record_of(X, Y, candidates=RIDGE, protocol=NestedCV(3, 4), final=final, metric="mse")
    for fold in record.conclusions.candidates["ridge"].folds:
        inner, test = record.folding.inner[fold.fold], record.folding.outer[fold.fold].held
        models = [Ridge(**fold.params).fit(X[split.train], Y[split.train]) for split in inner]
        if final == "best_fold":
            models = [
                models[np.argmin([error_of(m, split.held) for m, split in zip(models, inner, strict=True)])]
            ]
        assert fold.test == pytest.approx(
            mean_squared_error(Y[test], np.mean([m.predict(X[test]) for m in models], 0))
        )


@pytest.mark.parametrize("model", [LogisticRegression(), SVC()], ids=str)
def test_classifiers_average_their_probabilities_or_vote(model):
    y = np.where(Y > 0, "up", "down")
    average = evidence_of(
        study_of(X, y, candidates={"m": model}, protocol=KFoldCV(3), final="average", n_jobs=1)
    ).model
    if isinstance(model, SVC):
        share = np.mean([member.predict(X) == "up" for member in average.models], axis=0)
    else:
        share = np.mean([member.predict_proba(X)[:, 1] for member in average.models], axis=0)
    assert len(average.models) == 3
    assert ((average.predict(X) == "up") == (share > 0.5)).all()


def test_the_oracle_reports_regret_and_changes_no_choice():
    record = record_of(X, Y, candidates=RIDGE, metric="mse", oracle=True)
    found, plain = record.conclusions, conclusions_of(X, Y, candidates=RIDGE, metric="mse")
    best = [
        min(
            error_of(Ridge(alpha).fit(X[split.train], Y[split.train]), split.held)
            for alpha in (0.1, 10, 1000)
        )
        for split in record.folding.outer
    ]
    assert found.oracle.regret == pytest.approx(found.estimate.value - np.mean(best))
    assert found.oracle.regret > 0
    assert (found.estimate, found.selected, plain.oracle) == (plain.estimate, plain.selected, None)


def test_the_one_standard_error_rule_runs_inside_every_fold():
    candidates = {"ridge": Candidate(Ridge(), {"alpha": [0.1, 10, 30, 100, 1000]}, complexity=["-alpha"])}
    record = record_of(X, Y, candidates=candidates, rule="one_se")
    for fold in record.conclusions.candidates["ridge"].folds:
        fits = record.fits[(record.fits["fold"] == fold.fold) & (record.fits["kind"] == "inner")]
        scores = fits.groupby("param_alpha")["validation"]
        within = scores.mean() <= scores.mean().min() + scores.std()[scores.mean().idxmin()] / np.sqrt(5)
        assert fold.params["alpha"] == within[within].index.max() > scores.mean().idxmin()


@pytest.mark.slow
def test_on_noise_the_estimate_is_at_chance_while_validation_flatters():
    model = make_pipeline(SelectKBest(), KNeighborsClassifier())
    space = {"selectkbest__k": [1, 3, 10, 30, 100], "kneighborsclassifier__n_neighbors": [1, 3, 5]}
    scores = []
    for seed in range(4):
        noise, y = np.random.default_rng(seed).normal(size=(50, 5000)), np.arange(50) % 2
        found = conclusions_of(
            noise, y, candidates={"m": Candidate(model, space)}, protocol=NestedCV(5, 3), metric="error_rate"
        )
        scores.append((found.estimate.value, found.optimism.validation))
        assert "no_better_than_baseline" in codes(found)
    test, validation = np.mean(scores, axis=0)
    assert 0.43 < test < 0.6
    assert validation < 0.41


@pytest.mark.parametrize(
    ("protocol", "shares", "inner"),
    [
        (NestedCV(3), True, "shared"),
        (NestedCV(3), False, 5),
        (NestedCV(2), True, 5),
        (NestedCV("loo"), True, 5),
        (NestedCV(3, 4), True, 4),
    ],
)
def test_an_open_inner_loop_is_shared_where_the_outer_loop_allows_it(protocol, shares, inner):
    assert protocol.settled(shares).inner == inner


def thetas(record, candidate="ridge", fold=0):
    return list(record.trials.query("candidate == @candidate and fold == @fold")["params"])


def test_a_trial_depends_neither_on_the_budget_nor_on_other_candidates():
    short = record_of(X, Y, candidates=WIDE, protocol=Holdout(), trials=14)
    long = record_of(X, Y, candidates={"knn": RIVALS["knn"]} | WIDE, protocol=Holdout(), trials=19)
    assert thetas(short) == thetas(long)[:14]
    assert thetas(short) != thetas(record_of(X, Y, candidates=WIDE, protocol=Holdout(), trials=14, seed=1))
