"""Refuse a threshold or a calibration that the study could not learn or apply."""

from sklearn.base import BaseEstimator

from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.search.plan.estimators import last_step
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.stats.metrics.costs import COST
from mlsel_plugin.stats.metrics.responses import gives
from mlsel_plugin.stats.metrics.thresholds import label_metric


def check_decisions(plan: Plan) -> None:
    """Check `threshold` and `calibrate` against the data and the metrics."""
    if not plan.decides:
        return
    with at("calibrate" if plan.threshold is None else "threshold"):
        if plan.data.classes is None:
            raise MlselError("It is for classification with one target. Remove it.")
        is_for_cost = plan.threshold == "tune" and getattr(label_metric(plan.metrics), "name", "") == COST
        if plan.threshold is not None and not plan.data.is_binary and not (plan.costs and is_for_cost):
            raise MlselError(
                f"It parts two classes, and this target has {len(plan.data.classes)}. Remove it. Or set it "
                'to "tune" and choose by costs: each row then gets the class of least expected cost.'
            )
        if plan.threshold == "tune" and label_metric(plan.metrics) is None:
            raise MlselError(
                f'"{plan.metric.name}" does not depend on a threshold, so there is nothing to tune it for. '
                'Give costs, or choose by a metric of labels such as "f1".'
            )
        if scorer := next((metric for metric in plan.metrics if metric.scorer), None):
            raise MlselError(
                f'It is learned after the fits, and the scorer "{scorer.name}" needs the model itself. '
                "Make that scorer with sklearn.metrics.make_scorer."
            )


def check_can_decide(plan: Plan, model: BaseEstimator) -> None:
    """Refuse a model that gives nothing to calibrate or to compare with the threshold."""
    kind, classes = type(last_step(model)[1]).__name__, plan.data.classes
    if gives(model, "proba", classes):
        return
    if not gives(model, "score", classes):
        raise MlselError(
            f"{kind} gives neither probabilities nor scores, which a threshold or a calibration needs. Use "
            "another model."
        )
    if not plan.data.is_binary and not plan.calibrate:
        raise MlselError(f"{kind} gives no probabilities, which an expected cost needs. Set calibrate.")
    if plan.threshold not in (None, "tune") and not plan.calibrate:
        raise MlselError(
            f"{kind} gives no probabilities to compare with the threshold. Set calibrate, or set "
            'threshold to "tune".'
        )
