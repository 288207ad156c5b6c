"""`preprocess: auto`: turn raw rows into numbers, with everything learned from the training rows."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

MOST_CATEGORIES = 100
MOST_CATEGORIES_FOR_TREES = 16
MOST_WORDS = 300
DATE_PARTS = ("", "_month", "_weekday", "_hour")
EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")  # in nanoseconds, there is no room for the year 9999

Features: TypeAlias = Any  # a pandas, polars or Arrow table, an array, a sparse matrix or a list
Labels: TypeAlias = tuple[np.ndarray, np.ndarray]  # of a column's distinct values, and each row's place there


def as_frame(X: Features) -> pd.DataFrame:
    """Return dense features as a pandas DataFrame."""
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):
        return X.to_pandas()
    return pd.DataFrame(X)


def kind_of(column: pd.Series) -> str:
    """Return how a column is encoded: as "number", "date", "text" or "category"."""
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


def encoded_width(frame: pd.DataFrame) -> int:
    """Return an upper bound on the number of columns that `Preprocessor` makes."""
    width = 0
    for _, column in frame.items():
        kind = kind_of(column)
        if kind == "category":
            width += min(len(set(_labels(column)[0])), MOST_CATEGORIES)
        elif kind == "text":
            width += MOST_WORDS
        else:
            parts = len(DATE_PARTS) if kind == "date" else 1
            width += 2 * parts if column.hasnans else parts  # each part then gets a flag for its gaps
    return width


def as_label(value: Any) -> str:
    """Return a category as text. A code is the same category whether it arrives as 7, 7.0 or "7"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def bare_code(label: str) -> str:
    """Return a code as it is once it was taken for a number: "1234" for both "01234" and "1234.0"."""
    whole = re.fullmatch(r"0*(\d+)(?:\.0*)?", label)
    return whole[1] if whole else label


def _labels(column: pd.Series, spellings: dict[str, str] | None = None) -> Labels:
    """Return the label of each distinct value, which is "" for a gap, and each row's place among them."""
    places, values = pd.factorize(column)
    labels = list(map(as_label, values))
    if spellings:
        if labels and not any(label in spellings or bare_code(label) in spellings for label in labels):
            warnings.warn(
                f'No value of "{column.name}", such as "{labels[0]}", was seen in training.', stacklevel=2
            )
        labels = [spellings.get(label, spellings.get(bare_code(label), label)) for label in labels]
    if (places < 0).any():
        places = np.where(places < 0, len(labels), places)
        labels.append("")
    return np.array(labels, dtype=object), places


def _spellings(labels: np.ndarray) -> dict[str, str]:
    return {bare_code(label): label for label in labels} | {label: label for label in labels}


def _numbers(column: pd.Series, kind: str) -> list[np.ndarray]:
    try:
        return _parts(column, kind)
    except (ValueError, TypeError):
        form = "dates, or text as 2024-01-31" if kind == "date" else "numbers"
        raise ValueError(f'The column "{column.name}" must hold {form}, as it did in training.') from None


def _parts(column: pd.Series, kind: str) -> list[np.ndarray]:
    if kind == "date":
        moments = pd.to_datetime(column, utc=True, format="ISO8601")
        days = (moments - EPOCH).dt.total_seconds() / 86400
        parts = [days, moments.dt.month, moments.dt.day_of_week, moments.dt.hour]
    else:
        parts = [column.dt.total_seconds() if column.dtype.kind == "m" else column]
    return [part.to_numpy(dtype=float, na_value=np.nan) for part in parts]


