"""A range around each prediction, which is wider where the model errs more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.tree import ExtraTreeRegressor

from mlsel_plugin.models.preprocessing import EPOCH, Features, as_frame, as_label

LARGEST = 1e30  # trees take single precision, and nothing infinite


@dataclass(frozen=True, eq=False)
class Encoding:
    """Makes one number of each column that tells where a model errs. The prediction comes last."""

    kinds: Mapping[int, str]
    """By position, "number", "date" or "category"."""
    codes: Mapping[int, Mapping[str, float]]
    """The number of each common category. Any other counts as a gap."""

    def apply(self, X: Features, prediction: np.ndarray) -> np.ndarray:
        """Return the rows as the trees take them."""
        frame = as_frame(X) if self.kinds else pd.DataFrame()
        columns = [self._numbers(frame.iloc[:, position], position) for position in self.kinds]
        return np.column_stack([*columns, prediction]).clip(-LARGEST, LARGEST).astype(np.float32)

    def _numbers(self, column: pd.Series, position: int) -> np.ndarray:
        if self.kinds[position] == "category":
            column = labels_of(column).map(self.codes[position])
        elif self.kinds[position] == "date":
            column = pd.to_datetime(column, utc=True) - EPOCH
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        return np.asarray(column.to_numpy(dtype=float, na_value=np.nan))


def labels_of(column: pd.Series) -> pd.Series:
    """Return each category as text, and "" for a gap."""
    return column.astype(object).where(column.notna(), "").map(as_label)


@dataclass(frozen=True, eq=False)
class RangeRule:
    """The range runs from `below` to `above` times a row's scale, counted from its prediction.

    The scale is the size of error that the trees expect there, as a share of the `usual_error`.
    """

    level: float
    encoding: Encoding
    trees: Sequence[ExtraTreeRegressor]
    usual_error: float
    below: float
    above: float
    least: float
    """0 for a target that was never negative."""
    zero_up_to: float
    """Up to this prediction a target of 0 is common, as with counts, and so the range begins there."""

    def around(self, X: Features, prediction: np.ndarray) -> pd.DataFrame:
        """Return `low` and `high` for each row."""
        centre = np.ravel(prediction).astype(float)
        numbers = self.encoding.apply(X, centre)
        scale = self.usual_error * sum(tree.predict(numbers) for tree in self.trees) / len(self.trees)
        low = np.where(centre <= self.zero_up_to, 0, centre + self.below * scale)
        ends = {"low": low, "high": np.maximum(centre, self.least) + self.above * scale}
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame(ends, index).clip(lower=self.least)
