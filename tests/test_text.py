"""Scores as they are printed."""

import pytest

from mlsel_plugin.data.text import number


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.5, "0.5000"), (-999_999_999, "-999,999,999"), (1e9, "1.000e+09"), (168_173_703_319, "1.682e+11")],
)
def test_a_score_is_short_enough_for_a_cell_on_a_phone(value, text):
    assert number(value) == text
