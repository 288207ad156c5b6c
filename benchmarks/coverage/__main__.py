"""How often the 95% interval holds the delivered model's true error, on simulated data.

python -m benchmarks.coverage [DATA_SETS] [CASE...]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.common import header, row
from mlsel_plugin import Candidate
from mlsel_plugin.conclusions.conclude import conclude
from mlsel_plugin.config.call import study_of
from tests.support import evidence_of

NEW_ROWS = 50_000
SLOPES = np.array([1, -1, 0.5, 0.5, 0])
RIDGE = {"ridge": Candidate(Ridge(), {"alpha": [0.1, 3, 100]})}
LOGISTIC = {"logistic": Candidate(LogisticRegression(), {"C": [0.03, 1, 30]})}
Random = np.random.Generator


def gaussian(random: Random, rows: int) -> dict[str, Any]:
    X = random.normal(size=(rows, 5))
    return {"X": X, "y": X @ SLOPES + random.normal(size=rows)}


def heavy_tailed(random: Random, rows: int) -> dict[str, Any]:
    X = random.normal(size=(rows, 5))
    return {"X": X, "y": X @ SLOPES + random.standard_t(3, rows)}


def wide(random: Random, rows: int) -> dict[str, Any]:
    X = random.normal(size=(rows, 120))
    return {"X": X, "y": X[:, :5] @ SLOPES + random.normal(size=rows)}


def grouped(random: Random, rows: int) -> dict[str, Any]:
    """Groups of 5 rows, which share a part of their features and of their noise."""
    groups = np.arange(rows) // 5
    X = random.normal(size=(rows // 5, 5))[groups] + random.normal(0, 0.5, (rows, 5))
    noise = random.normal(size=rows // 5)[groups] + random.normal(0, 0.5, rows)
    return {"X": X, "y": X @ SLOPES + noise, "groups": groups}


def classes(intercept: float) -> Callable[[Random, int], dict[str, Any]]:
    def draw(random: Random, rows: int) -> dict[str, Any]:
        X = random.normal(size=(rows, 5))
        return {"X": X, "y": (random.random(rows) < stats.logistic.cdf(X @ SLOPES + intercept)).astype(int)}

    return draw


def true_mse(noise: float, spread: float = 1) -> Callable[[Any, Any], dict[str, float]]:
    """Exact for a linear model: a sample would be a poor judge under heavy tails."""

    def truth(model: Any, draw: Any) -> dict[str, float]:
        misses = model.coef_ - np.pad(SLOPES, (0, len(model.coef_) - 5))
        return {"mse": noise + spread * misses @ misses + model.intercept_**2}

    return truth


def true_scores(model: Any, draw: Any) -> dict[str, float]:
    new = draw(np.random.default_rng(2**32), NEW_ROWS)
    proba, y = model.predict_proba(new["X"]), new["y"]
    ranks, positives = stats.rankdata(proba[:, 1]), y.sum()
    return {
        "log_loss": -np.log(proba[np.arange(len(y)), y]).mean(),
        "error_rate": np.mean(proba.argmax(axis=1) != y),
        "roc_auc": (ranks[y == 1].mean() - (positives + 1) / 2) / (len(y) - positives),
    }


@dataclass(frozen=True)
class Case:
    draw: Callable[[Random, int], dict[str, Any]]
    rows: int
    truth: Callable[[Any, Any], dict[str, float]]
    metrics: tuple[str, ...] = ("mse",)


BY_CLASS = ("log_loss", "error_rate", "roc_auc")
CASES = {
    "gaussian": Case(gaussian, 100, true_mse(1)),
    "balanced": Case(classes(0), 200, true_scores, BY_CLASS),
    "rare-class": Case(classes(-3.95), 400, true_scores, BY_CLASS),  # 5% positives
    "wide": Case(wide, 60, true_mse(1)),
    "grouped": Case(grouped, 150, true_mse(1.25, spread=1.25)),
    "heavy-tailed": Case(heavy_tailed, 100, true_mse(3)),
}


def intervals(name: str, seed: int) -> dict[str, list[float]]:
    """For each metric: whether our interval covers, its width, and the same of the naive t interval."""
    case = CASES[name]
    study = study_of(
        **case.draw(np.random.default_rng(seed), case.rows),
        candidates=RIDGE if case.metrics == ("mse",) else LOGISTIC,
        metric=case.metrics[0],
        metrics=list(case.metrics[1:]),
        seed=seed,
        n_jobs=1,
    )
    evidence = evidence_of(study)
    estimates, found = conclude(study, evidence).estimates, {}
    for metric, truth in case.truth(evidence.model, case.draw).items():
        own, scores = estimates[metric], [outcome.held[metric] for outcome in evidence.procedure]
        half = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
        found[metric] = [
            own.low <= truth <= own.high,
            own.high - own.low,
            abs(own.value - truth) <= half,
            2 * half,
        ]
    return found


def called_different(seed: int) -> tuple[bool, bool]:
    """Each candidate sees one of two features that are equally telling."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(100, 2))
    candidates = {
        f"sees {k}": Candidate(
            make_pipeline(make_column_transformer(("passthrough", [k])), Ridge()), {"ridge__alpha": [0.1, 10]}
        )
        for k in range(2)
    }
    y = X.sum(axis=1) + random.normal(size=100)
    study = study_of(X, y, candidates=candidates, metric="mse", seed=seed, n_jobs=1)
    found = conclude(study, evidence_of(study))
    a, b = ([fold.test for fold in own.folds] for own in found.candidates.values())
    return found.comparisons[0].p_holm < 0.05, stats.ttest_rel(a, b).pvalue < 0.05


def main(data_sets: int, names: list[str]) -> None:
    parallel = joblib.Parallel(-1)
    header("Case", "Rows", "Metric", "Coverage", "Mean width", "Naive t: coverage", "Mean width")
    for name in names:
        found = parallel(joblib.delayed(intervals)(name, seed) for seed in range(data_sets))
        for metric in CASES[name].metrics:
            ours, width, naive, naive_width = np.mean([each[metric] for each in found], axis=0)
            row(
                name,
                CASES[name].rows,
                metric,
                f"{ours:.1%}",
                f"{width:.3f}",
                f"{naive:.1%}",
                f"{naive_width:.3f}",
            )
    ours, naive = np.mean(parallel(map(joblib.delayed(called_different), range(data_sets))), axis=0)
    print(f"\nEqually good candidates were called different in {ours:.1%} (naive paired t: {naive:.1%}).")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500, sys.argv[2:] or list(CASES))
