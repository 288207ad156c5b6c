import csv
import io
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Candidate, KFoldCV, MlselError, NestedCV
from mlsel_plugin.data.text import number
from mlsel_plugin.report.markup import TextTable
from mlsel_plugin.report.paper import table
from tests.support import linear_data, record_of

X, Y = linear_data()
ODD = ["=SUM(A1)", "a|b `c` <i>d</i> *e* [f](g) &amp; \\", r"[50%] & $x_1^2$ \input{a} #~--", "שלום 日本"]


@pytest.fixture(scope="module")
def summary():
    candidates = {name: Ridge(30.0 * k) for k, name in enumerate(ODD)} | {"broken": KNeighborsRegressor(99)}
    return record_of(X, Y, candidates=candidates, protocol=NestedCV(3, 2), metrics=["mae"]).summary


def markdown_cells(text):
    """The text of each cell and of the caption, by a real parser. Any markup in one fails the test."""
    inline = [
        token for token in MarkdownIt().enable(["table", "strikethrough"]).parse(text) if token.children
    ]
    assert {child.type for token in inline for child in token.children} == {"text"}
    return ["".join(child.content for child in token.children) for token in inline]


def test_the_frame_holds_the_exact_estimates(summary):
    found, frame = summary.conclusions, table(summary).set_index("candidate")
    assert list(frame.index) == [*ODD, "broken", "Whole procedure", "Baseline"]
    assert list(frame["status"].iloc[[0, 3, 4, 5]]) == ["selected", "ruled out", "failed", "procedure"]
    expected = {name: found.candidates[name].estimates for name in ODD} | {"Whole procedure": found.estimates}
    for name, estimates in expected.items():
        for metric, each in estimates.items():
            row = frame.loc[name, [f"test_{metric}", f"test_{metric}_low", f"test_{metric}_high"]]
            assert list(row) == [each.value, each.low, each.high]
    assert frame.loc["Baseline", "test_rmse"] == found.baseline.estimate.value
    assert np.isnan(frame.loc["broken", "test_rmse"])


def test_every_pair_has_its_difference(summary):
    scores, pairs = table(summary).set_index("candidate")["test_rmse"], table(summary, of="differences")
    assert len(pairs) == 6
    np.testing.assert_allclose(pairs["difference"], scores[pairs["a"]].to_numpy() - scores[pairs["b"]])


def test_csv_keeps_every_digit_and_runs_no_formula(summary):
    rows = list(csv.DictReader(io.StringIO(table(summary, "csv"))))
    assert [row["candidate"] for row in rows[:4]] == ["'=SUM(A1)", *ODD[1:]]
    assert float(rows[5]["test_rmse"]) == summary.conclusions.estimate.value


def test_markdown_shows_names_as_they_are(summary):
    cells, best = markdown_cells(table(summary, "markdown")), summary.conclusions.estimate
    assert cells[:15:3] == ["Model", "=SUM(A1) (selected)", *ODD[1:]]
    assert cells[19] == f"{number(best.value)} ({number(best.low)} to {number(best.high)})"
    assert "60 rows; nested CV, 3 x 2 folds" in cells[-1]


def test_latex_escapes_names(summary):
    text = table(summary, "latex")
    assert (
        r"{[}50\%{]} \& \$x\_1\textasciicircum{}2\$ \textbackslash{}input\{a\} \#\textasciitilde{}-{}- & "
    ) in text
    assert {len(re.findall(r"(?<!\\)&", line)) for line in text.splitlines() if line.endswith(r"\\")} == {2}
    assert not re.search(r"(?<!\\)%", text)
    assert "& $-$" in table(summary, "latex", "differences")


def test_no_character_breaks_out_of_a_cell():
    signs = "".join(map(chr, range(33, 127)))
    text = TextTable([["name"], [signs], [signs[::-1]], ["two\n\nlines\x1b"]], "l", "Caption.")
    assert markdown_cells(text.markdown())[1:4] == [signs, signs[::-1], r"two lines\x1b"]
    assert r"two lines\textbackslash{}x1b \\" in text.latex()


def test_a_validation_score_is_marked():
    ridge = Candidate(Ridge(), {"alpha": [0.1, 10]})
    summary = record_of(X, Y, candidates={"ridge": ridge}, protocol=KFoldCV(3)).summary
    assert list(table(summary)["optimistic"]) == [True, False]
    _, header, _, score, *_, caption = markdown_cells(table(summary, "markdown"))
    assert (header, score[-1]) == ("Validation RMSE", "*")
    assert "* is optimistic" in caption
    with pytest.raises(MlselError, match="two candidates"):
        table(summary, of="differences")


def test_unknown_names_are_refused(summary):
    with pytest.raises(MlselError, match='Did you mean "latex"'):
        table(summary, "latx")
    with pytest.raises(MlselError, match='Did you mean "differences"'):
        table(summary, of="difference")
