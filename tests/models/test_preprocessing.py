import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from mlsel_plugin.models.preprocessing import Preprocessor


@pytest.mark.parametrize("style", ["standard", "trees"])
@pytest.mark.parametrize(
    "counts", [[1], [1, 1, 1], [3, 2], [4, 1, 2, 1], [2] * 17, [2] * 99, [2] * 100, [1, 2, 3, 2] * 60]
)
def test_categories_are_encoded_as_by_scikit_learn(style, counts):
    labels = np.random.default_rng(0).permutation(np.repeat([f"c{k}" for k in range(len(counts))], counts))
    seen, new = (pd.DataFrame({"town": each}) for each in (labels, [*labels, "unseen", ""]))
    if style == "trees" and len(counts) > 16:
        due = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, min_frequency=2)
    else:
        due = OneHotEncoder(
            handle_unknown="infrequent_if_exist", min_frequency=2, max_categories=100, sparse_output=False
        )
    found = Preprocessor(style).fit(seen)
    assert np.array_equal(found.transform(new), due.fit(seen).transform(new))
    assert list(found.get_feature_names_out()) == list(due.get_feature_names_out())


def test_values_with_one_label_are_counted_together():
    found = Preprocessor().fit(pd.DataFrame({"code": [7, "7", None, "", "x"]}))
    assert list(found.get_feature_names_out()) == ["code_", "code_7", "code_infrequent_sklearn"]
