"""Rolling windows and a fixed horizon, against TimeSeriesSplit."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from mlsel_plugin import Candidate, Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.api.verify.choices import check_splits
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.splitting.protocols import settings_of
from mlsel_plugin.data.splitting.splits import FINAL
from tests.support import linear_data

X, Y = linear_data(80, noise=2)
DAYS = np.random.default_rng(0).permutation(80) // 2  # two rows a day, in no order
GRID = {"alpha": [0.01, 3.0, 30.0]}


def study(protocol, time=DAYS):
    candidates = {"r": Candidate(Ridge(), GRID)}
    return study_of(X, Y, time=time, candidates=candidates, protocol=protocol, metric="mse", n_jobs=1)


def days(splits):
    return [(sorted(DAYS[split.train]), sorted(DAYS[split.held])) for split in splits]


def expected(folds, n_days, window, horizon, gap=0):
    splits = TimeSeriesSplit(folds, max_train_size=window, test_size=horizon, gap=gap).split(range(n_days))
    return [(past.repeat(2).tolist(), future.repeat(2).tolist()) for past, future in splits]


@pytest.mark.parametrize(("window", "horizon", "gap"), [(8, 4, 0), (8, None, 1), (None, 3, 2), (30, 1, 0)])
def test_both_loops_equal_time_series_split(window, horizon, gap):
    folding = study(NestedCV(3, 2, window=window, horizon=horizon, gap=gap)).plan.folding
    assert days(folding.outer) == expected(3, 40, window, horizon, gap)
    for fold, split in enumerate(folding.outer):
        assert days(folding.inner[fold]) == expected(2, DAYS[split.train].max() + 1, window, horizon, gap)
    assert days(folding.inner[FINAL]) == expected(2, 40, window, horizon, gap)


def test_shared_folds_have_whole_windows_and_the_horizon():
    folding = study(NestedCV(3, "shared", window=8, horizon=4)).plan.folding
    periods = expected(4, 40, 8, 4)
    inner = [days(splits) for splits in folding.inner.values()]
    assert inner == [periods[:1], periods[1:2], periods[1:3], periods[1:]]


def test_the_estimate_is_of_the_procedure_that_is_delivered():
    def procedure(end):
        cv = TimeSeriesSplit(2, max_train_size=20, test_size=10)
        search = GridSearchCV(Ridge(), GRID, cv=cv, scoring="neg_mean_squared_error").fit(X[:end], Y[:end])
        return Ridge(**search.best_params_).fit(X[end - 20 : end], Y[end - 20 : end])

    done = run_study(study(NestedCV(3, 2, window=20, horizon=10), np.arange(80)))
    errors = [procedure(end).predict(X[end : end + 10]) - Y[end : end + 10] for end in (50, 60, 70)]
    assert done.record.conclusions.estimate.value == pytest.approx(np.square(errors).mean())
    np.testing.assert_allclose(done.evidence.model.coef_, procedure(80).coef_)
    assert not list(check_splits(done.record))


@pytest.mark.parametrize(
    ("protocol", "last_day"),
    [(Holdout(window=6), 31), (Holdout(test=0, window=6), 39), (KFoldCV(3, window=6, horizon=2), 39)],
)
def test_every_protocol_delivers_a_model_of_one_window(protocol, last_day):
    rows = (last_day - 6 < DAYS) & (last_day >= DAYS)
    model = run_study(study(protocol)).evidence.model
    np.testing.assert_allclose(model.coef_, Ridge(model.alpha).fit(X[rows], Y[rows]).coef_)


def test_they_are_recorded_only_when_set():
    assert settings_of(KFoldCV()) == {"kind": "kfold", "gap": 0, "folds": 5, "repeats": 1, "test": 0}
    assert settings_of(KFoldCV(window=9)) == settings_of(KFoldCV()) | {"window": 9}


@pytest.mark.parametrize(
    ("make", "time", "words"),
    [
        (lambda: NestedCV(window=0), DAYS, "protocol.window: 0 cannot be used"),
        (lambda: NestedCV(window=5), None, "protocol.window: .*Declare time"),
        (lambda: NestedCV(horizon=5), None, "protocol.horizon: .*Declare time"),
        (lambda: NestedCV(5, 5, horizon=5), DAYS, "protocol.inner: 15 times are too few .* shorter horizon"),
        (lambda: NestedCV(3, "shared", horizon=10), DAYS, "too few times"),
        (lambda: KFoldCV(test=0.2, horizon=2), DAYS, "A fraction already says"),
        (lambda: KFoldCV(TimeSeriesSplit(), horizon=2), DAYS, "sets its own horizon"),
    ],
)
def test_what_cannot_work_is_refused(make, time, words):
    with pytest.raises(MlselError, match=words):
        study(make(), time)
