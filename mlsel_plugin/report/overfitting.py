"""Training, validation and test scores against a candidate's complexity."""

import json
import string
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import CandidateNote
from mlsel_plugin.report import drawing
from mlsel_plugin.report.drawing import FAINT, INK, TEST, TRAINING, VALIDATION, Chart, Key
from mlsel_plugin.report.names import is_right_to_left, width
from mlsel_plugin.report.scores import delivering_fold, frame_scores
from mlsel_plugin.report.wording import metric_name

MOST_STEPS, MOST_TICKS, MOST_DOTS, MOST_FOLD_MARKS = 20, 7, 80, 25
AXIS_WIDTH = 36  # in letters


@dataclass(frozen=True)
class Scale:
    """A parameter along the x axis. Values that are not all numbers are evenly spaced."""

    name: str
    direction: int  # 1 if larger is more complex, -1 if it is simpler, and 0 if nobody said
    levels: dict[str, int]

    @classmethod
    def of(cls, note: CandidateNote, trials: pd.DataFrame) -> Self | None:
        values = _values(trials)
        for rank, entry in enumerate(note.complexity):
            if len(values.get(name := entry.removeprefix("-"), ())) > 1:
                if all(map(_is_number, values[name].values())):
                    return cls(name, 1 if name == entry else -1, {})
                places = {
                    str(theta[name]): json.loads(text)[rank]
                    for theta, text in zip(trials["params"], trials["complexity"], strict=True)
                    if name in theta
                }
                return cls(name, 1, _numbered(sorted(places, key=places.__getitem__)))
        numeric = [
            name for name, own in values.items() if len(own) > 1 and any(map(_is_number, own.values()))
        ]
        if len(numeric) != 1:
            return None
        own = values[numeric[0]]
        order = sorted(own, key=lambda text: own[text] if _is_number(own[text]) else np.inf)
        return cls(numeric[0], 0, {} if all(map(_is_number, own.values())) else _numbered(order))

    def place(self, theta: dict[str, Any]) -> float:
        if self.name not in theta:
            return np.nan
        return float(self.levels[str(theta[self.name])] if self.levels else theta[self.name])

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
        if all(
            width(t) <= AXIS_WIDTH / len(texts) and t.isprintable() and not is_right_to_left(t) for t in texts
        ):
            return []
        return [(letter, INK, text) for letter, text in zip(string.ascii_uppercase, texts, strict=False)]

    def axes(self, places: pd.Series) -> Axes:
        axes = drawing.new_axes()
        if self.levels:
            axes.set_xticks(list(self.ticks), [letter for letter, _, _ in self.key] or self.ticks.values())
            axes.set_xlim(-0.4, len(self.levels) - 0.6)
        elif places.min() > 0 and places.max() >= 100 * places.min():
            drawing.logarithmic(axes)
        elif (places % 1 == 0).all():
            axes.locator_params("x", integer=True, nbins=10 if places.max() < 100 else 5)
        axes.xaxis.set_inverted(self.direction < 0)
        return axes


def overfitting_curve(record: Record, candidate: str) -> Chart | None:
    """Draw the scores along the candidate's main parameter. Return None if it has no such parameter."""
    trials = record.trials
    trials = trials[
        (trials["candidate"] == candidate) & (trials["status"] == "complete") & trials["duplicate_of"].isna()
    ]
    if (scale := Scale.of(record.setup.candidates[candidate], trials)) is None:
        return None
    trials = trials.assign(x=trials["params"].map(scale.place))
    search = trials[trials["fold"] == delivering_fold(record)]
    chosen, search = search[search["chosen"]], search.dropna(subset="x")
    if search.empty:
        return None
    found = record.conclusions
    axes = scale.axes(trials["x"].dropna())
    ranked = search.sort_values("validation", ascending=not found.greater_is_better, kind="stable")
    # A line through scattered trials would show the other parameters' noise as if it were this one's effect.
    is_alone = sum(len(own) > 1 for own in _values(search).values()) == 1
    joined = is_alone or search["x"].nunique() <= min(MOST_STEPS, len(search) / 2)
    line = ranked.drop_duplicates("x").sort_values("x") if joined else ranked[:0]
    rest = search.drop(line.index)
    sample = drawing.sample_note(len(rest), MOST_DOTS, "other θ" if joined else "θ")
    rest = rest.iloc[drawing.sampled(len(rest), MOST_DOTS)]
    if not joined:
        axes.vlines(rest["x"], rest["train"], rest["validation"], color=FAINT, linewidth=1, zorder=1)
    for column, color in (("train", TRAINING), ("validation", VALIDATION)):
        drawing.dots(axes, rest["x"], rest[column], color, alpha=0.3 if joined else 0.9)
        _line(axes, line["x"], line[column], color)
    notes = ["Lines join the θ that validates best at each value."] if joined and len(rest) else []
    notes += [] if joined else ["Each pair of dots is one θ. Other parameters vary too."]
    key = [("●", TRAINING, "training"), ("●", VALIDATION, "validation")]
    if tests := _tests(axes, record, candidate, scale, trials, line):
        key.append(("◆", TEST, tests))
    x, validation = chosen["x"].item(), chosen["validation"].item()
    if np.isnan(x):
        notes.append(f"The chosen θ has no {scale.name}.")
    else:
        drawing.ring(axes, x, validation)
        key.append(("○", INK, "chosen"))
    notes += [sample, frame_scores(axes, found, validation)]
    svg, note = drawing.to_svg(axes, f"overfitting/{candidate}"), " ".join(filter(None, notes))
    return Chart(candidate, svg, note, scale.key + key, scale.label, metric_name(found.metric))


def _tests(
    axes: Axes, record: Record, candidate: str, scale: Scale, trials: pd.DataFrame, line: pd.DataFrame
) -> str | None:
    """Draw the test scores that the record has, and return a note on what they are."""
    folds = record.conclusions.candidates[candidate].folds
    if len(oracle := trials.dropna(subset=["oracle_test", "x"])):
        by_theta = oracle["oracle_test"].groupby(oracle["params"].map(str)).agg(["mean", "size"])
        along = by_theta.reindex(line["params"].map(str))
        if len(line) and (along["size"] == len(folds)).all():
            _line(axes, line["x"], along["mean"], TEST, marker="D")
            return "test" if len(folds) == 1 else "test (mean of folds)"
        points, meaning = oracle[["x", "oracle_test"]].set_axis(["x", "test"], axis=1), "test (every θ)"
    else:
        scores = [(scale.place(f.params), f.test) for f in folds if f.params and f.test is not None]
        points = pd.DataFrame(scores, columns=["x", "test"]).dropna()
        meaning = "test (each fold's choice)" if len(folds) > 1 else "test"
    if len(folds) > MOST_FOLD_MARKS:  # such folds are too small for their scores to be read one by one
        points, meaning = points.groupby("x", as_index=False).mean(), f"{meaning}, averaged by value"
    alpha, size = (0.3, 3.0) if len(points) > 15 else (0.8, 4.5)  # a crowd must not bury the curve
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


def _values(trials: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return each parameter's distinct values, by their text."""
    values: dict[str, dict[str, Any]] = {}
    for theta in trials["params"]:
        for name, value in theta.items():
            values.setdefault(name, {})[str(value)] = value
    return values


def _numbered(texts: list[str]) -> dict[str, int]:
    return {text: place for place, text in enumerate(texts)}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
