"""When a challenger may take an alias."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin.api.evaluation.core import decide
from tests.evaluation.models import AB, NEW, OLD, decision, judged, table, trained, warnings_of


@pytest.fixture(scope="module")
def models():
    return [trained("".join(c), Ridge(), OLD[c], OLD["y"]) for c in (["a"], ["b"], AB)]


def test_the_best_of_those_that_beat_the_holder_wins(models):
    weak, middling, good = models
    assert decision(weak, [middling, good], NEW).winner == good.name
    assert decision(good, [weak, middling], NEW).winner is None
    assert decision(good, [replace(good, name="twin")], NEW).winner is None
    assert decision(None, models, NEW).winner == good.name


def test_a_lead_that_may_be_chance_is_not_enough(models):
    _, middling, good = models
    found = judged([middling, good], NEW[:12])
    assert found.answer.estimates[1].value < found.answer.estimates[0].value
    assert "cannot tell" in decide(found, middling.name, [good.name]).reason


def test_one_training_row_stops_a_challenger_but_does_not_save_a_holder(models):
    weak, _, good = models
    other = table(2)
    challenger = trained("other", Ridge(), other[AB], other["y"])
    found = decision(weak, [challenger], pd.concat([NEW, other[7:8]], ignore_index=True), assume_new=True)
    assert found.winner is None and "first data row 201" in found.reason
    assert decision(weak, [challenger], OLD).winner == "other"
    assert decision(weak, [challenger, good], pd.concat([NEW, other[:1]])).winner == good.name


def test_private_rows_need_the_users_word_only_for_a_challenger(models):
    weak, good = (trained(f"private{len(c)}", Ridge(), OLD[c], OLD["y"], log_rows=False) for c in (["a"], AB))
    assert "log_rows: false" in decision(models[0], [good], NEW).reason
    assert decision(models[0], [good], NEW, assume_new=True).winner == good.name
    assert decision(weak, [models[2]], NEW).winner == models[2].name
    (sentence,) = judged([good], NEW, require={}).answer.unmet
    assert "--assume-new" in sentence and judged([good], NEW, require={}, assume_new=True).answer.passed


def test_a_missing_group_or_weight_column_stops_it(models):
    for role in ("groups", "sample_weight"):
        own = trained("own", Ridge(), OLD[AB], OLD["y"], **{role: OLD["site"]})
        found = decision(models[0], [own], NEW.drop(columns="site"))
        assert found.winner is None and '"site"' in found.reason
        assert decision(models[0], [own], NEW).winner == own.name
        assert decision(models[0], [own], NEW.drop(columns="site"), **{role: False}).winner == own.name


def test_rows_with_few_values_match_by_chance():
    old, new = (np.sign(each[AB]).assign(label=each["label"]) for each in (OLD, NEW))
    weak, good = (trained(str(c), LogisticRegression(), old[c], old["label"]) for c in (["a"], AB))
    assert "chance_matches" in warnings_of(judged([weak, good], new))
    assert decision(weak, [good], new).winner == good.name
    assert "were also in the study" in decision(weak, [good], old.sample(frac=1, random_state=0)).reason
    assert "one class" in decision(weak, [good], new[new["label"] == 1]).reason


def test_a_win_cannot_rest_on_matches_that_are_put_down_to_chance():
    old = pd.concat([OLD, OLD[:100]])
    weak, good = (trained(str(c), Ridge(), old[c], old["y"], metric="mae") for c in (["a"], AB))
    # On the truly new rows, the target lies halfway between the two predictions.
    halfway = sum(model.estimator.predict(NEW) for model in (weak, good)) / 2
    found = judged([weak, good], pd.concat([NEW.assign(y=halfway + 1e-3 * NEW["y"].values[::-1]), OLD[:80]]))
    assert found.answer.comparisons[0].winner == good.name and "training_rows" not in warnings_of(found)
    assert "without the rows" in decide(found, weak.name, [good.name]).reason


def test_rounded_training_rows_stop_it(models):
    weak, _, good = models
    for rows in (OLD.round(2), OLD.round(4), pd.concat([NEW, OLD[:40].round(3)])):
        found = decision(weak, [good], rows)
        assert found.winner is None and "but for the last digits" in found.reason
    for rows in (NEW.round(2), NEW / 5, table(3, 3000)):
        found = judged(models, rows)
        assert "training_rows" not in warnings_of(found) and not found.answer.copies


def test_a_win_cannot_rest_on_rows_that_repeat(models):
    weak, _, good = models
    private = trained("private", Ridge(), OLD[AB], OLD["y"], log_rows=False)
    for size, times in ((3, 60), (12, 30)):
        once, often = (
            judged([private], pd.concat([NEW[:size]] * n), assume_new=True, require={"rmse": 1.3}).answer
            for n in (1, times)
        )
        assert (often.copies, often.groups, often.passed) == (size * (times - 1), None, False)
        assert often.estimates[0].high == pytest.approx(once.estimates[0].high, rel=0.02)
        assert "few_rows" in [warning.code for warning in often.warnings]
        assert often.estimates[0].beats_baseline == once.estimates[0].beats_baseline
    assert decision(weak, [good], pd.concat([NEW[:3]] * 60)).winner is None
    whole = (NEW[:40] * 50).round()
    assert judged([private], pd.concat([whole] * 5)).answer.copies == 160
    assert decision(weak, [good], pd.concat([NEW[:1]] * 30)).winner is None
    assert decision(weak, [good], pd.concat([NEW, NEW])).winner == good.name


def test_nothing_is_promoted_that_does_not_beat_the_best_constant(models):
    shuffled = trained("shuffled", Ridge(), OLD[AB], OLD["y"].sample(frac=1, random_state=0).to_numpy())
    assert decision(None, [shuffled], NEW, y="y").winner is None
    (own,) = judged([shuffled], NEW, "y").answer.estimates
    assert own.agrees and "than a constant" in own.verdict and not own.beats_baseline

    moved = NEW.assign(y=NEW["y"] + 3)
    found = judged([models[0], models[2]], moved)
    assert found.answer.comparisons[0].winner == models[2].name
    assert [own.standing for own in found.answer.estimates] == ["worse than a constant"] * 2
    assert "does not beat the best constant" in decision(models[0], [models[2]], moved).reason


def test_training_rows_with_another_target_stop_it(models):
    memory = trained("memory", KNeighborsRegressor(1), OLD[AB], OLD["y"])
    found = decision(models[2], [memory], OLD.assign(y=OLD["y"] + 0.3))
    assert found.winner is None and "but for their target" in found.reason


def test_a_score_far_better_than_the_studys_stops_it(models):
    for log_rows, rows in ((True, OLD + 0.02), (False, OLD)):
        memory = trained("memory", KNeighborsRegressor(1), OLD[AB], OLD["y"], log_rows=log_rows)
        found = decision(models[2], [memory], rows, assume_new=True)
        assert found.winner is None and "far better than its study" in found.reason


def test_new_rows_of_training_groups_stop_it(models):
    grouped = trained("grouped", Ridge(), OLD[AB], OLD["y"], groups=OLD["site"])
    for sites in (OLD["site"], OLD["site"].astype(float), OLD["site"].map("{:03}".format)):
        found = decision(models[0], [grouped], NEW.assign(site=sites))
        assert found.winner is None and "200 of the 200 rows belong to groups" in found.reason
    assert decision(models[0], [grouped], NEW.assign(site=OLD["site"]), groups=False).winner == "grouped"


def test_no_model_that_fails_a_requirement_is_promoted(models):
    weak, middling, good = models
    assert decision(weak, [middling], NEW, require={"rmse": 2}).winner == middling.name
    assert "at most 1.3" in decision(weak, [middling], NEW, require={"rmse": 1.3}).reason
    found = judged([middling, good, weak], NEW, holder=weak, require={"rmse": 1.3})
    assert found.answer.passed is False and decide(found, "a", ["b", "ab"]).winner == "ab"
