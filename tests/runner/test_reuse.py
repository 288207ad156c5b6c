"""A study takes an earlier one's fits where they would come out the same, and nowhere else."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlsel_plugin.record.code_digests import code_of
from optuna.distributions import FloatDistribution
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.record.reuse import EarlierFits
from mlsel_plugin.record.storage import Record
from tests.commands import call_json
from tests.estimators import Moody, Spy
from tests.support import linear_data, numbered_data, numbers_of, record_of

X, Y = linear_data(60, noise=2)
RANGE = {"alpha": FloatDistribution(0.01, 100, log=True)}
TREE = Candidate(DecisionTreeRegressor(), {"max_depth": [1, 3]})
SMALL = {"protocol": NestedCV(3, 2)}


def stored(record, **changes):
    record.shared().save(folder := Path("record"))
    opened = Record.open(lambda name: folder / name if (folder / name).exists() else None)
    setup = opened.setup.model_copy(update=changes)
    return Record(opened.summary.model_copy(update={"setup": setup}), opened.table)


def reusing(earlier, X=X, y=Y, **settings):
    study = study_of(X, y, n_jobs=1, **settings)
    setup = describe(study)
    return run_study(study, setup=setup, earlier=EarlierFits("earlier", earlier, study.plan, setup))


def fits_made():
    made = list(Path().glob("fit-*"))
    for file in made:
        file.unlink()
    return len(made)


def by_model(model, X, y):
    return -np.abs(model.predict(X) - y).mean()


@pytest.mark.parametrize(
    "settings",
    [
        SMALL,
        {"protocol": NestedCV(3, "shared"), "metrics": ["r2"]},
        {"protocol": KFoldCV(3)},
        {"protocol": Holdout(), "metrics": {"own": by_model}},
        SMALL | {"final": "average", "pruner": "median"},
        SMALL | {"final": "best_fold", "time": np.arange(60)},
    ],
)
def test_a_new_candidate_costs_only_its_own_fits_and_the_delivered_model(settings):
    old = {"ridge": Candidate(Moody(diary="."), RANGE, trials=5)}
    earlier = stored(record_of(X, Y, candidates=old, **settings))
    first_time = fits_made()
    done = reusing(earlier, candidates=old | {"tree": TREE}, **settings)
    delivering = 2 if settings.get("final") == "average" else 1
    assert fits_made() == delivering and done.evidence.model is not None
    assert done.record.summary.reuse.reasons == ['"tree" is new']
    assert settings.get("final") or done.record.summary.reuse.fits + 1 in (first_time, first_time - 3)
    assert numbers_of(done.record) == numbers_of(record_of(X, Y, candidates=old | {"tree": TREE}, **settings))


@pytest.mark.parametrize(("before", "now"), [(10, 14), (14, 2)])
@pytest.mark.parametrize("log_rows", [True, False])
def test_other_trials_give_the_result_of_a_fresh_study(before, now, log_rows):
    settings = SMALL | {"candidates": {"ridge": Candidate(Moody(diary="."), RANGE)}}
    earlier = stored(record_of(X, Y, trials=before, log_rows=log_rows, **settings))
    fits_made()
    record = reusing(earlier, trials=now, **settings).record
    # At most the refits, and the inner fits of the outer folds' best trials, whose predictions are needed.
    assert 0 < fits_made() - 8 * max(now - before, 0) <= 4 + (0 if log_rows and now > before else 6)
    assert numbers_of(record) == numbers_of(record_of(X, Y, trials=now, **settings))


def test_labels_probabilities_and_objects_in_theta_come_back_under_another_name():
    space = {"class_weight": [None, {"no": 1, "yes": 3}]}
    labels, settings = np.where(Y > 1, "yes", "no"), SMALL | {"metrics": ["roc_auc", "f1"]}
    models = {"a": Candidate(LogisticRegression(), space), "b": DecisionTreeClassifier()}
    earlier = stored(record_of(X, labels, candidates=models, **settings))
    renamed = {"c": models["a"], "a": models["b"]}
    record = reusing(earlier, y=labels, candidates=renamed, **settings).record
    assert record.summary.reuse.fits == 3 * 8 + 2 * 4 - 1
    assert numbers_of(record) == numbers_of(record_of(X, labels, candidates=renamed, **settings))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"y": Y + 1e-9}, "its data differs, in the target"),
        ({"X": pd.DataFrame(X)}, "its columns have other names or types"),
        ({"sample_weight": np.ones(60)}, "its data differs, in the weights"),
        ({"seed": 1}, "its seed was 0"),
        ({"metrics": ["mae"]}, 'it has no scores by "mae"'),
        ({"metrics": {"own": make_scorer(lambda y, p, **_: 2.0)}}, 'its metric "own" was another one'),
        ({"protocol": KFoldCV(4, test=0.3)}, "its splits differ"),
        ({"candidates": {"m": Ridge(2)}}, 'the model of "m" differs'),
        ({"candidates": {"m": Candidate(Ridge(), preprocess="auto")}}, 'the model of "m" differs'),
        ({"candidates": {"m": Candidate(Ridge(), {"alpha": [2]})}}, "it tried none of these θ"),
    ],
)
def test_any_difference_takes_nothing_and_is_named(change, reason):
    settings = SMALL | {"candidates": {"m": Ridge()}, "metrics": {"own": make_scorer(lambda y, p, **_: 1.0)}}
    found = reusing(stored(record_of(X, Y, **settings)), **settings | change).record.summary.reuse
    assert (found.fits, found.reasons) == (0, [reason])


def test_other_versions_and_the_first_format_take_nothing():
    settings = SMALL | {"candidates": {"m": Ridge()}}
    record = record_of(X, Y, **settings)
    older = stored(record, versions=record.setup.versions | {"scikit-learn": "1.0"})
    assert reusing(older, **settings).record.summary.reuse.reasons == ["it ran with scikit-learn 1.0"]
    assert reusing(stored(record, contents=None), **settings).record.summary.reuse.fits == 0


MODULE = """
from sklearn.linear_model import Ridge
import own_helpers
import own_named
SCALE, COLUMNS = {"by": 1}, [0]
def picked(X, name="first"):
    if not COLUMNS:
        COLUMNS.append(0)
    return getattr(own_named, name)(X[:, COLUMNS])
