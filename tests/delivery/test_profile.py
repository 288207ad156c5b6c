"""The summary of a model's training rows."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from mlsel_plugin.models.inputs import InputDescription
from tests.delivery.frames import save
from tests.support import messy_table

pytestmark = pytest.mark.usefixtures("uri")

TABLE, Y = messy_table()
ROOMS_ALONE = make_pipeline(ColumnTransformer([("n", "passthrough", ["rooms"])]), Ridge())


def test_it_knows_its_rows_and_the_columns_that_moved():
    _, model = save(TABLE[:100], Y[:100], ROOMS_ALONE)
    profile, inputs = model.loaded.profile, model.inputs
    assert list(profile.was_in_training(inputs, TABLE, Y)) == [True] * 100 + [False] * 20
    assert profile.coarse.has(inputs, TABLE, np.round(Y, 4))[:100].mean() > 0.9
    assert (profile.rows, profile.repeated) == (100, 0)
    assert max(profile.distances(inputs, TABLE[:100]).values()) == 0
    moved = profile.distances(inputs, TABLE[:100].assign(town="Lima", rooms=9))
    assert dict(list(moved.items())[:2]) == pytest.approx({"town": 1, "rooms": 1})


def test_without_log_rows_no_value_of_a_row_is_saved():
    table = TABLE.assign(name=[f"secret{k}" for k in range(120)], pay=np.resize([31337.25, 50.5], 120))
    _, model = save(table, Y, ROOMS_ALONE, log_rows=False)
    saved = b"".join(file.read_bytes() for file in Path("model").rglob("*") if file.is_file())
    assert b"secret" not in saved and b"31337.25" not in saved
    assert model.loaded.profile.was_in_training(model.inputs, table, Y) is None
    assert next(iter(model.loaded.profile.distances(model.inputs, table.assign(pay=np.nan)))) == "pay"


def test_short_documents_are_no_categories():
    inputs = InputDescription.learn(["good film", "bad film"] * 20)
    assert not inputs.unseen(inputs.typed_frame(["good book"]))
