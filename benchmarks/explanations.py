"""Coverage of the intervals of subgroups and of importance, and how often a subgroup is called worse.

    python -m benchmarks.explanations [STUDIES] [CASE...]
    python -m benchmarks.explanations STUDIES gain [CASE...]

The subgroups are drawn apart from everything else, so the truth of each is the delivered model's score on new
rows. A feature's truth is that model's importance on new rows. The last column takes the mean importance over
all studies as the truth instead. So does "gain", for the last doubling of a learning curve.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.signal import lfilter
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsRegressor

from mlsel_plugin import Holdout, NestedCV
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.features.importance import Importance
from mlsel_plugin.features.learning_curve import Gain
from mlsel_plugin.features.subgroups import Subgroup
from mlsel_plugin.stats.metrics.scorers import SCORER_NAMES

ROWS, NEW_ROWS = 400, 20_000
SLOPES = {"strong": 2, "weak": 0.5, "noise": 0}
SHARES = np.array([25, 20, 15, 10, 10, 5, 5, 4, 3, 3]) / 100
CLASSIFIED = ("accuracy", "log_loss", "roc_auc")
CASES = ("rmse", "groups", "time", *CLASSIFIED, "t5 noise", "holdout", "one is worse")
COLUMNS = ("warned", "10 to 29 rows", "30 or more", *SLOPES, "weak, mean")


def draw(case: str, size: int, random: np.random.Generator) -> dict[str, Any]:
    """Return the rows of a study, with a column of 10 uneven subgroups and one of 2."""
    X, noise, rows = random.normal(size=(size, 3)), random.normal(size=size), np.arange(size)
    subgroups = {"ten": random.choice(10, size, p=SHARES), "two": random.integers(2, size=size)}
    roles = {}
    if case == "t5 noise":
        noise = random.standard_t(5, size)
    elif case == "groups":  # each has 10 rows and its own level, and lies wholly in one half of "two"
        roles["groups"], subgroups["two"] = rows // 10, subgroups["two"][rows // 10]
        noise += random.normal(size=size)[rows // 10]
    elif case == "time":  # "two" is then the earlier and the later rows
        roles["time"], subgroups["two"] = rows, rows >= 0.6 * size
        noise = lfilter([1], [1, -0.7], noise)
    elif case == "one is worse":
        noise *= np.where(subgroups["ten"] == 3, 2, 1)
    y = X @ list(SLOPES.values()) + noise
    return {"X": X, "y": y > 0 if case in CLASSIFIED else y, "subgroups": subgroups} | roles


def covers(part: Subgroup | Importance | Gain, truth: float) -> list[bool]:
    """Return whether the interval holds the truth, or nothing if there is no interval."""
    return [] if part.low is None or part.high is None else [part.low <= truth <= part.high]


def measure(case: str, studies: int) -> dict[str, list[bool]]:
    """Run the studies of one case, and return the hits and misses of each column."""
    metric, model = (case, LogisticRegression()) if case in CLASSIFIED else ("rmse", Ridge())
    protocol = Holdout(test=0.5) if case == "holdout" else NestedCV(5, 2)
    settings = {"candidates": {"model": model}, "metric": metric, "protocol": protocol, "importance": True}
    scorer, hits, weak = get_scorer(SCORER_NAMES.get(metric, metric)), defaultdict(list), []
    for seed in range(studies):
        random = np.random.default_rng(seed)
        done = run_study(study_of(**draw(case, ROWS, random), seed=seed, n_jobs=1, **settings))
        found, new = done.record.conclusions, draw(case, NEW_ROWS, random)
        hits["warned"].append(any(warning.code == "worse_subgroup" for warning in found.warnings))
        if case == "one is worse":
            continue
        score = abs(scorer(done.evidence.model, new["X"], new["y"]))
        for each in (each for own in found.subgroups.values() for each in own if each.rows >= 10):
            hits["10 to 29 rows" if each.rows < 30 else "30 or more"] += covers(each, score)
        truths = permutation_importance(
            done.evidence.model, new["X"], new["y"], scoring=scorer, n_repeats=1, random_state=seed
        ).importances_mean
        features = {each.feature: each for each in found.importance or ()}
        for position, name in enumerate(SLOPES):
            hits[name] += covers(features[position], truths[position])
        weak.append(features[1])
    for feature in weak:
        hits["weak, mean"] += covers(feature, float(np.mean([each.value or 0 for each in weak])))
    return hits


def show_gains(studies: int, cases: Sequence[str]) -> None:
    """Print how often the gain's interval holds the mean gain, and how often it lies above 0."""
    print("| case | model | mean gain | covered | called a gain |")
    for case, model in (
        ("rmse", Ridge()),
        ("rmse", KNeighborsRegressor()),
        ("groups", KNeighborsRegressor()),
        ("time", KNeighborsRegressor()),
        ("holdout", KNeighborsRegressor()),
        ("holdout", Ridge()),
        ("log_loss", LogisticRegression()),
    ):
        if case not in cases:
            continue
        protocol = Holdout(test=0.5) if case == "holdout" else NestedCV(5, 2)
        settings = {"candidates": {"model": model}, "protocol": protocol, "learning_curve": True, "n_jobs": 1}
        gains = []
        for seed in range(studies):
            rows = draw(case, ROWS, np.random.default_rng(seed)) | {"subgroups": None}
            metric = case if case in CLASSIFIED else "rmse"
            found = run_study(study_of(**rows, metric=metric, seed=seed, **settings)).record.conclusions
            gains.append(found.learning_curve.gain)
        truth = float(np.mean([gain.value for gain in gains]))
        covered = np.mean([covers(gain, truth) for gain in gains])
        clear = np.mean([gain.low > 0 for gain in gains])
        print(f"| {case} | {type(model).__name__} | {truth:.4f} | {covered:.1%} | {clear:.1%} |", flush=True)


def show_coverage(studies: int, cases: Sequence[str]) -> None:
    """Print a row for each case."""
    print(f"| case | {' | '.join(COLUMNS)} |")
    for case in cases:
        hits = measure(case, studies)
        cells = [f"{np.mean(hits[column]):.1%}" if hits[column] else "" for column in COLUMNS]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    studies = int(sys.argv[1]) if sys.argv[1:] else 200
    if sys.argv[2:3] == ["gain"]:
        show_gains(studies, sys.argv[3:] or CASES)
    else:
        show_coverage(studies, sys.argv[2:] or CASES)
