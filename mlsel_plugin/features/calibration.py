"""Calibration: each trial learns one from its inner predictions, and the held-out rows test it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression

from mlsel_plugin.data.text import number
from mlsel_plugin.errors import MlselError
from mlsel_plugin.features.feature import Feature, HeldRows, Options, Section, Values
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.conclusions import Part
from mlsel_plugin.record.storage import RawRecord
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.plan import Plan, Postprocessor
from mlsel_plugin.stats.logistic import Coefficient, first_coefficient, platt_line
from mlsel_plugin.stats.metrics.held_out import HeldOut, HeldSplit
from mlsel_plugin.stats.metrics.responses import Array, Responses, Truth, ranking

LEAST_PROBABILITY = 1e-4  # a probability of 0 or 1 has no logit
# Within these, a calibration is not worth a line unless the study makes decisions.
FAIR_SLOPES = 0.75, 1 / 0.75
FAIR_INTERCEPTS = -0.25, 0.25
CURVES = {"sigmoid": "a sigmoid", "isotonic": "isotonic regression"}


class CalibrationOptions(Options):
    calibrate: Literal["sigmoid", "isotonic"] | None = None
    """Calibrate the probabilities: "sigmoid" or "isotonic"."""


class Calibration(Part):
    """How well the held-out probabilities hold. Ideally the slope is 1 and the intercept 0.

    A slope below 1 means that they are too extreme, and an intercept above 0 that they are too low. With more
    than two classes, these are about the probability of each row's likeliest class.
    """

    slope: Coefficient | None
    intercept: Coefficient | None

    @property
    def is_off(self) -> bool:
        """Whether either is far from its ideal, and by more than chance explains."""
        return _is_off(self.slope, 1, FAIR_SLOPES) or _is_off(self.intercept, 0, FAIR_INTERCEPTS)


@dataclass(frozen=True)
class Calibrator(Postprocessor):
    """Fits a curve for each class, or of two classes for the positive one."""

    curve: str
    sources: tuple[str, str]  # it reads the first of these responses that the model gives

    gives_probabilities = True

    @property
    def takes_scores(self) -> bool:
        return True

    def fit(self, truth: Truth, responses: Responses, earlier: Decision | None) -> Decision:
        assert truth.classes is not None
        decision = Decision(next(filter(responses.has, self.sources)))
        columns = decision.columns(responses[decision.source], truth.positive_column).T
        labels = truth.classes if truth.positive is None else [truth.positive]
        pairs = [
            (column, (truth.y == label).astype(float)) for column, label in zip(columns, labels, strict=True)
        ]
        if self.curve == "sigmoid":
            return replace(decision, lines=[platt_line(*pair, truth.row_weights) for pair in pairs])
        curves = [IsotonicRegression().fit(*pair, truth.weights) for pair in pairs]
        knots = [[curve.X_thresholds_.tolist(), curve.y_thresholds_.tolist()] for curve in curves]
        return replace(decision, knots=knots)


class CalibrationFeature(Feature[Calibration | None]):
    """It is measured wherever there are probabilities, whether or not they were calibrated."""

    name = "calibration"
    result_type = Calibration
    options = CalibrationOptions
    needs_rows = True
    may_be_absent = True

    def is_on(self, settings: Values) -> bool:
        return True

    def check(self, plan: Plan, settings: Values) -> None:
        if settings["calibrate"] and plan.data.classes is None:
            raise MlselError("calibrate: It is for classification with one target. Remove it.")

    def step(self, plan: Plan, settings: Values) -> Calibrator | None:
        if not settings["calibrate"]:
            return None
        # It reads scores where there are some, as scikit-learn's does. An average of models has none.
        sources = ("proba", "score") if plan.final == "average" else ("score", "proba")
        return Calibrator(settings["calibrate"], sources)

    def learns(self, settings: Values) -> bool:
        return bool(settings["calibrate"])

    def summarize(self, record: RawRecord, rows: HeldRows) -> Calibration | None:
        held = rows.procedure
        was_fitted_to_these_rows = record.setup.settings["calibrate"] and not record.folding.outer
        has_probabilities = held.splits and all(split.responses.has("proba") for split in held.splits)
        if not has_probabilities or was_fitted_to_these_rows:
            return None
        return measure_calibration(held)

    def describe(self, result: Calibration | None, summary: Summary) -> Section:
        section = Section("Calibration")
        curve = summary.setup.settings["calibrate"]
        if curve:
            section.methods.append(
                f"Probabilities were calibrated by {CURVES[curve]}, fitted to each trial's pooled validation "
                "predictions."
            )
        if result is None:
            return section
        settings, positive = summary.setup.settings, summary.setup.data.positive
        line, parts = wording(result, positive), _parts(result)
        if parts:
            section.methods.append(
                f"The held-out probabilities{_subject(positive)} had a calibration {' and '.join(parts)}."
            )
        if result.is_off and not curve:
            line += ". Before you use the probabilities, set calibrate"
        elif result.is_off:
            line += ". They are still off: try the other curve, or none"
        if result.is_off or any(settings[name] is not None for name in ("calibrate", "costs", "threshold")):
            section.answer.append(("Calibration", line))
        return section

    def run_metrics(self, result: Calibration | None) -> dict[str, float]:
        if result is None:
            return {}
        return {f"calibration_{name}": own.value for name, own in result if own}


def measure_calibration(held: HeldOut) -> Calibration:
    """Return the slope and the intercept of a model's probabilities on these rows."""
    proba, came_true = map(np.concatenate, zip(*map(_forecasts, held.splits), strict=True))
    logits = logit(proba.astype(float).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
    ones, weights = np.ones(len(logits)), held.truth.row_weights
    observed = came_true.astype(float), weights / weights.max(), held.units
    return Calibration(
        slope=first_coefficient(np.column_stack([logits, ones]), *observed, offset=0),
        intercept=first_coefficient(ones[:, None], *observed, offset=logits),
    )


def wording(result: Calibration, positive: object) -> str:
    """Give the slope and the intercept, beside their ideals."""
    parts = _parts(result)
    if not parts:
        return "it cannot be measured"
    return f"{', '.join(parts)}{_subject(positive)}; ideal is a slope of 1 and an intercept of 0"


def _parts(result: Calibration) -> list[str]:
    return [
        f"{name} {number(own.value)} ({number(own.low)} to {number(own.high)})" for name, own in result if own
    ]


def _subject(positive: object) -> str:
    return " of the likeliest class" if positive is None else ""


def _forecasts(split: HeldSplit) -> tuple[Array, Array]:
    """Return each row's probability of the positive or else the likeliest class, and whether it has that."""
    truth = split.truth
    if truth.positive is not None:
        return ranking(truth, split.responses, ("proba",)), truth.y == truth.positive
    proba = split.responses["proba"]
    return proba.max(axis=1), proba.argmax(axis=1) == truth.column_of(truth.y)


def _is_off(found: Coefficient | None, ideal: float, fair: tuple[float, float]) -> bool:
    """Return whether it is far from the ideal, and by more than chance explains."""
    if found is None:
        return False
    return not fair[0] <= found.value <= fair[1] and not found.low <= ideal <= found.high
