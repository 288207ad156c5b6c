"""Read a Parquet file as DataFrames."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from mlsel_plugin.errors import MlselError, one_line


def read_frames(path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
    """Yield frames of at most `rows` rows, or one of all rows. Each is indexed by row number, from 1."""
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if rows is None or not file.metadata.num_rows:
                yield _as_frame(file.read(), 0, file.metadata.num_rows)
                return
            start = 0
            for batch in file.iter_batches(rows, use_threads=False):
                yield _as_frame(
                    pa.Table.from_batches([batch], file.schema_arrow), start, file.metadata.num_rows
                )
                start += len(batch)
    except Exception as error:  # a damaged file raises errors of many types
        raise MlselError(f"It cannot be read as .parquet ({one_line(error)}). Save it again.") from None


def _as_frame(table: pa.Table, start: int, total: int) -> pd.DataFrame:
    frame = table.to_pandas(integer_object_nulls=True)  # as floats, long ids would lose digits
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        # pandas stores an evenly spaced index as its ends, which Arrow restores only for a whole file.
        if isinstance(index, dict):
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            if len(whole) == total:
                frame.index = whole[start : start + len(frame)]
    is_new = any(name and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not is_new)
    frame.index += start + 1
    return frame
