"""A study takes an earlier one's fits where they would come out the same, and nowhere else."""

import importlib
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import mlsel_plugin as mlsel
from mlsel_plugin import Candidate, Holdout, KFoldCV, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data import libraries
from mlsel_plugin.record.code import code_of
from mlsel_plugin.record.contents import theta_digest
from mlsel_plugin.record.reuse import EarlierFits
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.plan.jobs import Theta
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.search.plan.spaces import Space
from tests.commands import call_json
from tests.estimators import Moody, Spy
from tests.support import linear_data, numbered_data, numbers_of, record_of

X, Y = linear_data(60, noise=2)
RANGE = {"alpha": FloatDistribution(0.01, 100, log=True)}
TREE = Candidate(DecisionTreeRegressor(), {"max_depth": [1, 3]})
SMALL = {"protocol": NestedCV(3, 2)}


def pinball(alpha):
    return make_scorer(mean_pinball_loss, alpha=alpha, greater_is_better=False)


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


@pytest.mark.parametrize(
    ("settings", "taken", "made"),
    [
        (SMALL, 5 * 8 + 3, 2),
        ({"protocol": NestedCV(3, "shared"), "metrics": ["r2"]}, 5 * 6, 2),
        ({"protocol": KFoldCV(3)}, 5 * 3, 2),
        ({"protocol": Holdout(), "metrics": {"tail": pinball(0.9)}}, 5, 2),
        (SMALL | {"final": "average", "pruner": "median"}, 5 * 8 + 3, 3),
        (SMALL | {"final": "best_fold", "time": np.arange(60)}, None, 2),
    ],
)
def test_an_old_candidate_costs_only_one_check_and_its_final_model(settings, taken, made):
    old = {"ridge": Candidate(Moody(diary="."), RANGE, trials=5, version="1")}
    earlier = stored(record_of(X, Y, candidates=old, **settings))
    fits_made()
    done = reusing(earlier, candidates=old | {"tree": TREE}, **settings)
    assert fits_made() == made and done.evidence.model is not None
    assert done.record.summary.reuse.reasons == ['"tree" is new']
    assert taken in (None, done.record.summary.reuse.fits)
    assert numbers_of(done.record) == numbers_of(record_of(X, Y, candidates=old | {"tree": TREE}, **settings))


@pytest.mark.parametrize(("before", "now"), [(10, 14), (14, 2)])
@pytest.mark.parametrize("log_rows", [True, False])
def test_other_trials_give_the_result_of_a_fresh_study(before, now, log_rows):
    settings = SMALL | {"candidates": {"ridge": Candidate(Moody(diary="."), RANGE, version="1")}}
    earlier = stored(record_of(X, Y, trials=before, log_rows=log_rows, **settings))
    fits_made()
    record = reusing(earlier, trials=now, **settings).record
    # At most the check, the refits, and the inner fits of the best trials, for their predictions.
    assert 0 < fits_made() - 8 * max(now - before, 0) <= 1 + 4 + (0 if log_rows and now > before else 6)
    assert numbers_of(record) == numbers_of(record_of(X, Y, trials=now, **settings))


