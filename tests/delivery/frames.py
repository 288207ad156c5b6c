"""Columns of every pandas and Arrow type, and every way from a saved model to a prediction."""

import io
import json
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.pyfunc import scoring_server
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import murmurhash3_32

from mlsel_plugin import Holdout
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.tracking.delivery import shipping
from mlsel_plugin.tracking.models import StoredModel
from mlsel_plugin.tracking.reading import Store

MOMENTS = [datetime(2024, 1, 31, 9, 30), datetime(2024, 7, 1), datetime(2023, 3, 4, 23, 59, 58)]
DAYS = [moment.date() for moment in MOMENTS]
SPANS = [timedelta(days=2, hours=3), timedelta(seconds=90), timedelta(hours=-5)]
PRICES = [Decimal("1.25"), Decimal("20.75"), Decimal("-0.01")]
WORDS = ["Köln", "a, b", 'say "x"']
TIMES = [time(9, 30), time(0, 0), time(23, 1, 2)]
arrow = pd.ArrowDtype

# Three values and a dtype. The first six cannot hold a gap.
TYPES = {
    "int8": ([1, -2, 100], "int8"),
    "int64": ([0, 7, 2**40], "int64"),
    "uint64": ([0, 7, 300], "uint64"),
    "bool": ([True, False, True], "bool"),
    "regions": (["EU", "NA", "AS"], "str"),
    "region codes": (["EU", "None", "AS"], "category"),
    "float32": ([0.1, 2.5, -3e-5], "float32"),
    "float64": ([0.1, 1e12, -3.0], "float64"),
    "Int32": ([1, 2, 3], "Int32"),
    "Float64": ([0.5, 2.0, 3.25], "Float64"),
    "boolean": ([True, False, False], "boolean"),
    "object flags": ([True, False, False], object),
    "object ints": ([1, 2, 30], object),
    "sparse": ([0.0, 1.5, 0.0], pd.SparseDtype(float, 0.0)),
    "decimal": (PRICES, object),
    "object text": (WORDS, object),
    "string": (WORDS, "string[python]"),
    "arrow string": (WORDS, "string[pyarrow]"),
    "zip codes": (["01234", "00007", "99501"], object),
    "flag words": (["TRUE", "FALSE", "TRUE"], object),
    "mixed": ([1, "two", 3], object),
    "int categories": ([30, 10, 20], pd.CategoricalDtype([30, 20, 10, 40], ordered=True)),
    "float categories": ([0.5, 1.0, 2.25], "category"),
    "flag categories": ([True, False, True], "category"),
    "code categories": (["007", "010", "5"], "category"),
    "date categories": (MOMENTS, "category"),
    "bins": (pd.cut([1, 5, 9], [0, 2.5, 6, 10]), None),
    "intervals": (pd.arrays.IntervalArray.from_breaks([0.0, 1, 2, 3]), None),
    "periods": (["2024-01", "2024-02", "2023-12"], "period[M]"),
    "seconds": (MOMENTS, "datetime64[s]"),
    "nanoseconds": (MOMENTS, "datetime64[ns]"),
    "zoned": (MOMENTS, "datetime64[us, Asia/Tokyo]"),
    "object dates": (DAYS, object),
    "object moments": (MOMENTS, object),
    "object times": (TIMES, object),
    "duration s": (SPANS, "timedelta64[s]"),
    "duration ns": (SPANS, "timedelta64[ns]"),
    "object durations": (SPANS, object),
    "arrow int": ([1, 2, 3], arrow(pa.int16())),
    "arrow float": ([0.1, 2.0, 3.5], arrow(pa.float32())),
    "arrow bool": ([True, False, True], arrow(pa.bool_())),
    "arrow text": (WORDS, arrow(pa.large_string())),
    "arrow dictionary": (WORDS, arrow(pa.dictionary(pa.int32(), pa.string()))),
    "arrow decimal": (PRICES, arrow(pa.decimal128(6, 2))),
    "arrow date": (DAYS, arrow(pa.date32())),
    "arrow time": (TIMES, arrow(pa.time64("us"))),
    "arrow moment": (MOMENTS, arrow(pa.timestamp("ms"))),
    "arrow zoned": (MOMENTS, arrow(pa.timestamp("us", "America/New_York"))),
    "arrow duration": (SPANS, arrow(pa.duration("ms"))),
    "arrow binary": ([b"a", b"bc", b"d"], arrow(pa.binary())),
}
WITHOUT_GAPS = list(TYPES)[:6]


