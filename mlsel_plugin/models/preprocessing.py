"""`preprocess: auto`: raw rows in, numbers out, with everything learned from the training rows."""

import re
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

MOST_CATEGORIES = 100
MOST_CATEGORIES_FOR_TREES = 16
MOST_WORDS = 300
DATE_PARTS = 4


def as_frame(X: Any) -> Any:
    if isinstance(X, pd.DataFrame):
        return X
    return X.to_pandas() if hasattr(X, "to_pandas") and hasattr(X, "columns") else pd.DataFrame(X)


def kind_of(column: Any) -> str:
    """One of "number", "date", "text" and "category"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if pd.api.types.is_numeric_dtype(column):
        return "number"
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "timedelta64"):
        return "number"
    if held in ("datetime64", "datetime", "date"):
        return "date"
    sample = column.dropna().head(1000)
    varied = held == "string" and sample.nunique() > len(sample) / 2
    return "text" if varied and sample.str.count(r"\w\w+").mean() >= 3 else "category"


def encoded_width(frame: Any) -> int:
    """An upper bound on the columns that `Preprocessor` makes."""
    width = 0
    for _, column in frame.items():
        kind = kind_of(column)
        if kind == "category":
            width += min(_labels(column).nunique(), MOST_CATEGORIES)
        elif kind == "text":
            width += MOST_WORDS
        else:
            width += (DATE_PARTS if kind == "date" else 1) * (1 + bool(column.hasnans))
    return width


def _label(value: Any) -> str:
    # A code is the same category whether it arrives as 7, 7.0 or "7".
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _bare(label: str) -> str:
    """A code as it is once a spreadsheet or pandas has taken it for a number: "01234" and "1234.0" alike."""
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)(?:\.0*)?", label)) else label


def _labels(column: Any, spellings: dict[str, str] | None = None) -> Any:
    codes, values = pd.factorize(column)
    labels = list(map(_label, values))
    if spellings:
        if labels and not any(label in spellings or _bare(label) in spellings for label in labels):
            warnings.warn(
                f'No value of "{column.name}", such as "{labels[0]}", was seen in training.', stacklevel=2
            )
        labels = [spellings.get(label, spellings.get(_bare(label), label)) for label in labels]
    return pd.Series(np.array([*labels, ""], dtype=object)[codes], dtype=object)


def _spellings(column: Any) -> dict[str, str]:
    seen = _labels(column).unique()
    return {_bare(label): label for label in seen} | {label: label for label in seen}


def _numbers(column: Any, kind: str) -> list[Any]:
    try:
        return _parts(column, kind)
    except (ValueError, TypeError):
        form = "dates, or text as 2024-01-31" if kind == "date" else "numbers"
        raise ValueError(f'The column "{column.name}" must hold {form}, as it did in training.') from None


def _parts(column: Any, kind: str) -> list[Any]:
    if kind == "date":
        moments = pd.to_datetime(column, utc=True, format="ISO8601")
        days = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds() / 86400
        parts = [days, moments.dt.month, moments.dt.day_of_week, moments.dt.hour]
    else:
        parts = [column.dt.total_seconds() if column.dtype.kind == "m" else column]
    return [part.to_numpy(dtype=float, na_value=np.nan) for part in parts]


class Preprocessor(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Impute, scale and encode.

    `style` suits the model: "standard" scales to mean 0 and variance 1, "positive" to the range 0 to 1,
    "unscaled" not at all, and "trees" also numbers the categories of a column that has many.
    """

    def __init__(self, style: str = "standard") -> None:
        self.style = style

    def fit(self, X: Any, y: Any = None) -> Self:
        if sparse.issparse(X):
            self.sparse_scaler_ = MaxAbsScaler().fit(X)
            return self
        frame = as_frame(X)
        self.kinds_ = {name: kind_of(column) for name, column in frame.items()}
        self.encoders_ = {
            name: self._encoder(_labels(frame[name]), kind)
            for name, kind in self.kinds_.items()
            if kind in ("category", "text")
        }
        self.spellings_ = {
            name: _spellings(frame[name]) for name, kind in self.kinds_.items() if kind == "category"
        }
        self.number_steps_ = None
        if len(self.encoders_) < len(self.kinds_):
            scalers = {"standard": [StandardScaler()], "positive": [MinMaxScaler(clip=True)]}
            imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
            steps = make_pipeline(imputer, *scalers.get(self.style, [])).set_output(transform="default")
            self.number_steps_ = steps.fit(self._number_block(frame))
        return self

    def transform(self, X: Any) -> Any:
        if hasattr(self, "sparse_scaler_"):
            return self.sparse_scaler_.transform(X)
        frame = as_frame(X)
        if not hasattr(X, "columns") and frame.shape[1] == len(self.kinds_):
            frame = frame.set_axis(list(self.kinds_), axis=1)
        if missing := [name for name in self.kinds_ if name not in frame.columns]:
            raise ValueError(f"The rows lack these columns, which the model needs: {missing}.")
        blocks = [self.number_steps_.transform(self._number_block(frame))] if self.number_steps_ else []
        for name, encoder in self.encoders_.items():
            labels = _labels(frame[name], self.spellings_.get(name)).to_numpy()
            is_text = self.kinds_[name] == "text"
            blocks.append(
                encoder.transform(labels).toarray() if is_text else encoder.transform(labels[:, None])
            )
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _number_block(self, frame: Any) -> Any:
        columns = [(name, kind) for name, kind in self.kinds_.items() if name not in self.encoders_]
        return np.array([part for name, kind in columns for part in _numbers(frame[name], kind)]).T

    def _encoder(self, labels: Any, kind: str) -> Any:
        if kind == "text":
            return TfidfVectorizer(max_features=MOST_WORDS).fit(labels)
        # Categories seen once share one code, so that an id cannot be learned by heart.
        if self.style == "trees" and labels.nunique() > MOST_CATEGORIES_FOR_TREES:
            encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, min_frequency=2)
        else:
            encoder = OneHotEncoder(
                handle_unknown="infrequent_if_exist",
                min_frequency=2,
                max_categories=MOST_CATEGORIES,
                sparse_output=False,
            )
        return encoder.set_output(transform="default").fit(labels.to_numpy()[:, None])