class CategoryEncoder:
    """Encodes labels as scikit-learn's `OneHotEncoder` does, or with `as_number` as its `OrdinalEncoder`.

    Those check and sort every row in every call, which on a table of many categories takes longer than the
    fit of the model. Categories seen once share one code, so that an id cannot be learned by heart.
    """

    def __init__(self, counts: Counter[str], as_number: bool, most: int = MOST_CATEGORIES) -> None:
        common = sorted((count, label) for label, count in counts.items() if count > 1)
        if not as_number:
            common = common[1 - most :]
        kept = sorted(label for _, label in common)
        self.as_number = as_number
        self.codes = dict.fromkeys(counts, len(kept)) | {label: code for code, label in enumerate(kept)}
        has_rare = len(kept) < len(counts)
        self.columns = [*kept, "infrequent_sklearn"] if has_rare else kept
        self.unseen = len(kept) if has_rare and not as_number else -1

    def transform(self, labels: np.ndarray) -> np.ndarray:
        """Return the encoding of a column of labels."""
        codes = np.array([self.codes.get(label, self.unseen) for label in labels[:, 0]])[:, None]
        if self.as_number:
            return codes.astype(float)
        return np.asarray(codes == np.arange(len(self.columns)), dtype=float)

    def forget_rare(self) -> None:
        """Forget the labels that share a code. They then count as unseen."""
        own = set(self.columns)
        self.codes = {label: code for label, code in self.codes.items() if label in own}

    def get_feature_names_out(self, names: list[str]) -> list[str]:
        """Return the name of each column that `transform` makes."""
        return names if self.as_number else [f"{names[0]}_{label}" for label in self.columns]


