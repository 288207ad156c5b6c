import os
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from benchmarks.common import header, row
from benchmarks.coverage.cases import CASES, CHECKING, DIFFERENT, TUNING, simulate
from mlsel_plugin.conclusions.estimates import Assessor
from mlsel_plugin.conclusions.measuring import method_for, needs_pooling
from mlsel_plugin.record.summary import PROCEDURE, MetricSums, model_key
from mlsel_plugin.stats.metrics.scorers import make_metric
from mlsel_plugin.stats.rows import PooledMethod

A, B = model_key("a"), model_key("b")


def simulated(name, seed):
    if not (folder := os.environ.get("COVERAGE_CACHE")):
        return simulate(name, seed)
    if not (file := Path(folder, f"{name}-{seed}.pkl")).exists():
        file.write_bytes(pickle.dumps(simulate(name, seed)))
    return pickle.loads(file.read_bytes())


def judge(name, seed):
    """One study under both settings of `interval`: whether each interval covers, and what each test says."""
    summary, models, truths = simulated(name, seed)
    assessment, found = summary.assessment, []
    for note in summary.setup.metrics:
        metric, own = make_metric(note.name), models
        is_pooled = needs_pooling(metric, models)
        if is_pooled:
            own = {model: held.as_one_split(metric) for model, held in models.items() if held.splits}
        scores = {model: held.scores[note.name] for model, held in own.items()}
        line = {"metric": note.name}
        for setting in ("auto", "folds"):
            is_bootstrap = setting == "folds" and len(assessment.winners) == 1
            if is_bootstrap and metric.by_row is None:  # it would take hours
                continue
            method = method_for(metric, models[PROCEDURE], setting, "time" in summary.setup.data.roles, seed)
            method = PooledMethod(metric) if is_pooled else method
            pairs = {} if is_bootstrap else {A: {B: method.of_pair(own[A], own[B])}}
            sums = MetricSums(
                method=method.name, models={PROCEDURE: method.of_model(own[PROCEDURE])}, pairs=pairs
            )
            assessor = Assessor(note, scores, sums, assessment.held_share, assessment.units)
            estimate = assessor.estimate(PROCEDURE)
            if truths and estimate.low is not None:  # a precision has none if no row is called positive
                line[f"{setting} covers"] = float(estimate.low <= truths[note.name] <= estimate.high)
                line[f"{setting} width"] = estimate.high - estimate.low
            for pair in assessor.compare({A: "a", B: "b"}, 0):
                line[f"{setting} differ"] = float(pair.winner is not None if truths else pair.winner == "a")
        found.append(line)
    return found


def results(name, data_sets):
    """For each metric, the shares over all data sets and the median ratio of the widths."""
    found = joblib.Parallel(-1)(joblib.delayed(judge)(name, seed) for seed in range(data_sets))
    columns = [f"{setting} {what}" for setting in ("auto", "folds") for what in ("covers", "width", "differ")]
    lines = pd.DataFrame([line for lines in found for line in lines], columns=["metric", *columns])
    lines["ratio"] = lines["auto width"] / lines["folds width"]
    return lines.groupby("metric", sort=False).agg(dict.fromkeys(columns, "mean") | {"ratio": "median"})


def shown(value, form=".1%"):
    return "" if np.isnan(value) else format(value, form)


def main(data_sets, names):
    ratios = []
    for group in (TUNING, CHECKING):
        header("Case", "Rows", "Metric", "Coverage", "`folds`", "Width", "Called different", "`folds`")
        for name in (name for name in names if name in group):
            for number, (metric, own) in enumerate(results(name, data_sets).iterrows()):
                ratios.append(own["ratio"])
                row(
                    *(("", "") if number else (name, CASES[name].rows)),
                    metric,
                    *(shown(own[f"{setting} covers"]) for setting in ("auto", "folds")),
                    shown(own["ratio"], ".2f"),
                    *(shown(own[f"{setting} differ"]) for setting in ("auto", "folds")),
                )
    if ratios:
        print(f"\nMedian width over that of `folds`: {np.nanmedian(ratios):.2f}")
    header("Case", "Rows", "Metric", "Found", "`folds`")
    for name in (name for name in names if name in DIFFERENT):
        for metric, own in results(name, data_sets).iterrows():
            row(name, CASES[name].rows, metric, shown(own["auto differ"]), shown(own["folds differ"]))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500, sys.argv[2:] or list(CASES))
