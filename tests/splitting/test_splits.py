import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mlsel_plugin import Holdout, KFoldCV, MlselError, NestedCV
from mlsel_plugin.data.dataset import Inputs, make_dataset
from mlsel_plugin.splitting.protocols import draw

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