def draw_column(kind, random, rows, has_gaps):
    values, dtype = TYPES[kind]
    picks = random.permutation(
        np.resize([0, 1, 2, -1] if has_gaps and kind not in WITHOUT_GAPS else [0, 1, 2], rows)
    )
    return pd.Series(values, dtype=dtype).reindex(picks).reset_index(drop=True)


class Exacting(RegressorMixin, BaseEstimator):
    """Predicts a hash of each row: of each column's position, dtype, value and category code."""

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        columns = [
            [
                f"{column.dtype} {cell!r}"
                for cell in (column.cat.codes if column.dtype == "category" else column)
            ]
            for _, column in X.items()
        ]
        return np.array([murmurhash3_32(str(row)) % 1000 for row in zip(*columns, strict=True)], dtype=float)


def save(X, y, candidate, folder="model", **settings):
    """Run a small study. Return its fitted model, and the saved one as mlsel fetches it. It needs `uri`."""
    study = study_of(X, y, candidates={"m": candidate}, protocol=Holdout(), n_jobs=1, **settings)
    done = run_study(study)
    evidence, summary = done.evidence, done.record.summary
    shipping.save_model(evidence.model, study.plan.data, summary, Path(folder).absolute())
    return evidence.model, StoredModel(Store(None), str(Path(folder).absolute()))


def as_text(frame):
    """The cells as a person writes them, for a format that lacks their type."""

    def cell(value):
        if pd.isna(value):
            return None
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, bool | int | float) else str(value)

    cells = [[cell(value) for value in column] for _, column in frame.items()]
    return pd.DataFrame(dict(enumerate(cells)), dtype=object).set_axis(frame.columns, axis=1)


def post(pyfunc, body, content_type):
    """What `mlflow models serve` answers."""
    answer = scoring_server.invocations(body, content_type, pyfunc, pyfunc.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]


def predict_file(model, path):
    return np.concatenate([model.respond(rows.features) for rows in model.read(path, rows=7)])


def every_way(model, frame):
    """Yield the name and the predictions of each way."""
    pyfunc, cells = mlflow.pyfunc.load_model(model.uri), as_text(frame)
    text = cells.to_csv(index=False)
    yield "the estimator", model.estimator.predict(frame)
    yield "pyfunc", pyfunc.predict(frame)
    yield (
        "pyfunc after read_csv",
        pyfunc.predict(pd.read_csv(io.StringIO(text))),
    )
    records = [{str(name): cell for name, cell in row.items()} for row in cells.to_dict("records")]
    yield "JSON", post(pyfunc, json.dumps({"dataframe_records": records}), "application/json")
    yield "served CSV", post(pyfunc, text, "text/csv")
    Path("new.csv").write_text(text, encoding="utf-8")
    yield "a CSV file", predict_file(model, "new.csv")
    cells.to_excel("new.xlsx", index=False)
    yield "a workbook", predict_file(model, "new.xlsx")
    stored = {
        str(name): column if fits_parquet(column) else cells[name].map(str, na_action="ignore")
        for name, column in frame.items()
    }
    pd.DataFrame(stored).to_parquet("new.parquet")
    yield "a Parquet file", predict_file(model, "new.parquet")


def fits_parquet(column):
    try:
        pd.read_parquet(io.BytesIO(column.to_frame("column").to_parquet()))
    except (TypeError, ValueError, NotImplementedError):
        return False
    return True
