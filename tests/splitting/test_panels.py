"""With both groups and time, every split tests later rows of groups that it never saw."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

from mlsel_plugin import Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.api.verify.choices import check_splits
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.data.splitting.divider import Divider
from mlsel_plugin.data.splitting.protocols import count_inner_splits, draw
from tests.support import linear_data, record_of

X, Y = linear_data(1200)
SHOP, DAY = np.divmod(np.random.default_rng(0).permutation(1200), 60)
LAYOUTS = {"balanced": DAY, "staggered": 3 * SHOP + DAY // 4}


def panel(groups=SHOP, time=DAY):
    return make_dataset(Inputs(X, Y, groups, time), None, None, False)


def rows_of(folding):
    return [(split.train.tolist(), split.held.tolist()) for _, _, split in folding]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "protocol",
    [
        NestedCV(3, 2, gap=1),
        NestedCV(inner="shared"),
        NestedCV(3, "shared", window=8, horizon=5, gap=2),
        KFoldCV(4, test=0.2),
        Holdout(window=10),
    ],
    ids=str,
)
def test_every_split_holds_out_later_rows_of_other_groups(protocol, layout):
    data = panel(time=LAYOUTS[layout])
    folding = draw(protocol, data, 0)
    for fold, _, split in folding:
        assert len(split.train) and len(split.held)
        assert not set(SHOP[split.train]) & set(SHOP[split.held])
        assert data.time[split.train].max() + protocol.gap < data.time[split.held].min()
        assert len(set(data.time[split.train])) <= (protocol.window or np.inf)
        if split.parent is not None:
            tested = set(SHOP[folding.outer[fold].held])
            assert not tested & {*SHOP[split.train], *SHOP[split.held]}
    if not protocol.shares_folds:
        assert count_inner_splits(protocol, data, 0, 1000) == sum(map(len, folding.inner.values()))


def test_the_groups_take_turns_and_no_other_row_is_lost():
    outer = draw(NestedCV(5, 2), panel(), 0).outer
    assert sorted(shop for split in outer for shop in set(SHOP[split.held])) == list(range(20))
    assert [(split.n_train, len(split.held)) for split in outer] == [(160 * k, 40) for k in range(1, 6)]


def test_groups_that_last_one_time_give_the_splits_of_time_alone():
    assert rows_of(draw(NestedCV(), panel(groups=DAY), 0)) == rows_of(draw(NestedCV(), panel(groups=None), 0))


def test_early_stopping_watches_later_rows_of_other_groups():
    fit, stop = Divider(panel(), 0).cut(np.arange(1200), 0.1)
    assert (len(set(SHOP[fit])), len(set(SHOP[stop])), DAY[fit].max(), DAY[stop].min()) == (18, 2, 53, 54)


def test_one_group_is_refused():
    with pytest.raises(MlselError, match="only one group"):
        draw(NestedCV(), panel(groups=np.zeros(1200)), 0)


def test_a_study_scores_as_scikit_learn_does_on_those_splits():
    settings = {"candidates": {"r": Ridge()}, "protocol": NestedCV(3, 2), "metric": "mse"}
    record = record_of(X, Y, groups=SHOP, time=DAY, **settings)
    splits = [(split.train, split.held) for split in record.folding.outer]
    due = -cross_val_score(Ridge(), X, Y, cv=splits, scoring="neg_mean_squared_error").mean()
    assert record.conclusions.estimate.value == pytest.approx(due)
    assert not list(check_splits(record))
