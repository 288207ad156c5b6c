"""The model that ignores the features."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from mlsel_plugin.plan.plan import Plan


class _Commonest(DummyClassifier):  # type: ignore[misc]
    """Predicts the commonest class of all rows. Under leave-one-out, a fold's own could always be wrong."""

    def predict(self, X: Any) -> Any:
        return np.full(len(self.predict_proba(X)), self.constant[0])


def baseline_of(plan: Plan) -> Any:
    """Return the unfitted baseline that suits the task and the metric."""
    data = plan.data
    if data.task == "regression":
        return DummyRegressor(strategy="median" if plan.metric.name == "mae" else "mean")
    if data.classes is None or data.codes is None:
        return DummyClassifier()
    return _Commonest(constant=[data.classes[np.bincount(data.codes, data.weights).argmax()]])
