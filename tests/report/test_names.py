from hypothesis import given
from hypothesis import strategies as st

from mlsel_plugin.report.names import LONGEST_NAME, Names

PIECES = st.sampled_from(["a", "b", " ", "\n", "␣", "…", " (2)", "x" * 70, "語" * 70, "ש", "<"])


@given(st.sets(st.lists(PIECES, max_size=8).map("".join), min_size=2, max_size=12))
def test_different_names_look_different(texts):
    labels = [Names(texts).label(text) for text in texts]
    assert len({" ".join(label.split()) for label in labels}) == len(texts)  # a browser joins spaces
    assert max(map(len, labels)) < 2 * LONGEST_NAME


def test_a_long_name_keeps_the_part_that_sets_it_apart():
    age, sex = (f"{'start_' * 30}{word}{'_end' * 30}" for word in ("age", "sex"))
    names = Names([age, sex])
    assert "start_age_end" in names.label(age)
    assert names.sentence(f"{age} beats {sex}.") == f"{names.label(age)} beats {names.label(sex)}."


def test_right_to_left_text_is_isolated_wherever_it_stands():
    names = Names(["2 نموذج (ب)", "כן"])
    assert names.sentence("2 نموذج (ب), כן: 3 <") == "<bdi>2 نموذج (ب)</bdi>, <bdi>כן</bdi>: 3 &lt;"
    assert names.sentence('column "7 כן לא" has') == "column &#34;<bdi>7 כן לא</bdi>&#34; has"
    assert names.sentence("unknown שם אחר, 5") == "unknown <bdi>שם אחר</bdi>, 5"
