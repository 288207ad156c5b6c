"""When a challenger may take an alias."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from mlsel_plugin.api.evaluation.promotion import decide
from tests.evaluation.models import AB, NEW, OLD, judged, table, trained, warnings_of


@pytest.fixture(scope="module")
def models():
    return [trained("".join(c), Ridge(), OLD[c], OLD["y"]) for c in (["a"], ["b"], AB)]


def decision(holder, challengers, rows, **choices):
    return decide(judged([holder, *challengers], rows, **choices), holder, challengers)


def test_the_best_of_those_that_beat_the_holder_wins(models):
    weak, middling, good = models
    assert decision(weak, [middling, good], NEW).winner is good
    assert decision(good, [weak, middling], NEW).winner is None
    assert decision(good, [replace(good, name="twin")], NEW).winner is None
    assert decide(judged(models, NEW), None, models).winner is good


def test_a_lead_that_may_be_chance_is_not_enough(models):
    _, middling, good = models
    found = judged([middling, good], NEW[:12])
    assert found.answer.estimates[1].value < found.answer.estimates[0].value
    assert "cannot tell" in decide(found, middling, [good]).reason


def test_one_training_row_of_either_model_stops_it(models):
    weak, _, good = models
    other = table(2)
    challenger = trained("other", Ridge(), other[AB], other["y"])
    assert decision(weak, [challenger], NEW).winner is challenger
    for seen in (OLD, other):
        found = decision(weak, [challenger], pd.concat([NEW, seen[7:8]]))
        assert found.winner is None and "first data row 201" in found.reason
    assert decision(weak, [challenger, good], pd.concat([NEW, other[:1]])).winner is good


def test_unknown_training_rows_stop_it(models):
    private = trained("private", Ridge(), OLD[AB], OLD["y"], log_rows=False)
    for found in (decision(models[0], [private], NEW), decision(private, [models[0]], NEW)):
        assert found.winner is None and "log_rows: true" in found.reason


def test_a_missing_group_or_weight_column_stops_it(models):
    for role in ("groups", "sample_weight"):
        own = trained("own", Ridge(), OLD[AB], OLD["y"], **{role: OLD["site"]})
        found = decision(models[0], [own], NEW.drop(columns="site"))
        assert found.winner is None and '"site"' in found.reason
        assert decision(models[0], [own], NEW).winner is own
        assert decision(models[0], [own], NEW.drop(columns="site"), **{role: False}).winner is own


def test_rows_with_few_values_match_by_chance():
    old, new = (np.sign(each[AB]).assign(label=each["label"]) for each in (OLD, NEW))
    weak, good = (trained(str(c), LogisticRegression(), old[c], old["label"]) for c in (["a"], AB))
    assert "chance_matches" in warnings_of(judged([weak, good], new))
    assert decision(weak, [good], new).winner is good
    assert "were also in the study" in decision(weak, [good], old.sample(frac=1, random_state=0)).reason
    assert "one class" in decision(weak, [good], new[new["label"] == 1]).reason


def test_a_win_cannot_rest_on_matches_that_are_put_down_to_chance():
    old = pd.concat([OLD, OLD[:100]])
    weak, good = (trained(str(c), Ridge(), old[c], old["y"], metric="mae") for c in (["a"], AB))
    # On the truly new rows, the target lies halfway between the two predictions.
    halfway = sum(model.predictor.estimator.predict(NEW) for model in (weak, good)) / 2
    found = judged([weak, good], pd.concat([NEW.assign(y=halfway + 1e-3 * NEW["y"].values[::-1]), OLD[:80]]))
    assert found.answer.comparisons[0].winner == good.name and "training_rows" not in warnings_of(found)
    assert "without the rows" in decide(found, weak, [good]).reason


def test_rounded_training_rows_stop_it(models):
    weak, _, good = models
    for rows in (OLD.round(2), OLD.round(4), pd.concat([NEW, OLD[:40].round(3)])):
        found = decision(weak, [good], rows)
        assert found.winner is None and "but for the last digits" in found.reason
    for rows in (NEW.round(2), NEW / 5, table(3, 3000)):
        assert not {"training_rows", "repeated_rows"} & set(warnings_of(judged(models, rows)))


def test_a_win_cannot_rest_on_rows_that_repeat(models):
    weak, _, good = models
    found = judged([weak, good], pd.concat([NEW[:3]] * 60))
    assert found.answer.comparisons[0].winner == good.name
    assert "177 of the 180 rows" in warnings_of(found)["repeated_rows"]
    assert "counted once" in decide(found, weak, [good]).reason
    assert decision(weak, [good], pd.concat([NEW[:1]] * 30)).winner is None
    assert decision(weak, [good], pd.concat([NEW, NEW])).winner is good
