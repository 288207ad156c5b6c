"""Turn `scoring` into a study's metrics, and give scores back with scikit-learn's signs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.neighbors import KNeighborsClassifier

from mlsel_plugin.errors import MlselError
from mlsel_plugin.plan.plan import last_step
from mlsel_plugin.plan.spaces import Space
from mlsel_plugin.record.answer import Estimate
from mlsel_plugin.search.samplers import quiet_optuna

SINGLE = "score"  # scikit-learn's key for the only scorer
# A metric that is known by name gets its interval from the rows.
KNOWN_METHODS = {
    ClassifierMixin.score: "accuracy",
    KNeighborsClassifier.score: "accuracy",
    RegressorMixin.score: "r2",
}


@dataclass(frozen=True)
class Scoring:
    """Scorers or their names, by their keys in `cv_results_`, and the key of the one that chooses."""

    scorers: dict[str, Any]
    chooser: str

    @classmethod
    def of(cls, scoring: Any, refit: object, estimator: BaseEstimator, space: Space) -> Self:
        """Read `scoring` and `refit`. Refuse them unless one scorer chooses."""
        if callable(refit):
            raise MlselError(
                "refit: A function cannot choose here, as every outer split must choose by a rule that is "
                "recorded. For the simplest θ near the best, give settings such as "
                '{"rule": "one_se", "complexity": ["-alpha"]}.'
            )
        if scoring is None:
            return cls({SINGLE: _own_score(estimator, space)}, SINGLE)
        if callable(scoring) and isinstance(refit, str):
            raise MlselError("scoring: A function must return one score. For several, give {name: scorer}.")
        if callable(scoring) or isinstance(scoring, str):
            return cls({SINGLE: scoring}, SINGLE)
        scorers = dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in scoring}
        if not isinstance(refit, str) or refit not in scorers:
            raise MlselError(
                f"refit: With several scorers, name the one that chooses: {', '.join(map(str, scorers))}."
            )
        return cls(scorers, refit)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings `metric` and `metrics`."""
        others = {self.name(key, ""): each for key, each in self.scorers.items() if key != self.chooser}
        return {"metric": self.scorers[self.chooser], "metrics": others}

    def name(self, key: str, choosing_metric: str) -> str:
        """Return a scorer's name in the study, where a loss is positive."""
        return choosing_metric if key == self.chooser else key.removeprefix("neg_")


def negated(estimate: Estimate) -> Estimate:
    """Return the estimate of a loss as that of scikit-learn's score, which is its negative."""
    values = {"value": estimate.value, "low": estimate.high, "high": estimate.low, "pooled": estimate.pooled}
    return estimate.model_copy(update={key: None if v is None else -v for key, v in values.items()})


def _own_score(estimator: BaseEstimator, space: Space) -> Any:
    """Return the metric that the estimator's `score` computes, whichever last step the space puts in."""
    choices = []
    with quiet_optuna(), suppress(Exception):  # planning refuses a faulty function, with the reason
        choices = [value for values in space.examples() for value in values.values()]
    models = [last for each in (estimator, *choices) if hasattr(last := last_step(each)[1], "predict")]
    names = {KNOWN_METHODS.get(getattr(type(model), "score", None)) for model in models}
    return (names.pop() if len(names) == 1 else None) or check_scoring(estimator)