class Preprocessor(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Impute, scale and encode.

    `style` suits the model: "standard" scales to mean 0 and variance 1, "positive" to the range 0 to 1,
    "unscaled" not at all, and "trees" also numbers the categories of a column that has many.

    With `as_table`, the result is a DataFrame, for a next step that picks columns by name. The columns of
    categories or text that are listed in `unencoded` keep their labels, for that step to encode.
    """

    most_categories = MOST_CATEGORIES  # that get a column each
    # For a model that was pickled before these attributes existed.
    as_table = False
    unencoded: tuple[Hashable, ...] = ()
    n_rows_: int | None = None

    def __init__(
        self, style: str = "standard", as_table: bool = False, unencoded: tuple[Hashable, ...] = ()
    ) -> None:
        self.style = style
        self.as_table = as_table
        self.unencoded = unencoded

    def fit(self, X: Features, y: np.ndarray | None = None) -> Self:
        if sparse.issparse(X):
            self.sparse_scaler_ = MaxAbsScaler().fit(X)
            return self
        frame = as_frame(X)
        self.n_rows_ = len(frame)
        self.kinds_ = {name: kind_of(column) for name, column in frame.items()}
        labelled = {
            name: _labels(frame[name]) for name, kind in self.kinds_.items() if kind in ("category", "text")
        }
        self.encoders_ = {
            name: None if name in self.unencoded else self._encoder(labels, places, self.kinds_[name])
            for name, (labels, places) in labelled.items()
        }
        self.spellings_ = {
            name: _spellings(labels) for name, (labels, _) in labelled.items() if self.kinds_[name] != "text"
        }
        self.number_steps_ = None
        if len(self.encoders_) < len(self.kinds_):
            scalers = {"standard": [StandardScaler()], "positive": [MinMaxScaler(clip=True)]}
            imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
            steps = make_pipeline(imputer, *scalers.get(self.style, [])).set_output(transform="default")
            self.number_steps_ = steps.fit(self._number_block(frame))
        return self

    def transform(self, X: Features) -> Features:
        if hasattr(self, "sparse_scaler_"):
            return self.sparse_scaler_.transform(X)
        blocks, _ = self._blocks(X)
        if self.as_table:
            table = pd.concat(map(pd.DataFrame, blocks), axis=1)
            return table.set_axis(self.get_feature_names_out(), axis=1)
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of each column that `transform` makes, such as "size" and "town_Oslo"."""
        if hasattr(self, "sparse_scaler_"):
            names: np.ndarray = self.sparse_scaler_.get_feature_names_out(input_features)
            return names
        return np.array(list(self.sources()), dtype=object)

    def sources(self) -> dict[str, Hashable]:
        """Return, for the name of each column that `transform` makes, the column that it is made from."""
        # A made name such as "day_month" gives way to a column that already has it.
        sources: dict[str, Hashable] = {}
        given = {str(name) for name in self.kinds_}
        for own, source in self._made():
            while own in sources or (own in given and own != str(source)):
                own += "_"
            sources[own] = source
        return sources

    def forget_rare(self) -> None:
        """Forget each category and word that only one training row had. They then count as unseen."""
        for name, encoder in getattr(self, "encoders_", {}).items():
            if isinstance(encoder, TfidfVectorizer):
                self._forget_rare_words(encoder)
            elif encoder is not None:
                encoder.forget_rare()
                spellings = self.spellings_[name].items()
                self.spellings_[name] = {own: label for own, label in spellings if label in encoder.codes}

    def _blocks(self, X: Features) -> tuple[list[np.ndarray], dict[Hashable, Labels]]:
        """Return the block of all numbers and one for each other column, and those columns' labels."""
        frame = as_frame(X)
        if not hasattr(X, "columns") and frame.shape[1] == len(self.kinds_):
            frame = frame.set_axis(list(self.kinds_), axis=1)
        missing = [name for name in self.kinds_ if name not in frame.columns]
        if missing:
            raise ValueError(f"The rows lack these columns, which the model needs: {missing}.")
        blocks = [self.number_steps_.transform(self._number_block(frame))] if self.number_steps_ else []
        labelled = {name: _labels(frame[name], self.spellings_.get(name)) for name in self.encoders_}
        for name, (labels, places) in labelled.items():
            encoder: Any = self.encoders_[name]
            if encoder is None:
                blocks.append(labels[places, None])
            elif self.kinds_[name] == "text":
                blocks.append(encoder.transform(labels)[places].toarray())
            else:
                blocks.append(encoder.transform(labels[:, None])[places])
        return blocks, labelled

    def _made(self) -> list[tuple[str, Hashable]]:
        """Return a name for each column of the result, with the column that it is made from."""
        made: list[tuple[str, Hashable]] = []
        for name, kind in self.kinds_.items():
            if kind == "date":
                made += [(f"{name}{part}", name) for part in DATE_PARTS]
            elif kind == "number":
                made.append((str(name), name))
        if self.number_steps_:
            with_gaps = [made[position] for position in self.number_steps_[0].indicator_.features_]
            made += [(f"{own}_missing", name) for own, name in with_gaps]
        for name, encoder in self.encoders_.items():
            if encoder is None:
                made.append((str(name), name))
            elif isinstance(encoder, TfidfVectorizer):
                made += [(f"{name}_{word}", name) for word in encoder.get_feature_names_out()]
            else:
                made += [(own, name) for own in encoder.get_feature_names_out([str(name)])]
        return made

    def _forget_rare_words(self, encoder: TfidfVectorizer) -> None:
        """Each such word keeps its column, under a name that no text can hold as one word."""
        if self.n_rows_ is None:
            return
        rows_with_word = (1 + self.n_rows_) / np.exp(encoder.idf_ - 1) - 1  # the inverse of the idf
        vocabulary = {}
        for word, position in encoder.vocabulary_.items():
            is_rare = rows_with_word[position] < 1.5
            vocabulary[f"rare word {position}" if is_rare else word] = position
        encoder.vocabulary_ = vocabulary

    def _number_block(self, frame: pd.DataFrame) -> np.ndarray:
        columns = [(name, kind) for name, kind in self.kinds_.items() if name not in self.encoders_]
        return np.array([part for name, kind in columns for part in _numbers(frame[name], kind)]).T

    def _encoder(
        self, labels: np.ndarray, places: np.ndarray, kind: str
    ) -> TfidfVectorizer | CategoryEncoder:
        if kind == "text":
            return TfidfVectorizer(max_features=MOST_WORDS).fit(labels[places])
        counts: Counter[str] = Counter()
        for label, count in zip(labels, np.bincount(places).tolist(), strict=True):
            counts[label] += count  # 7 and "7" are two values with one label
        as_number = self.style == "trees" and len(counts) > MOST_CATEGORIES_FOR_TREES
        return CategoryEncoder(counts, as_number, self.most_categories)
