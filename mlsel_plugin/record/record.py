"""A study's whole record: its summary and tables, in memory or as a folder of files."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.summary import FORMAT, Conclusions, Setup, Summary
from mlsel_plugin.record.tables import ROW_TABLES, given_positions
from mlsel_plugin.splitting.splits import FINAL, Fold, Folding, Split

SUMMARY_FILE = "study.json"
TABLES = ("splits", "trials", "fits", *ROW_TABLES)
LIST_COLUMNS = {"held.list.element": "DELTA_BINARY_PACKED", "train.list.element": "DELTA_BINARY_PACKED"}


def check_format(found: object, what: str, known: int = FORMAT) -> None:
    if not str(found).isdecimal() or int(str(found)) > known:
        raise MlselError(
            f"{what} has format {found}, and this mlsel reads up to format {known}. Upgrade mlsel."
        )


@dataclass(frozen=True)
class Record:
    summary: Summary
    table: Callable[[str], pa.Table | None]

    @classmethod
    def open(cls, fetch: Callable[[str], Path | None]) -> Self:
        """`fetch` gives a file of the record by name. Tables are fetched only when they are asked for."""
        file = fetch(SUMMARY_FILE)
        assert file is not None
        content = json.loads(file.read_bytes())
        check_format(content.get("format"), "This study")

        def table(name: str) -> pa.Table | None:
            return parquet.read_table(path) if (path := fetch(f"{name}.parquet")) else None

        return cls(Summary.model_validate(content), table)

    def shared(self) -> "Record":
        """The record as the server may have it."""
        if self.setup.settings["log_rows"]:
            return self
        return Record(self.summary, lambda name: None if name in ROW_TABLES else self.table(name))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SUMMARY_FILE).write_text(self.summary.model_dump_json(indent=1), encoding="utf-8")
        for name in TABLES:
            if (table := self.table(name)) is not None:
                compact = (
                    {"use_dictionary": False, "column_encoding": LIST_COLUMNS} if name == "splits" else {}
                )
                parquet.write_table(table, folder / f"{name}.parquet", compression="zstd", **compact)

    @property
    def conclusions(self) -> Conclusions:
        return self.summary.conclusions

    @property
    def setup(self) -> Setup:
        return self.summary.setup

    @cached_property
    def trials(self) -> Any:
        return _with_params(self.frame("trials"))

    @cached_property
    def fits(self) -> Any:
        return _with_params(self.frame("fits"))

    @cached_property
    def predictions(self) -> Any:
        return self.frame("predictions")

    @cached_property
    def positions(self) -> Any:
        return given_positions(self.setup.data.rows, self.setup.data.dropped)

    @cached_property
    def folding(self) -> Folding:
        """The splits, as positions among the rows that were not dropped."""
        outer: list[Split] = []
        inner: dict[Fold, list[Split]] = {}
        for fold, number, held, train in self.frame("splits")[["fold", "split", "held", "train"]].to_numpy():
            is_outer = pd.isna(number)
            parent = None if is_outer or fold == FINAL else outer[fold]
            (outer if is_outer else inner.setdefault(fold, [])).append(
                Split(held, train, self.setup.data.rows, parent)
            )
        return Folding(outer, inner, self.setup.inner_repeats)

    def frame(self, name: str) -> Any:
        if (table := self.table(name)) is None:
            return None
        frame = table.to_pandas().reset_index(drop=True)
        if "fold" in frame:
            codes, names = pd.factorize(frame["fold"])
            folds = pd.Series([each if each == FINAL else int(each) for each in names], dtype=object)
            frame["fold"] = pd.Series(folds.to_numpy()[codes], dtype=object)
        return frame


def _with_params(frame: Any) -> Any:
    codes, texts = pd.factorize(frame["params"])
    thetas = [json.loads(text) for text in texts]
    columns = pd.DataFrame(thetas, index=range(len(thetas))).add_prefix("param_").take(codes)
    return pd.concat(
        [frame.assign(params=[thetas[k] for k in codes]), columns.reset_index(drop=True)], axis=1
    )
