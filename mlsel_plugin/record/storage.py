"""A study's whole record: its summary and tables, in memory or as a folder of files."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.splitting.splits import FINAL, Fold, Folding, Split
from mlsel_plugin.data.text import shorten
from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.formats.studies import check_format, upgraded_summary, upgraded_table
from mlsel_plugin.record.predictions import SINGLE, given_positions
from mlsel_plugin.record.summary import RawSummary, Setup, Summary

SUMMARY_FILE = "study.json"
# These hold the rows' values.
ROW_TABLES = ("predictions", "baseline", "inner_predictions", "rows", "subgroups", "curve", "decisions")
TABLES = ("splits", "trials", "fits", "draws", *ROW_TABLES)
SPLITS_ENCODING = {
    "use_dictionary": False,
    "column_encoding": dict.fromkeys(("held.list.element", "train.list.element"), "DELTA_BINARY_PACKED"),
}


@dataclass(frozen=True)
class RawRecord:
    """What a study observed: all that its conclusions are computed from."""

    summary: RawSummary
    table: Callable[[str], pa.Table | None]
    index: pd.Index | None = None
    """That of the user's target, for their scorers. It is not stored."""

    @property
    def setup(self) -> Setup:
        return self.summary.setup

    @property
    def table_names(self) -> list[str]:
        """The tables that the record may have."""
        return [*TABLES, *self.summary.analyses]

    def column(self, part: str, metric: str) -> str:
        """Return the name of a score's column. `part` is "train", "validation" or "test"."""
        return part if metric == self.setup.metrics[0].name else f"{part}_{metric}"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with a column for each parameter."""
        return _with_params(self.frame("trials"))

    @cached_property
    def fits(self) -> pd.DataFrame:
        """A row for each inner fit and refit, with a column for each parameter."""
        return _with_params(self.frame("fits"))

    @cached_property
    def predictions(self) -> pd.DataFrame | None:
        """The candidates' held-out predictions, if the record has them."""
        frame = self.frame("predictions")
        return None if frame is None else frame.drop(columns=SINGLE)

    @cached_property
    def positions(self) -> Rows:
        """For each row of the study, its position in the table as the user gave it."""
        return given_positions(self.setup.data.rows, self.setup.data.dropped)

    @cached_property
    def folding(self) -> Folding:
        """The splits, as positions among the rows that were not dropped."""
        outer: list[Split] = []
        inner: dict[Fold, list[Split]] = {}
        for fold, number, held, train in self.frame("splits")[["fold", "split", "held", "train"]].to_numpy():
            if pd.isna(number):
                outer.append(Split(held, train, self.setup.data.rows, None))
            else:
                parent = None if fold == FINAL else outer[fold]
                inner.setdefault(fold, []).append(Split(held, train, self.setup.data.rows, parent))
        return Folding(outer, inner, self.setup.inner_repeats)

    def rows_of(self, name: str) -> list[dict[str, Any]]:
        """Return a table's rows. A table that the record lacks has none."""
        table = self.table(name)
        return [] if table is None else list(table.to_pylist())

    def frame(self, name: str) -> pd.DataFrame:
        """Return a table as a DataFrame, or None if the record has no such table."""
        table = self.table(name)
        if table is None:
            return None
        frame = table.to_pandas(integer_object_nulls=name == "predictions").reset_index(drop=True)
        if "fold" in frame:
            codes, names = pd.factorize(frame["fold"])
            folds = pd.Series([each if each == FINAL else int(each) for each in names], dtype=object)
            frame["fold"] = pd.Series(folds.to_numpy()[codes], dtype=object)
        return frame


@dataclass(frozen=True)
class Record(RawRecord):
    """A record with its conclusions."""

    summary: Summary

    @classmethod
    def open(cls, fetch: Callable[[str], Path | None]) -> "Record":
        """Read a stored record. `fetch` gives a file by name, and is asked for a table on first use."""
        file = fetch(SUMMARY_FILE)
        assert file is not None

        def table(name: str) -> pa.Table | None:
            with _readable(f"{name}.parquet"):
                path = fetch(f"{name}.parquet")
                return parquet.read_table(path) if path else None

        with _readable(SUMMARY_FILE):
            return restored(json.loads(file.read_bytes()), table)

    @property
    def conclusions(self) -> Conclusions:
        return self.summary.conclusions

    def shared(self) -> "Record":
        """Return the record as the server may have it."""
        if self.setup.settings["log_rows"]:
            return self
        return Record(self.summary, lambda name: None if name in ROW_TABLES else self.table(name))

    def save(self, folder: Path) -> None:
        """Write the summary as JSON, and each table as Parquet."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SUMMARY_FILE).write_text(self.summary.model_dump_json(indent=1), encoding="utf-8")
        for name in self.table_names:
            table = self.table(name)
            if table is not None:
                encoding = SPLITS_ENCODING if name == "splits" else {}
                parquet.write_table(table, folder / f"{name}.parquet", compression="zstd", **encoding)

    def __reduce__(self) -> tuple[Callable[..., "Record"], tuple[object, ...]]:
        """Pickle it as it is stored, so that a later release can upgrade it."""
        tables = {name: self.table(name) for name in self.table_names}
        return restored, (json.loads(self.summary.model_dump_json()), tables.get)


def restored(content: dict[str, Any], table: Callable[[str], pa.Table | None]) -> Record:
    """Return the record with this study.json and these tables, whichever format they have."""
    check_format(content.get("format"), "This study")
    summary = Summary.model_validate(upgraded_summary(content))
    return Record(summary, cache(lambda name: upgraded_table(name, table(name))))


@contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except MlselError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        cause = shorten(one_line(error), 200)
        raise MlselError(f"The study's artifact mlsel/{name} is damaged ({cause}). Restore it.") from None


def _with_params(frame: pd.DataFrame) -> pd.DataFrame:
    """Parse the column "params", and add a column for each parameter."""
    codes, texts = pd.factorize(frame["params"])
    thetas = [json.loads(text) for text in texts]
    columns = pd.DataFrame(thetas, index=range(len(thetas))).add_prefix("param_").take(codes)
    return pd.concat(
        [frame.assign(params=[thetas[k] for k in codes]), columns.reset_index(drop=True)], axis=1
    )
