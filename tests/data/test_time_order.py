"""The warning for a table in time order whose splits ignore that order."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold, TimeSeriesSplit

from mlsel_plugin import KFoldCV
from mlsel_plugin.config.planning import study_of
from tests.support import linear_data

X, Y = linear_data(60)
TABLE, DAYS = pd.DataFrame(X, columns=list("abc")), pd.date_range("2024-01-01", periods=60)
DATED = TABLE.assign(sold=DAYS)


def messages(table, **settings):
    study = study_of(table, Y, candidates={"m": DummyRegressor()}, **settings)
    return [each.message for each in study.findings if each.code == "undeclared_time"]


@pytest.mark.parametrize(
    ("table", "settings", "source"),
    [
        (DATED, {}, '"sold"'),
        (DATED, {"id": "sold"}, '"sold"'),
        (DATED, {"protocol": KFoldCV(KFold())}, '"sold"'),
        (DATED[::-1], {"protocol": KFoldCV(TimeSeriesSplit())}, '"sold"'),
        (TABLE.assign(sold=DAYS.strftime("%Y-%m-%d").where(np.arange(60) != 3)), {}, '"sold"'),
        (TABLE.assign(sold=DAYS.date), {}, '"sold"'),
        (TABLE.assign(Year=2000 + np.arange(60) // 6), {}, '"Year"'),
        (TABLE.set_axis(DAYS.tz_localize("UTC")), {}, "its index"),
        (TABLE.assign(sold=np.tile(DAYS[:10], 6)), {}, '"sold"'),
        (TABLE.set_axis(pd.MultiIndex.from_product([list("ab"), DAYS[:30]])), {}, "its index"),
        (TABLE.set_axis(DAYS.to_period("W")), {}, "its index"),
    ],
)
def test_it_names_the_times(table, settings, source):
    (message,) = messages(table, **settings)
    assert f"in time order by {source}" in message


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (DATED, {"time": "sold"}),
        (DATED, {"protocol": KFoldCV(TimeSeriesSplit())}),
        (DATED.sample(frac=1, random_state=0), {}),
        (TABLE.assign(years_employed=np.arange(60) // 6), {}),
        (TABLE.assign(year=2000 + np.arange(60) // 30), {}),
        (TABLE.set_axis(pd.MultiIndex.from_product([range(6), list("abcdefghij")])), {}),
    ],
)
def test_it_is_silent_if_the_order_is_kept_or_is_no_time(table, settings):
    assert not messages(table, **settings)
