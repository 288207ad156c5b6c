"""How each search went, and which parameters mattered to it."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mlsel_plugin.data.libraries import parameter_importances
from mlsel_plugin.data.text import metric_name
from mlsel_plugin.record.searches import optuna_study
from mlsel_plugin.record.storage import Record
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import FAINT, INK, TEST, VALIDATION, Chart
from mlsel_plugin.search.plan.spaces import BRANCH

MOST_FOLDS = 10
MOST_PARAMETERS = 6
MOST_MARKS = 60
FEWEST_TRIALS = 6  # for importances
MOST_TRIALS = 1000  # for importances
TOP_TRIALS = 5  # the least that Optuna advises for PED-ANOVA
# The trials that have no score: their status, matplotlib's marker, the key's symbol, and the colour.
UNSCORED = (("pruned", "|", "|", INK), ("failed", "x", "\u00d7", TEST))


@dataclass(frozen=True)
class Progress:
    """The picture of one candidate's search."""

    chart: Chart
    importances: list[tuple[str, float]]


def progress(record: Record, candidate: str) -> Progress | None:
    """Draw a candidate's trials. Return None if it had nothing to search, or no trial was completed."""
    found = record.conclusions
    fold = record.folding.delivering
    trials = record.trials[record.trials["candidate"] == candidate]
    search = trials[trials["fold"] == fold]
    if len(search) < 2 or not search["chosen"].any():
        return None
    axes = drawing.new_axes()
    axes.locator_params("x", integer=True)
    complete = search[search["status"] == "complete"]
    key = [("●", VALIDATION, "trial"), ("━", VALIDATION, "best so far")]
    others = [other for other in trials["fold"].unique() if other != fold]
    for other in others[:MOST_FOLDS]:
        _best_so_far(axes, trials[trials["fold"] == other], found.greater_is_better, FAINT, 1)
    if others:
        some = f"{MOST_FOLDS} of {len(others):,} " if len(others) > MOST_FOLDS else ""
        key.append(("━", FAINT, f"in {some}outer folds"))
    _best_so_far(axes, search, found.greater_is_better, VALIDATION, 1.8)
    drawing.dots(axes, complete["trial"], complete["validation"], VALIDATION)
    (chosen,) = search[search["chosen"]].itertuples()
    drawing.ring(axes, chosen.trial, chosen.validation)
    key.append(("○", INK, "chosen"))
    notes = [
        drawing.frame_scores(axes, found, chosen.validation),
        drawing.sample_note(len(complete), drawing.MOST_DOTS, "complete trials"),
    ]
    for status, marker, symbol, color in UNSCORED:
        numbers = search.loc[search["status"] == status, "trial"]
        if len(numbers):
            _above_chart(axes, numbers, marker, color)
            key.append((symbol, color, status))
            notes.append(drawing.sample_note(len(numbers), MOST_MARKS, f"{status} trials"))
    svg = drawing.to_svg(axes, f"progress/{candidate}")
    note = " ".join(filter(None, notes))
    chart = Chart(candidate, svg, note, key, "trial", f"validation {metric_name(found.metric)}")
    return Progress(chart, importances(record, candidate, complete))


def _above_chart(axes: Axes, trials: pd.DataFrame, marker: str, color: str) -> None:
    """Mark, above the chart, the trials that have no score to compare."""
    drawing.dots(
        axes,
        trials,
        np.full(len(trials), 1.03),
        color,
        most=MOST_MARKS,
        marker=marker,
        alpha=1,
        markersize=5,
        markeredgewidth=1.2,
        transform=axes.get_xaxis_transform(),
        clip_on=False,
    )


def _best_so_far(axes: Axes, search: pd.DataFrame, greater_is_better: bool, color: str, width: float) -> None:
    """Draw the best score up to each trial, as steps."""
    scores = search["validation"].where(search["status"] == "complete")
    best = scores.cummax() if greater_is_better else scores.cummin()
    best = best.ffill()
    steps = np.flatnonzero(~best.duplicated() | (best.index == best.index[-1]))
    shown = steps[drawing.spaced(len(steps), 50)]
    axes.step(search["trial"].iloc[shown], best.iloc[shown], where="post", color=color, linewidth=width)


def importances(record: Record, candidate: str, complete: pd.DataFrame) -> list[tuple[str, float]]:
    """Return each parameter's importance, largest first. Nothing if the trials cannot rank them."""
    if len(complete) < FEWEST_TRIALS or complete["validation"].nunique() < 2:
        return []
    table = record.table("trials")
    assert table is not None
    positions = complete.index.to_numpy()
    sample = table.take(positions[drawing.sampled(len(positions), MOST_TRIALS)])
    study = optuna_study(Record(record.summary, {"trials": sample}.get), candidate, record.folding.delivering)
    varied: set[str] = set()
    for trial in study.trials:
        varied.update(name for name, values in trial.distributions.items() if not values.single())
    if len(varied) < 2:
        return []
    top_share = float(np.clip(TOP_TRIALS / len(sample), 0.1, 0.3))
    # It warns of conditional parameters that few trials have, which then simply count for little.
    with warnings.catch_warnings(action="ignore"):
        weights = parameter_importances(study, sorted(varied), top_share)
    return _as_shares(weights)


def _as_shares(weights: dict[str, float]) -> list[tuple[str, float]]:
    """Return each weight's share of their sum, largest first. The smallest of many are put together."""
    total = sum(weights.values())
    if total < 1e-12:
        return []
    shares = [
        ("branch of the space" if name == BRANCH else name, weight / total)
        for name, weight in weights.items()
    ]
    shares.sort(key=lambda item: (-item[1], item[0]))
    if len(shares) > MOST_PARAMETERS:
        rest = shares[MOST_PARAMETERS - 1 :]
        shares[MOST_PARAMETERS - 1 :] = [(f"{len(rest)} others", sum(share for _, share in rest))]
    return shares


def trial_counts(record: Record) -> dict[str, dict[str, int]]:
    """Count each candidate's trials by status, over all its searches."""
    counts = record.trials.groupby(["candidate", "status"]).size().unstack(fill_value=0)
    counts = counts.reindex(columns=["complete", "pruned", "failed"], fill_value=0)
    return dict(counts.to_dict("index"))
