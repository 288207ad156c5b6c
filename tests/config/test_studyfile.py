import json
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import IntDistribution
from ruamel.yaml import YAML

from mlsel_plugin import MlselError
from mlsel_plugin.cli.template import schema
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.files.objects import Builder
from mlsel_plugin.config.files.schema import CandidateSection
from mlsel_plugin.config.files.studyfile import Origin, load_study
from tests.commands import ROOT, SMALL, write_study
from tests.support import evidence_of

FULL = """
name: 2024-01-31
data: {path: table.csv, target: Y, features: [a, b, c], drop: c, read: {sep: ","}}
metric: mse
metrics: {error: mae}
protocol: {kind: nested, outer: {class: sklearn.model_selection.KFold, params: {n_splits: 2}}, inner: 2}
trials: 3
n_jobs: 1
tags: {team: no}
candidates:
  polynomial:
    model: polynomial
    space: {degree: {low: 1, high: 2}}
  svr:
    model: sklearn.svm.SVR
    params: {kernel: rbf}
    space:
      - C: {low: 1, high: 100, log: true}
        gamma: [scale, 1e-3]
      - kernel: [linear]
  steps:
    preprocess: none
    complexity: [select__k]
    model:
      - sklearn.preprocessing.StandardScaler
      - model: sklearn.feature_selection.SelectKBest
        name: select
        params: {score_func: {import: sklearn.feature_selection.f_regression}}
        space: {k: [1, 2]}
      - model: sklearn.neural_network.MLPRegressor
        params: {max_iter: 2}
        space: {hidden_layer_sizes: [[2], [2, 2]]}
    space:
      standardscaler: [null, {model: sklearn.preprocessing.MinMaxScaler}]
"""


def load(text=SMALL, *overrides):
    write_study("")
    Path("study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_study(Origin("study.yaml", ".", None, list(overrides)))


def test_every_kind_of_key():
    study = load(FULL)
    recipes, evidence = study.plan.recipes, evidence_of(study)
    assert (study.name, study.settings.tags, list(study.plan.data.X)) == (
        "2024-01-31",
        {"team": "no"},
        ["a", "b"],
    )
    assert set(evidence.assessed) == {"polynomial", "svr", "steps"}
    svr = recipes["svr"].space.branches[0]
    assert (svr["gamma"].values, svr["C"].whole, recipes["polynomial"].trials) == (["scale", 0.001], False, 2)
    assert recipes["steps"].space.branches[0]["mlpregressor__hidden_layer_sizes"].values == [(2,), (2, 2)]
    assert recipes["steps"].space.size == 8


def test_a_module_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := tmp_path / "deep").mkdir()
    (folder / "neighbourly.py").write_text("""
from sklearn.linear_model import Ridge
class Own(Ridge): pass
def space(trial): return {"alpha": trial.suggest_int("alpha", 5, 6)}
def worst(model, X, y): return -abs(model.predict(X) - y).max()
""")
    write_study(SMALL, folder)
    keys = ["candidates.ridge={model: neighbourly.Own, space: neighbourly.space}", "metric=neighbourly.worst"]
    study = load_study(
        Origin("deep/study.yaml", ".", None, [*keys, "sampler=optuna.samplers.RandomSampler", "trials=3"])
    )
    evidence = evidence_of(study)
    assert (type(evidence.model[-1]).__name__, study.plan.metric.name) == ("Own", "worst")
    assert evidence.model[-1].alpha in (5, 6)


@pytest.mark.parametrize(
    "saved",
    [("\ufeff" + FULL).encode(), FULL.replace("\n", "\r\n").encode(), FULL.encode("utf-16")],
    ids=["mark", "windows", "utf-16"],
)
def test_a_file_as_editors_save_it(saved):
    assert describe(load(saved)) == describe(load(FULL))


