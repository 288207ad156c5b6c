"""Names in a study file keep their spelling, and an invisible character is named."""

import pytest

from mlsel_plugin import MlselError
from mlsel_plugin.config.files.document import override, parse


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
