"""Training, validation and test scores against a candidate's complexity."""

import json
import string
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mlsel_plugin.data.text import metric_name
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import CandidateNote
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import FAINT, INK, TEST, TRAINING, VALIDATION, Chart, Key
from mlsel_plugin.report.names import is_right_to_left, width

MOST_STEPS = 20
MOST_TICKS = 7
MOST_DOTS = 80
MOST_FOLD_MARKS = 25
AXIS_WIDTH = 36  # in letters


@dataclass(frozen=True)
class Scale:
    """A parameter along the x axis. Values that are not all numbers are evenly spaced."""

    name: str
    direction: int  # 1 if larger is more complex, -1 if it is simpler, and 0 if nobody said
    levels: dict[str, int]  # the place of each value's text; empty if the values are all numbers

    @classmethod
    def of(cls, note: CandidateNote, trials: pd.DataFrame) -> Self | None:
        """Return the scale of the first varied parameter in `complexity`, or else of the only numeric one."""
        varied = _varied(trials)
        for rank, entry in enumerate(note.complexity):
            name = entry.removeprefix("-")
            if name not in varied:
                continue
            if all(map(_is_number, varied[name].values())):
                return cls(name, direction=-1 if entry.startswith("-") else 1, levels={})
            complexities = {
                str(theta[name]): json.loads(text)[rank]
                for theta, text in zip(trials["params"], trials["complexity"], strict=True)
                if name in theta
            }
            order = sorted(complexities, key=lambda text: complexities[text])
            return cls(name, direction=1, levels=_numbered(order))

        numeric = [name for name, values in varied.items() if any(map(_is_number, values.values()))]
        if len(numeric) != 1:
            return None
        (name,) = numeric
        values = varied[name]
        if all(map(_is_number, values.values())):
            return cls(name, direction=0, levels={})
        order = sorted(values, key=lambda text: values[text] if _is_number(values[text]) else np.inf)
        return cls(name, direction=0, levels=_numbered(order))

    def place(self, theta: dict[str, Any]) -> float:
        """Return where θ lies on the axis, or NaN if it lacks this parameter."""
        if self.name not in theta:
            return np.nan
        value = theta[self.name]
        return float(self.levels[str(value)] if self.levels else value)

    @property
    def label(self) -> str:
        return f"{self.name} (more complex →)" if self.direction else self.name

    @property
    def ticks(self) -> dict[int, str]:
        """The levels that the axis names, by their places."""
        texts = list(self.levels)
        return {k: texts[k] for k in drawing.spaced(len(texts), MOST_TICKS)}

    @property
    def key(self) -> Key:
        """The letters that stand for the levels, if one of those would not fit under the axis."""
        texts = self.ticks.values()
        if all(_fits_under_axis(text, len(texts)) for text in texts):
            return []
        return [(letter, INK, text) for letter, text in zip(string.ascii_uppercase, texts, strict=False)]

    def axes(self, places: pd.Series) -> Axes:
        """Return new axes that suit these places, with the more complex end on the right."""
        axes = drawing.new_axes()
        if self.levels:
            letters = [letter for letter, _, _ in self.key]
            axes.set_xticks(list(self.ticks), letters or self.ticks.values())
            axes.set_xlim(-0.4, len(self.levels) - 0.6)
        elif places.min() > 0 and places.max() >= 100 * places.min():
            drawing.logarithmic(axes)
        elif (places % 1 == 0).all():
            axes.locator_params("x", integer=True, nbins=10 if places.max() < 100 else 5)
        axes.xaxis.set_inverted(self.direction < 0)
        return axes