MISTAKES = {
    "trails=3": 'study.yaml: trails: There is no such key. Did you mean "trials"?',
    "data.read.seperator=x": "data.read.seperator: There is no such key.",
    "data.target=z": 'data.target: The table has no column "z".',
    "data.path=tabel.csv": 'Did you mean "table.csv"?',
    "data.features=[a, y]": "is the target",
    "protocol.folds=3": 'protocol.folds: The kind "nested" has no such key.',
    "protocol.outer=1": "protocol.outer: 1 cannot be used.",
    "candidates.ridge.space={alpa: [1]}": 'candidates.ridge.space: Ridge has no parameter "alpa". Did',
    "candidates.ridge.params={alpa: 1}": 'candidates.ridge.params: Ridge has no parameter "alpa".',
    "candidates.ridge.spaec={}": 'candidates.ridge.spaec: There is no such key. Did you mean "space"?',
    "candidates.ridge.space.alpha={low: 0, high: 1, log: true}": "This is no range",
    "candidates.ridge.space.alpha={low: 0}": 'The key "high" is missing',
    "candidates.ridge.model=sklearn.linear_model.Rigde": 'Did you mean "Ridge"?',
    "candidates.ridge.model=nowhere.Model": "install its package",
    "candidates.ridge={model: xgboost.XGBRegressor, params: {max_dept: 1}}": 'Did you mean "max_depth"?',
    "trials=true": "not true or false",
    "trials": "key=value",
}


@pytest.mark.parametrize("override", MISTAKES)
def test_a_mistake_is_named_with_its_place(override):
    with pytest.raises(MlselError) as refusal:
        load(SMALL, override)
    assert MISTAKES[override] in str(refusal.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{k}: &a{k} [{', '.join([f'*a{k - 1}'] * 9)}]\n" for k in range(1, 20))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "MLSEL_MAX_STUDY_VALUES"),
        ("a: " + "[" * 5000, "MLSEL_MAX_STUDY_DEPTH"),
        ("#" * 600_000, "MLSEL_MAX_STUDY_BYTES"),
        ("a: &a [*a]", "inside itself"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("data:\n\tpath: x", "line 2"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("name: Köln".encode("cp1252"), "UTF-8"),
        ("", "holds no keys"),
    ],
    ids=range(9),
)
def test_limits_and_broken_yaml_are_refused(text, message):
    with pytest.raises(MlselError, match=message):
        load(text)


def test_a_limit_can_be_lifted(monkeypatch):
    monkeypatch.setenv("MLSEL_MAX_STUDY_BYTES", "700000")
    assert list(load(SMALL + "#" * 600_000).plan.recipes) == ["ridge"]


def places(node, path=()):
    yield path
    for key, child in (
        node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        yield from places(child, (*path, key))


DOCUMENT = json.loads(json.dumps(YAML(typ="safe", pure=True).load(FULL), default=str))
KEYS = sorted(
    {
        key
        for part in (json.loads(schema()), *json.loads(schema())["$defs"].values())
        for key in part["properties"]
    }
)
WORDS = [
    "a",
    "y",
    "loo",
    "rbf",
    "rbf_free",
    "holdout",
    "kfold",
    "one_se",
    "sklearn.svm.SVC",
    "math.pi",
    "math.sqrt",
    "",
    "\0",
    ".",
]
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 3, 10**30, 0.5, float("nan"), float("inf"), *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*KEYS, "low", "high", "class"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(list(places(DOCUMENT))[1:]), st.none() | st.sampled_from(KEYS), VALUES)
def test_any_study_file_gives_a_plan_or_a_refusal(path, new_key, value):
    document = node = json.loads(json.dumps(DOCUMENT))
    for step in path[:-1]:
        node = node[step]
    node[new_key if new_key and isinstance(node, dict) else path[-1]] = value
    try:
        assert load(json.dumps(document).replace("NaN", ".nan").replace("Infinity", ".inf")).plan.n_fits > 0
    except MlselError as refusal:
        assert str(refusal).startswith("study.yaml: ")


def test_the_schema_takes_every_project():
    for document in [DOCUMENT, *map(YAML(typ="safe", pure=True).load, ROOT.glob("projects/*/study.yaml"))]:
        jsonschema.validate(document, json.loads(schema()))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(DOCUMENT | {"trails": 3}, json.loads(schema()))


@pytest.mark.parametrize(
    ("model", "name", "ends", "is_whole"),
    [
        ("svm.SVR", "gamma", (1, 3), False),
        ("svm.SVR", "degree", (1, 3), True),
        ("ensemble.RandomForestRegressor", "max_features", (1, 3), True),
        ("ensemble.RandomForestRegressor", "max_features", (0, 1), False),
    ],
)
def test_whole_ends_give_whole_numbers_only_for_a_count(model, name, ends, is_whole):
    section = CandidateSection(model=f"sklearn.{model}", space={name: {"low": ends[0], "high": ends[1]}})
    (space,) = Builder(Path()).candidate(section).space
    assert isinstance(space[name], IntDistribution) == is_whole