def test_labels_probabilities_and_objects_in_theta_come_back_under_another_name():
    space = {"class_weight": [None, {"no": 1, "yes": 3}]}
    labels, settings = np.where(Y > 1, "yes", "no"), SMALL | {"metrics": ["roc_auc", "f1"]}
    models = {"a": Candidate(LogisticRegression(), space), "b": DecisionTreeClassifier()}
    earlier = stored(record_of(X, labels, candidates=models, **settings))
    renamed = {"c": models["a"], "a": models["b"]}
    record = reusing(earlier, y=labels, candidates=renamed, **settings).record
    assert record.summary.reuse.fits == 3 * 8 + 2 * 3
    assert numbers_of(record) == numbers_of(record_of(X, labels, candidates=renamed, **settings))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"y": Y + 1e-9}, "its data differs, in the target"),
        ({"X": pd.DataFrame(X)}, "its columns have other names or types"),
        ({"sample_weight": np.ones(60)}, "its data differs, in the weights"),
        ({"seed": 1}, "its seed was 0"),
        ({"metrics": ["mae"]}, 'it has no scores by "mae"'),
        ({"metrics": {"own": pinball(0.2)}}, 'its metric "own" was another one'),
        (
            {"metrics": {"own": make_scorer(lambda y, p, **_: 1.0)}},
            'the metric "own" is code of your own, which may have changed',
        ),
        ({"protocol": KFoldCV(4, test=0.3)}, "its splits differ"),
        ({"candidates": {"m": Ridge(2)}}, 'the model of "m" differs'),
        ({"candidates": {"m": Candidate(Ridge(), preprocess="auto")}}, 'the model of "m" differs'),
        ({"candidates": {"m": Candidate(Ridge(), {"alpha": [2]})}}, "it tried none of these θ"),
    ],
)
def test_any_difference_takes_nothing_and_is_named(change, reason):
    settings = SMALL | {"candidates": {"m": Ridge()}, "metrics": {"own": pinball(0.1)}}
    found = reusing(stored(record_of(X, Y, **settings)), **settings | change).record.summary.reuse
    assert (found.fits, found.reasons) == (0, [reason])


def test_other_versions_and_the_first_format_take_nothing():
    settings = SMALL | {"candidates": {"m": Ridge()}}
    record = record_of(X, Y, **settings)
    older = stored(record, versions=record.setup.versions | {"scikit-learn": "1.0"})
    assert reusing(older, **settings).record.summary.reuse.reasons == ["it ran with scikit-learn 1.0"]
    assert reusing(stored(record, contents=None), **settings).record.summary.reuse.fits == 0


def squashed(X):
    return np.tanh(X * squashed.factor * float(os.environ.get("FACTOR", 1)))


@dataclass(slots=True)
class Slotted:
    function: object

    def __call__(self, X):
        return self.function(X)


class Options(dict):
    pass


def behind(function, **options):
    return make_pipeline(FunctionTransformer(function, **options), Ridge())


@pytest.mark.parametrize(
    "value",
    [
        squashed,
        Slotted(np.tanh),
        Options(),
        defaultdict(lambda: 1),
        cache(squashed),
        partial(np.apply_along_axis, squashed),
        np.vectorize(squashed),
        make_scorer(squashed),
        behind(squashed),
    ],
    ids=lambda value: type(value).__name__,
)
def test_own_code_is_found_wherever_it_is_held(value):
    assert code_of([value]).own


def test_values_made_of_libraries_alone_differ_in_all_that_they_hold():
    values = [
        lambda: defaultdict(int),
        lambda: defaultdict(float),
        lambda: behind(np.tanh),
        lambda: behind(np.sin),
        lambda: behind(np.clip, kw_args={"min": pd.Timestamp("2020")}),
        lambda: behind(np.clip, kw_args={"min": pd.Timestamp("2021")}),
    ]
    codes = [code_of(make()) for make in values]
    assert codes == [code_of(make()) for make in values] and not any(code.own for code in codes)
    assert len({code.digest for code in codes} - {None}) == len(values)


