"""The peak memory of `mlsel predict` as the file grows. It needs Linux or macOS.

python -m benchmarks.predicting
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from benchmarks.common import header, row, scratch
from tests.commands import MLSEL, ROOT

STUDY = """
data: {path: train.csv, target: y, id: key}
protocol: {kind: holdout}
n_jobs: 1
report: false
candidates: {ridge: {model: sklearn.linear_model.Ridge}}
"""
BLOCK_ROWS = 50_000


def main() -> None:
    os.environ["PYTHONPATH"] = str(ROOT)
    with scratch():
        block(0).head(2000).to_csv("train.csv", index=False)
        Path("study.yaml").write_text(STUDY)
        run_id = json.loads(subprocess.check_output([*MLSEL, "run", "study.yaml", "--json"]))["run_id"]
        header("File", "Rows", "Size", "Peak memory")
        for rows in (100_000, 1_000_000):
            write(rows)
            for file in (Path("new.csv"), Path("new.parquet")):
                peak = peak_megabytes([*MLSEL, "predict", run_id, str(file), "--output", "out.csv"])
                with Path("out.csv").open() as lines:
                    assert sum(1 for _ in lines) == rows + 1
                row(file.suffix, f"{rows:,}", f"{file.stat().st_size / 2**20:.0f} MB", f"{peak:.0f} MB")


def block(start: int) -> pd.DataFrame:
    random = np.random.default_rng(start)
    table = pd.DataFrame(random.normal(size=(BLOCK_ROWS, 6)).round(4), columns=list("abcdey"))
    return table.assign(
        key=[f"{k:08}" for k in range(start, start + BLOCK_ROWS)],
        region=random.choice(["EU", "NA", "AS"], BLOCK_ROWS),
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(365, size=BLOCK_ROWS), "D"),
    )


def write(rows: int) -> None:
    """Block by block, since a child's peak starts from the memory of its parent."""
    with (
        Path("new.csv").open("w") as text,
        parquet.ParquetWriter("new.parquet", pa.table(block(0)).schema) as typed,
    ):
        for start in range(0, rows, BLOCK_ROWS):
            (table := block(start)).to_csv(text, index=False, header=start == 0)
            typed.write_table(pa.table(table))


def peak_megabytes(command: list[str]) -> float:
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


if __name__ == "__main__":
    main()
