"""Names in a study file keep their spelling, and an invisible character is named."""

from pathlib import Path

import pytest

from mlsel_plugin import MlselError
from mlsel_plugin.config.files.document import override, parse
from mlsel_plugin.config.files.studyfile import Origin, load_study


def test_names_that_look_like_numbers_stay_as_typed():
    text = """
name: 2024-13-01
margin: &same 1.10
tags: {<<: {build: 007}, version: *same, 2.50: 1e3, none: null}
data: {target: 1.10, drop: [01, 0x1]}
candidates: {1.10: {params: {alpha: 1.10, name: 2}}, 1.1: {}}
"""
    assert parse(text) == {
        "name": "2024-13-01",
        "margin": 1.1,
        "tags": {"build": "007", "version": "1.10", "2.50": "1e3", "none": None},
        "data": {"target": "1.10", "drop": ["01", "0x1"]},
        "candidates": {"1.10": {"params": {"alpha": 1.1, "name": 2}}, "1.1": {}},
    }
    assert override({}, ["tags.version=1.10", "data={id: 01}", "margin=1.10"]) == {
        "tags": {"version": "1.10"},
        "data": {"id": "01"},
        "margin": 1.1,
    }


@pytest.mark.parametrize(
    "key",
    [
        "data.features",
        "data.subgroups",
        "data.subgroups.0",
        "data.positive",
        "data.read.sheet",
        "candidates.m.features",
        "candidates.m.drop",
        "candidates.m.model.0.name",
        "baseline.column",
        "baseline.features",
        "baseline.model.0.name",
        "register",
    ],
)
def test_every_key_that_holds_names_keeps_their_spelling(key):
    assert parse("[1.10, 007, 1e3, 2024-1-5]", key) == ["1.10", "007", "1e3", "2024-1-5"]


def test_a_number_or_a_flag_stays_one_where_the_key_takes_it():
    text = """
register: true
data: {positive: 1, read: {sheet: 2}, features: [true]}
costs: {01: {1: 1.50}, 1: {01: 2}}
candidates: {m: {params: {class_weight: {0: 1, 1: 2.50}}, space: {alpha: [1.10]}, trials: 010}}
"""
    assert parse(text) == {
        "register": True,
        "data": {"positive": 1, "read": {"sheet": 2}, "features": ["true"]},
        "costs": {"01": {1: 1.5}, 1: {"01": 2}},
        "candidates": {
            "m": {"params": {"class_weight": {0: 1, 1: 2.5}}, "space": {"alpha": [1.1]}, "trials": 10}
        },
    }


def test_a_study_uses_the_columns_that_its_file_spells():
    rows = "".join(f"{k},{k * k},{k % 2},{k % 3},{k}\n" for k in range(30))
    Path("table.csv").write_text(f"1.1,1.10,007,7,y\n{rows}")
    Path("study.yaml").write_text(
        "data: {path: table.csv, target: y, subgroups: [007]}\n"
        "baseline: {column: 1.10}\n"
        "candidates: {m: {model: sklearn.linear_model.Ridge, features: [1.10]}}\n"
    )
    plan = load_study(Origin("study.yaml", ".")).plan
    assert [plan.data.feature_names[k] for k in plan.recipes["m"].features] == ["1.10"]
    assert plan.data.subgroups == ("007",)
    assert plan.baseline.column.name == "1.10"


@pytest.mark.parametrize(
    "line", ["trials~: 3", "trials:~3", "~~trials: 3", "metric: mae~", "data: {a: 1,~b: 2}", "tags: {a~: 1}"]
)
@pytest.mark.parametrize(
    ("character", "name"), [("\u00a0", "no-break space"), ("\u200b", "zero width space")]
)
def test_an_invisible_character_is_named_with_its_line(line, character, name):
    with pytest.raises(MlselError, match=f"line 2: .*{name}"):
        parse(f"seed: 1\n{line.replace('~', character)}\nbatch: 2\n".encode())


def test_a_no_break_space_may_stand_in_names_quotes_and_comments():
    text = 'name: a~b~\ndata: {read: {thousands: "~"}}  # note:~this\n'.replace("~", "\u00a0")
    assert parse(text) == {"name": "a\u00a0b\u00a0", "data": {"read": {"thousands": "\u00a0"}}}