@pytest.mark.parametrize(
    ("version", "new_version", "change", "reason"),
    [
        (None, None, "nothing", '"m" has code of your own, squashed, but no version'),
        ("1", "2", "nothing", '"m" had another version'),
        ("1", "1", "attribute", 'the model of "m" differs'),
        ("1", "1", "variable", 'a fit of "m" came out differently when it was made again'),
        ("1", "1", "nothing", None),
    ],
)
def test_own_code_never_gives_a_stale_fit(version, new_version, change, reason, monkeypatch):
    monkeypatch.setattr(squashed, "factor", 1, raising=False)
    earlier = stored(record_of(X, Y, candidates={"m": Candidate(behind(squashed), version=version)}, **SMALL))
    if change == "attribute":
        squashed.factor = 5
    if change == "variable":
        monkeypatch.setenv("FACTOR", "5")
    settings = SMALL | {"candidates": {"m": Candidate(behind(squashed), version=new_version)}}
    record = reusing(earlier, **settings).record
    assert numbers_of(record) == numbers_of(record_of(X, Y, **settings))
    reuse = record.summary.reuse
    assert (reuse.fits, reuse.reasons) == ((0, [reason]) if reason else (8 + 3, []))


def test_code_beside_an_egg_info_folder_is_the_users_own(monkeypatch):
    Path("myproj.egg-info").mkdir()
    Path("myproj.egg-info/PKG-INFO").write_text("Metadata-Version: 2.1\nName: myproj\nVersion: 0.1\n")
    Path("myproj.egg-info/top_level.txt").write_text("myproj\n")
    Path("myproj.py").write_text("def double(X):\n    return 2 * X\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(libraries, "_installed", libraries._installed.__wrapped__)
    code = code_of(importlib.import_module("myproj").double)
    assert list(code.own) == ["double"] and libraries.distribution_of("myproj") is None


def test_a_module_that_is_named_like_one_of_pythons_is_the_users_own(monkeypatch):
    Path("sched.py").write_text("def double(X):\n    return 2 * X\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "sched", raising=False)
    assert list(code_of(importlib.import_module("sched").double).own) == ["double"]


def test_a_parameter_that_names_a_file_counts_with_its_content():
    digests = set()
    for content in ("1", "2", "1"):
        Path("splits.json").write_text(content)
        digests.add(theta_digest(Theta.of({"file": "splits.json"}), Recipe(Ridge(), Space.of(None))))
    assert len(digests) == 2


def test_a_library_counts_by_its_version():
    lightgbm = importlib.import_module("lightgbm")
    assert code_of(lightgbm.LGBMRegressor()).libraries == {"lightgbm": lightgbm.__version__}


def test_fits_come_from_the_store_and_the_new_study_verifies(uri, capsys):
    X, y = numbered_data()
    settings = SMALL | {"n_jobs": 1, "report": False, "log_model": False}
    first = mlsel.run(X, y, candidates={"spy": Candidate(Spy(), {"shift": [0, 1]}, version="1")}, **settings)
    before = len(Spy.fits)
    more = {"spy": Candidate(Spy(), {"shift": [0, 1, 9]}, version="1")}
    second = mlsel.run(X, y, candidates=more, reuse=first.run_id[:8], **settings)
    assert len(Spy.fits) - before == 1 + 8 + 1
    assert f"Reused 19 fits from the study {first.run_id}." in capsys.readouterr().err
    assert call_json("verify", second.run_id)["ok"]
    with pytest.raises(mlsel.MlselError, match=r"reuse: .* has no study abcdef"):
        mlsel.run(X, y, candidates=more, reuse="abcdef", **settings)


def test_a_resumed_study_counts_the_fits_that_it_had_reused(uri):
    def space(trial):
        if Path("stop").exists() and trial.number == 9:
            raise KeyboardInterrupt
        return {"alpha": trial.suggest_float("alpha", 1, 2)}

    settings = SMALL | {"n_jobs": 1, "report": False, "log_model": False, "detail": "fold"}
    old = {"tree": TREE}
    first, more = (
        mlsel.run(X, Y, candidates=old, **settings),
        old | {"r": Candidate(Ridge(), space, trials=10)},
    )
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        mlsel.run(X, Y, candidates=more, reuse=first.run_id, **settings)
    Path("stop").unlink()
    resumed = mlsel.resume(call_json("list")[0]["run_id"], X, Y, candidates=more)
    assert resumed._record.summary.reuse.fits == 2 * 8 + 3
