import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    LeavePOut,
    RepeatedKFold,
    ShuffleSplit,
)

from mlsel_plugin import Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.config import planning
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.data.splitting.protocols import count_inner_splits, draw
from mlsel_plugin.data.splitting.splits import Split
from tests.support import linear_data

FOLDS = st.integers(2, 5) | st.just("loo")
PROTOCOLS = (
    st.builds(NestedCV, FOLDS, st.integers(2, 3), st.sampled_from([1, 1, 2]))
    | st.builds(KFoldCV, FOLDS, st.just(1), st.sampled_from([0, 0.3]))
    | st.builds(Holdout, st.floats(0.05, 0.5), st.sampled_from([0, 0.1, 0.4]))
)


def test_splits_partition_the_rows_and_respect_groups_and_time():
    drawn = []

    @settings(max_examples=250)
    @given(
        st.integers(4, 70),
        st.integers(2, 40),
        st.integers(2, 4),
        st.sampled_from(["", "groups", "time"]),
        PROTOCOLS,
        st.integers(0, 99),
    )
    def check(rows, units, classes, role, protocol, seed):
        random = np.random.default_rng(seed)
        unit, gap = random.integers(units, size=rows), seed % 3 if role == "time" else 0
        protocol = type(protocol)(**vars(protocol) | {"gap": gap})
        y = random.integers(classes, size=rows) if seed % 2 else random.normal(size=rows)
        try:
            data = make_dataset(
                Inputs(np.zeros((rows, 1)), y, **({role: unit} if role else {})), None, None, False
            )
            folding = draw(protocol, data, seed)
        except MlselError:
            return
        drawn.append(role)
        for _, _, split in folding:
            train, held = split.train, split.held
            assert len(train) == split.n_train > 0 and len(held) and not set(train) & set(held)
            assert set(train) | set(held) <= set(split.pool)
            if role == "time":
                assert data.time[train].max() + gap < data.time[held].min()
            else:
                assert sorted([*train, *held]) == list(split.pool)
            assert role != "groups" or not set(unit[train]) & set(unit[held])
        if isinstance(protocol, NestedCV) and role != "time":
            tested = np.concatenate([split.held for split in folding.outer])
            assert list(np.bincount(tested)) == [protocol.repeats] * rows

    check()
    assert min(map(drawn.count, ("", "groups", "time"))) >= 15


def test_folds_are_stratified_also_with_groups():
    y, groups = np.arange(200) < 20, np.arange(200) // 2
    for roles in ({}, {"groups": groups}):
        data = make_dataset(Inputs(np.zeros((200, 1)), y, **roles), None, None, False)
        assert [y[split.held].sum() for split in draw(NestedCV(), data, 0).outer] == [4] * 5
        assert y[draw(Holdout(), data, 0).outer[0].held].sum() == 4


class Endless:
    """A splitter with no `get_n_splits`."""

    def split(self, X, y, groups):
        return itertools.repeat((np.arange(1, len(X)), [0]))


@pytest.mark.parametrize(
    "protocol",
    [
        NestedCV(LeavePOut(10)),
        NestedCV(ShuffleSplit(10**8), "loo"),
        NestedCV(5, LeavePOut(10)),
        NestedCV(ShuffleSplit(10**5), RepeatedKFold(n_repeats=10**3)),
        NestedCV(LeavePOut(3), LeavePOut(2)),
        KFoldCV(LeavePOut(10), test=0.2),
        KFoldCV(ShuffleSplit(10**8)),
        KFoldCV(Endless()),
    ],
)
def test_too_many_splits_are_refused_before_they_are_drawn(protocol, monkeypatch):
    monkeypatch.setattr(planning, "draw", None)
    with pytest.raises(MlselError, match="raise max_fits"):
        study_of(*linear_data(90), candidates={"r": Ridge()}, protocol=protocol)


def test_an_endless_generator_of_splits_is_refused():
    with pytest.raises(MlselError, match=r"protocol\.outer: The generator gives more than 100,000"):
        NestedCV(itertools.repeat(([0], [1])))


def data_with(groups):
    return make_dataset(Inputs(*linear_data(24), groups=groups), None, None, False)


GROUPS = np.random.default_rng(0).integers(7, size=24)


@pytest.mark.parametrize(
    ("protocol", "groups"),
    [
        (NestedCV(3, 4, repeats=2), None),
        (NestedCV(ShuffleSplit(3, train_size=5), "loo"), None),
        (NestedCV("loo", "loo"), GROUPS),
        (KFoldCV(LeavePOut(2), test=0.5), None),
        (Holdout(test=0), None),
    ],
)
def test_the_count_of_inner_splits_is_exact(protocol, groups):
    data = data_with(groups)
    drawn = sum(map(len, draw(protocol, data, 0).inner.values()))
    assert count_inner_splits(protocol, data, 0, limit=drawn) == drawn


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    ("splitter", "outer", "groups"),
    [(LeaveOneOut(), ShuffleSplit(2), None), (LeaveOneGroupOut(), GroupKFold(2), GROUPS)],
)
def test_leave_one_out_gives_the_splits_of_scikit_learn(splitter, outer, groups, by_name):
    folding = draw(NestedCV(outer, "loo" if by_name else splitter), data_with(groups), 0)
    for splits in folding.inner.values():
        pool = splits[0].pool
        due = splitter.split(pool) if groups is None else splitter.split(pool, groups=groups[pool])
        assert [(list(s.train), list(s.held)) for s in splits] == [
            (list(pool[a]), list(pool[b])) for a, b in due
        ]


@pytest.mark.parametrize("folds", ["loo", LeaveOneOut()])
def test_planning_leave_one_out_lists_the_training_rows_of_few_splits(folds, monkeypatch):
    listed, train = [], Split.train.fget
    monkeypatch.setattr(Split, "train", property(lambda split: listed.append(split) or train(split)))
    plan = study_of(*linear_data(1000), candidates={"r": Ridge()}, protocol=KFoldCV(folds)).plan
    assert plan.n_fits == 1001 and len(listed) <= 100
