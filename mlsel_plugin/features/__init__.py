"""The parts of a study that a setting asks for. Each is one module, and is registered here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mlsel_plugin.errors import MlselError
from mlsel_plugin.features.calibration import CalibrationFeature
from mlsel_plugin.features.constraint import ConstraintFeature
from mlsel_plugin.features.effects import EffectsFeature
from mlsel_plugin.features.feature import Feature, Section, Values
from mlsel_plugin.features.gate import GateFeature
from mlsel_plugin.features.importance import ImportanceFeature
from mlsel_plugin.features.learning_curve import LearningCurveFeature
from mlsel_plugin.features.ranges import RangesFeature
from mlsel_plugin.features.subgroups import SubgroupsFeature
from mlsel_plugin.features.threshold import ThresholdFeature
from mlsel_plugin.record.conclusions import Conclusions
from mlsel_plugin.record.summary import Summary
from mlsel_plugin.search.plan.plan import Analysis, Plan, Postprocessor

# Postprocessors follow the model in this order, and results are shown in it.
FEATURES: list[Feature[Any]] = [
    CalibrationFeature(),
    ThresholdFeature(),
    RangesFeature(),
    ConstraintFeature(),
    SubgroupsFeature(),
    ImportanceFeature(),
    EffectsFeature(),
    LearningCurveFeature(),
    GateFeature(),
]


def asked_for(settings: Values) -> list[Feature[Any]]:
    """Return the features that a study with these settings has."""
    return [feature for feature in FEATURES if feature.is_on(settings)]


def with_steps(plan: Plan, settings: Values) -> Plan:
    """Check that each feature can serve the study, and return the plan with their steps."""
    steps = []
    for feature in asked_for(settings):
        feature.check(plan, settings)
        step = feature.step(plan, settings)
        if isinstance(step, Analysis) and not plan.folding.outer:
            raise MlselError(
                f"{step.name}: It is measured on test rows, and there are none. Set a test fraction."
            )
        steps.append(step)
    return replace(
        plan,
        postprocessors=tuple(step for step in steps if isinstance(step, Postprocessor)),
        analyses=tuple(step for step in steps if isinstance(step, Analysis)),
    )


def sections(summary: Summary) -> dict[str, Section]:
    """Return the description of each of a study's features, by name."""
    return {
        feature.name: feature.describe(feature.result(summary.conclusions), summary)
        for feature in asked_for(summary.setup.settings)
    }


def results(found: Conclusions) -> Iterator[tuple[Feature[Any], Any]]:
    """Yield each feature that has a result among these conclusions, with that result."""
    for feature in FEATURES:
        result = feature.result(found)
        if result is not None:
            yield feature, result