class Own(Ridge):
    offset = 0
    calls = 0
    def predict(self, X):
        from own_late import late
        type(self).calls += 1
        picked(X)
        return late(own_helpers.shift(super().predict(X))) * SCALE["by"] + self.offset
"""
FILES = {
    "own_model": MODULE,
    "own_helpers": "def shift(x):\n    return x + 0\n",
    "own_named": "def first(x):\n    return x[0]\n",
    "own_late": "def late(x):\n    return x * 1\n",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "is_same"),
    [
        ("own_model", "class Own", "def unused(): pass\n\n# a comment\nclass Own", True),
        ("own_model", '"by": 1', '"by": 2', False),
        ("own_model", "offset = 0", "offset = 1", False),
        ("own_model", "+ self", "- self", False),
        ("own_helpers", "+ 0", "+ 1", False),
        ("own_late", "* 1", "* 2", False),
        ("own_named", "x[0]", "x[1]", False),
        ("own_model", ", [0]", ", [1]", False),
    ],
)
def test_an_edit_anywhere_in_the_users_code_is_seen(file, old, new, is_same, monkeypatch):
    def code(folder, files):
        Path(folder).mkdir()
        for name, text in files.items():
            Path(folder, f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(Path(folder).absolute())
        model = importlib.import_module("own_model").Own()
        before = code_of(model)
        type(model)().fit(X, Y).predict(X)
        assert code_of(model) == before is not None
        for name in files:
            del sys.modules[name]
        return before

    assert (code("a", FILES) == code("b", FILES | {file: FILES[file].replace(old, new)})) == is_same


def test_code_that_may_reach_anything_is_never_taken_for_equal():
    assert code_of(lambda name: globals()[name]) is None


def test_a_library_counts_by_its_version():
    lightgbm = importlib.import_module("lightgbm")
    assert code_of(lightgbm.LGBMRegressor()).libraries == {"lightgbm": lightgbm.__version__}


def test_fits_come_from_the_store_and_the_new_study_verifies(uri, capsys):
    X, y = numbered_data()
    settings = SMALL | {"n_jobs": 1, "report": False, "log_model": False}
    first = mlsel.run(X, y, candidates={"spy": Candidate(Spy(), {"shift": [0, 1]})}, **settings)
    before = len(Spy.fits)
    more = {"spy": Candidate(Spy(), {"shift": [0, 1, 9]})}
    second = mlsel.run(X, y, candidates=more, reuse=first.run_id[:8], **settings)
    assert len(Spy.fits) - before == 8 + 1
    assert f"Reused 19 fits from the study {first.run_id}." in capsys.readouterr().err
    assert call_json("verify", second.run_id)["ok"]
    with pytest.raises(mlsel.MlselError, match=r"reuse: .* has no study abcdef"):
        mlsel.run(X, y, candidates=more, reuse="abcdef", **settings)
