"""The default study beside other studies and tools, on real tables with 30% of the rows held out.

python -m benchmarks.presets [--tables NAME...] [--ways WAY...] [--seeds N...] [--results FILE]
                             [--release CHECKOUT] [--autogluon PYTHON]

Each run is added to the results file, and the tables show all that it holds. So the parts can be run apart.
AutoGluon and FLAML get the time that the quick study took, and "longer" four times that. So it comes first.
AutoGluon needs an environment of its own, with "autogluon.tabular[lightgbm,catboost,xgboost]".
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import tools
from benchmarks.common import CORES, header, row, scratch
from benchmarks.tables import TABLES, has_classes

WAYS = ("quick", "release", "autogluon", "flaml", "thorough", "longer")
TIMED_BY_QUICK = ("autogluon", "flaml", "longer")
CHECKOUT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Run:
    seconds: float  # that training really took, without imports
    cpu_seconds: float
    loss: float  # on the held-out rows: log loss, or root mean squared error
    claim: float  # what the tool says that loss will be
    model: str


Runs = dict[str, Run]  # by way


def measure(name: str, seed: int, way: str, quick: Run | None, given: argparse.Namespace) -> Run:
    """Train one way on a table in a process of its own, and score its model on the held-out rows."""
    X, X_held, y, y_held = TABLES[name].split(seed)
    tool, settings = _tool_of(way, quick.seconds if quick else 0)
    python = given.autogluon if way == "autogluon" else sys.executable
    checkout = given.release if way == "release" else CHECKOUT
    command = [python, "-P", tools.__file__, tool, json.dumps(settings | {"cores": given.cores})]
    with scratch():
        X.assign(**{tools.TARGET: y}).to_parquet("train.parquet", index=False)
        X_held.to_parquet("held.parquet", index=False)
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, capture_output=True)
        if done.returncode:
            sys.exit(f"{way} failed on {name}:\n{done.stderr.decode()}")
        predictions = pd.read_parquet("predictions.parquet").sort_index(axis=1).astype(float)
        reported = json.loads(Path("run.json").read_text())
    if has_classes(y):
        loss = log_loss(y_held, predictions.div(predictions.sum(axis=1), axis=0), labels=predictions.columns)
    else:
        loss = root_mean_squared_error(y_held, predictions)
    return Run(loss=float(loss), **reported)


def _tool_of(way: str, seconds: float) -> tuple[str, dict[str, Any]]:
    if way in ("autogluon", "flaml"):
        return way, {"seconds": seconds}
    if way == "release":
        return "mlsel", {}
    more = {"quick": {}, "thorough": {"preset": "thorough"}, "longer": {"time_budget": 4 * seconds}}
    return "mlsel", {"groups": False, **more[way]}  # the held-out rows are shuffled too


def show_ratios(title: str, results: dict[str, Runs]) -> None:
    """Show the loss or time of one way over that of another."""
    ratios = {
        "Loss over the release's": ("loss", "quick", "release"),
        "Time over the release's": ("seconds", "quick", "release"),
        "Processor time over the release's": ("cpu_seconds", "quick", "release"),
        "Loss over AutoGluon's": ("loss", "quick", "autogluon"),
        "Loss over FLAML's": ("loss", "quick", "flaml"),
        "Thorough's loss over quick's": ("loss", "thorough", "quick"),
        "Loss in four times the time, over quick's": ("loss", "longer", "quick"),
    }
    columns = {}
    for heading, (field, way, other) in ratios.items():
        column = {
            key: getattr(runs[way], field) / getattr(runs[other], field)
            for key, runs in results.items()
            if way in runs and other in runs
        }
        if column:
            columns[heading] = column
    header(title, *columns)
    for key in results:
        row(key, *(f"{column[key]:.3f}" if key in column else "" for column in columns.values()))
    for summary in (statistics.mean, max):
        row(summary.__name__, *(f"{summary(column.values()):.3f}" for column in columns.values()))


def show_runs(results: dict[str, Runs]) -> None:
    header("Table/seed", "Way", "Time", "Processor time", "Loss", "Its claim is off by", "Model")
    for key, runs in results.items():
        for way, run in runs.items():
            times = f"{run.seconds:.1f} s", f"{run.cpu_seconds:.1f} s"
            row(key, way, *times, f"{run.loss:.5g}", f"{run.claim / run.loss - 1:+.1%}", run.model)


def arguments() -> argparse.Namespace:
    kept_out = [name for name, table in TABLES.items() if table.kept_out]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tables", nargs="*", choices=TABLES, default=kept_out, help="by default those kept out"
    )
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=["quick", "thorough"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="each holds out other rows")
    parser.add_argument("--cores", type=int, default=CORES)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps the runs")
    parser.add_argument("--release", type=os.path.abspath, help="a checkout of another version of mlsel")
    parser.add_argument("--autogluon", type=os.path.abspath, help="the Python of AutoGluon's environment")
    given = parser.parse_args()
    for way in ("release", "autogluon"):
        if way in given.ways and not getattr(given, way):
            parser.error(f"The way {way} needs --{way}.")
    return given


def main() -> None:
    given = arguments()
    kept = json.loads(given.results.read_text()) if given.results and given.results.exists() else {}
    results = {key: {way: Run(**run) for way, run in runs.items()} for key, runs in kept.items()}
    for seed, name, way in [(s, t, w) for s in given.seeds for t in given.tables for w in given.ways]:
        runs = results.setdefault(f"{name}/{seed}", {})
        if way in TIMED_BY_QUICK and "quick" not in runs:
            sys.exit(f"The time of {way} follows from that of the quick study. Run that first on {name}.")
        runs[way] = measure(name, seed, way, runs.get("quick"), given)
        print(name, seed, way, runs[way], flush=True)
        if given.results:
            given.results.write_text(json.dumps(results, default=asdict, indent=1))
    show_runs(results)
    for title, kept_out in {"Kept out": True, "Tuned on": False}.items():
        own = {key: runs for key, runs in results.items() if TABLES[key.split("/")[0]].kept_out == kept_out}
        if own:
            show_ratios(title, own)


if __name__ == "__main__":
    main()