def overfitting_curve(record: Record, candidate: str) -> Chart | None:
    """Draw the scores along the candidate's main parameter. Return None if it has no such parameter."""
    trials = record.trials[record.trials["candidate"] == candidate]
    trials = trials[(trials["status"] == "complete") & trials["duplicate_of"].isna()]
    scale = Scale.of(record.setup.candidates[candidate], trials)
    if scale is None:
        return None
    trials = trials.assign(x=trials["params"].map(scale.place))
    search = trials[trials["fold"] == record.folding.delivering]
    chosen = search[search["chosen"]]
    search = search.dropna(subset="x")
    if search.empty:
        return None
    found = record.conclusions
    axes = scale.axes(trials["x"].dropna())
    line = _best_at_each_value(search, found.greater_is_better)
    joined = not line.empty
    rest = search.drop(line.index)
    sample_note = drawing.sample_note(len(rest), MOST_DOTS, "other θ" if joined else "θ")
    rest = rest.iloc[drawing.sampled(len(rest), MOST_DOTS)]
    notes = []
    if not joined:
        axes.vlines(rest["x"], rest["train"], rest["validation"], color=FAINT, linewidth=1, zorder=1)
        notes.append("Each pair of dots is one θ. Other parameters vary too.")
    elif len(rest):
        notes.append("Lines join the θ that validates best at each value.")
    for column, color in (("train", TRAINING), ("validation", VALIDATION)):
        drawing.dots(axes, rest["x"], rest[column], color, alpha=0.3 if joined else 0.9)
        _line(axes, line["x"], line[column], color)

    key = [("●", TRAINING, "training"), ("●", VALIDATION, "validation")]
    meaning = _draw_test_scores(axes, record, candidate, scale, trials, line)
    if meaning:
        key.append(("◆", TEST, meaning))
    x = chosen["x"].item()
    validation = chosen["validation"].item()
    if np.isnan(x):
        notes.append(f"The chosen θ has no {scale.name}.")
    else:
        drawing.ring(axes, x, validation)
        key.append(("○", INK, "chosen"))
    notes += [sample_note, drawing.frame_scores(axes, found, validation)]
    svg = drawing.to_svg(axes, f"overfitting/{candidate}")
    note = " ".join(filter(None, notes))
    return Chart(candidate, svg, note, scale.key + key, scale.label, metric_name(found.metric))


def _best_at_each_value(search: pd.DataFrame, greater_is_better: bool) -> pd.DataFrame:
    """Return the trials that a line should join, or none if the trials are scattered.

    A line through scattered trials would show the other parameters' noise as if it were this one's effect.
    """
    has_few_values = search["x"].nunique() <= min(MOST_STEPS, len(search) / 2)
    if len(_varied(search)) != 1 and not has_few_values:
        return search[:0]
    ranked = search.sort_values("validation", ascending=not greater_is_better, kind="stable")
    return ranked.drop_duplicates("x").sort_values("x")


def _draw_test_scores(
    axes: Axes, record: Record, candidate: str, scale: Scale, trials: pd.DataFrame, line: pd.DataFrame
) -> str | None:
    """Draw the test scores that the record has, and return a note on what they are."""
    folds = record.conclusions.candidates[candidate].folds
    oracle = trials.dropna(subset=["oracle_test", "x"])
    if len(oracle):
        by_theta = oracle["oracle_test"].groupby(oracle["params"].map(str)).agg(["mean", "size"])
        along = by_theta.reindex(line["params"].map(str))
        if len(line) and (along["size"] == len(folds)).all():
            _line(axes, line["x"], along["mean"], TEST, marker="D")
            return "test" if len(folds) == 1 else "test (mean of folds)"
        points = pd.DataFrame({"x": oracle["x"], "test": oracle["oracle_test"]})
        meaning = "test (every θ)"
    else:
        scores = [(scale.place(fold.params), fold.test) for fold in folds if fold.params]
        points = pd.DataFrame(scores, columns=["x", "test"], dtype=float).dropna()
        meaning = "test (each fold's choice)" if len(folds) > 1 else "test"
    if len(folds) > MOST_FOLD_MARKS:  # such folds are too small for their scores to be read one by one
        points = points.groupby("x", as_index=False).mean()
        meaning += ", averaged by value"
    is_crowd = len(points) > 15  # it must not bury the curve
    alpha = 0.3 if is_crowd else 0.8
    size = 3.0 if is_crowd else 4.5
    drawing.dots(
        axes, points["x"], points["test"], TEST, marker="D", alpha=alpha, markersize=size, zorder=1.5
    )
    if len(points) > drawing.MOST_DOTS:
        meaning += f", {drawing.MOST_DOTS} of {len(points):,}"
    return meaning if len(points) else None


def _line(axes: Axes, x: pd.Series, y: pd.Series, color: str, marker: str = "o") -> None:
    shown = drawing.spaced(len(x), 200)
    marker = marker if len(x) <= 40 else ""
    axes.plot(x.to_numpy()[shown], y.to_numpy()[shown], color=color, marker=marker)


def _varied(trials: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the parameters that take several values, each with its values by their text."""
    values: dict[str, dict[str, Any]] = {}
    for theta in trials["params"]:
        for name, value in theta.items():
            values.setdefault(name, {})[str(value)] = value
    return {name: distinct for name, distinct in values.items() if len(distinct) > 1}


def _numbered(texts: list[str]) -> dict[str, int]:
    return {text: place for place, text in enumerate(texts)}


def _fits_under_axis(text: str, n_ticks: int) -> bool:
    return width(text) <= AXIS_WIDTH / n_ticks and text.isprintable() and not is_right_to_left(text)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
