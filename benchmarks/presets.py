"""The default study beside the thorough preset and FLAML, on real tables with 30% of the rows held out.

python -m benchmarks.presets [--tables NAME...] [--ways WAY...] [--seeds N...] [--results FILE]

Each run is added to the results file, and the tables show all that it holds. So the parts can be run apart.
FLAML gets the time that the quick study took, so it comes after that.
"""

import argparse
import json
import multiprocessing
import statistics
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import mlsel_plugin as mlsel
import mlsel_plugin.api.runner.tracked
from benchmarks.common import CORES, cpu_seconds, header, new_store, row, scratch, stopwatch
from benchmarks.tables import TABLES, has_classes

STUDIES: dict[str, dict[str, Any]] = {
    "quick": {},
    "thorough": {"preset": "thorough"},
    # The last search alone. It delivers the thorough study's model in a fifth of its time.
    "thorough-model": {"preset": "thorough", "protocol": mlsel.KFoldCV(5)},
}


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    loss: float  # on the held-out rows: log loss, or root mean squared error
    claim: float  # what the tool says that loss will be
    model: str


Runs = dict[str, Run]  # by way


def measure(name: str, seed: int, way: str, budget: float | None, cores: int) -> Run:
    """Train one way on a table, and score its model on the held-out rows."""
    warnings.simplefilter("ignore")
    X, X_held, y, y_held = TABLES[name].split(seed)
    with scratch():
        if way == "flaml":
            from flaml import AutoML

            X, X_held, model = as_objects(X), as_objects(X_held), AutoML()
            task, metric = ("classification", "log_loss") if has_classes(y) else ("regression", "rmse")
            before = cpu_seconds().sum()
            with stopwatch() as seconds:
                model.fit(
                    X, y.to_numpy(), task=task, metric=metric, time_budget=budget, n_jobs=cores, verbose=0
                )
            claim, chosen = model.best_loss, model.best_estimator
        else:
            uri, before = new_store("mlflow"), cpu_seconds().sum()
            with stopwatch() as seconds:
                result = mlsel.run(
                    X, y, groups=False, n_jobs=cores, tracking_uri=uri, progress=False, **STUDIES[way]
                )
            model, claim, chosen = result.model, result.estimate.value, result.selected.candidate
        used = cpu_seconds().sum() - before
    if has_classes(y):
        loss = log_loss(y_held, model.predict_proba(X_held), labels=model.classes_)
    else:
        loss = root_mean_squared_error(y_held, model.predict(X_held))
    return Run(seconds(), float(used), float(loss), float(claim), chosen)


def as_objects(X: pd.DataFrame) -> pd.DataFrame:
    """Give the columns of text the type in which FLAML looks for categories."""
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), object))


def show_losses(results: dict[str, Runs]) -> None:
    header("Table/seed", "Quick", "Thorough", "Quick against it", "FLAML", "Quick against it")
    changes: dict[str, list[float]] = {"thorough": [], "flaml": []}
    for key, runs in results.items():
        runs, cells = {"thorough": runs.get("thorough-model")} | runs, []
        for way, found in changes.items():
            if rival := runs.get(way):
                found.append(runs["quick"].loss / rival.loss - 1)
            cells += [f"{rival.loss:.5g}", f"{found[-1]:+.1%}"] if rival else ["", ""]
        row(key, f"{runs['quick'].loss:.5g}", *cells)
    for summary in (statistics.mean, statistics.median, max):
        thorough, flaml = (f"{summary(found):+.1%}" if found else "" for found in changes.values())
        row(summary.__name__, "", "", thorough, "", flaml)


def show_claims(results: dict[str, Runs]) -> None:
    ways = ("quick", "flaml")
    header("Table/seed", "Quick's model", "Its claim", "Off by", "FLAML's model", "Its claim", "Off by")
    for key, runs in results.items():
        cells = [
            (run.model, f"{run.claim:.5g}", f"{run.claim / run.loss - 1:+.1%}") if run else ("", "", "")
            for run in map(runs.get, ways)
        ]
        row(key, *np.ravel(cells))


def show_times(results: dict[str, Runs]) -> None:
    header("Table/seed", "Quick", "FLAML", "Thorough", "Times faster", "In processor time")
    for key, runs in results.items():
        times = [
            f"{runs[way].seconds:.1f} s" if way in runs else "" for way in ("quick", "flaml", "thorough")
        ]
        quick, slow = runs["quick"], runs.get("thorough")
        gains = [slow.seconds / quick.seconds, slow.cpu_seconds / quick.cpu_seconds] if slow else []
        row(key, *times, *([f"{gain:.1f}" for gain in gains] or ["", ""]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument(
        "--ways", nargs="*", choices=[*STUDIES, "flaml"], default=["quick", "flaml", "thorough"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="each holds out other rows")
    parser.add_argument("--cores", type=int, default=CORES)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps the runs")
    given = parser.parse_args()
    kept = json.loads(given.results.read_text()) if given.results and given.results.exists() else {}
    results = {key: {way: Run(**run) for way, run in runs.items()} for key, runs in kept.items()}
    for seed, name, way in [(s, t, w) for s in given.seeds for t in given.tables for w in given.ways]:
        runs = results.setdefault(f"{name}/{seed}", {})
        if way == "flaml" and "quick" not in runs:
            parser.error(f"FLAML gets the time of the quick study. Run that first on {name}.")
        budget = runs["quick"].seconds if way == "flaml" else None
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs[way] = process.submit(measure, name, seed, way, budget, given.cores).result()
        print(name, seed, way, runs[way], flush=True)
        if given.results:
            given.results.write_text(json.dumps(results, default=asdict, indent=1))
    for show in (show_losses, show_claims, show_times):
        show({key: runs for key, runs in results.items() if "quick" in runs})


if __name__ == "__main__":
    main()
