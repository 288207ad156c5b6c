"""Turn `scoring` into a study's metrics, and give the last search back in scikit-learn's terms."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer, get_scorer_names, make_scorer
from sklearn.neighbors import KNeighborsClassifier

from mlsel_plugin.api.result import Result
from mlsel_plugin.api.search_cv.arguments import Records
from mlsel_plugin.data.dataset import Column, Features
from mlsel_plugin.errors import MlselError, at
from mlsel_plugin.record.conclusions import Estimate
from mlsel_plugin.search.plan.estimators import last_step
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.stats.metrics.responses import Responses, Truth
from mlsel_plugin.stats.metrics.scorers import make_metric, sklearn_scorer

SINGLE = "score"  # scikit-learn's key for the only scorer
# A metric that is known by name gets its interval from the rows.
KNOWN_METHODS = {
    ClassifierMixin.score: "accuracy",
    KNeighborsClassifier.score: "accuracy",
    RegressorMixin.score: "r2",
}


class AdaptedScorer:
    """Gives a scorer what scikit-learn's search would, where a study has more weights or a plainer y."""

    def __init__(self, scorer: Any, ignores_weights: bool, records: Records | None) -> None:
        self.scorer, self.ignores_weights, self.records = scorer, ignores_weights, records
        # A study reads a scorer's name and direction from these.
        self.__name__ = getattr(getattr(scorer, "_score_func", scorer), "__name__", SINGLE)
        self._sign = getattr(scorer, "_sign", 1)

    def __call__(self, model: BaseEstimator, X: Features, y: Column, sample_weight: Column = None) -> float:
        if self.records:
            y = self.records(y)
        if sample_weight is None or self.ignores_weights:
            return float(self.scorer(model, X, y))
        return float(self.scorer(model, X, y, sample_weight=sample_weight))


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

    @cached_property
    def names(self) -> dict[str, str]:
        """The study's name for each key. There a loss is positive, and the chooser has its metric's name."""
        with at("scoring"):
            names = {self.chooser: make_metric(self.scorers[self.chooser]).name}
        for key in self.scorers:
            if key != self.chooser:
                name = key.removeprefix("neg_") or SINGLE
                while name in names.values():
                    name += "_"
                names[key] = name
        return names

    @property
    def settings(self) -> dict[str, Any]:
        """The settings `metric` and `metrics`."""
        others = {self.names[key]: each for key, each in self.scorers.items() if key != self.chooser}
        return {"metric": self.scorers[self.chooser], "metrics": others}

    def adapted(self, weighted: Container[str] | None, records: Records | None) -> Self:
        """Return the scorers for a study with a structured y, or with weights that are only for some keys."""
        scorers = dict(self.scorers)
        for key, scorer in self.scorers.items():
            ignores_weights = weighted is not None and key not in weighted
            if ignores_weights or records:
                scorers[key] = AdaptedScorer(get_scorer(for_sklearn(scorer)), ignores_weights, records)
        return replace(self, scorers=scorers)


def for_sklearn(scoring: Any, classes: list[Any] | None = None, positive: object = None) -> Any:
    """Return `scoring` with a scorer in place of each name that only mlsel knows."""
    if isinstance(scoring, Mapping):
        return {key: for_sklearn(each, classes, positive) for key, each in scoring.items()}
    if isinstance(scoring, list | tuple | set):
        has_own_names = any(isinstance(each, str) and each not in get_scorer_names() for each in scoring)
        return for_sklearn({name: name for name in scoring}, classes, positive) if has_own_names else scoring
    if not isinstance(scoring, str) or scoring in get_scorer_names():
        return scoring
    with at("scoring"):
        metric = make_metric(scoring)
    if f"neg_{scoring}" in get_scorer_names():
        return f"neg_{scoring}"
    methods = "predict" if metric.needs == ("prediction",) else ("decision_function", "predict_proba")
    return sklearn_scorer(metric) or make_scorer(
        _class_score, response_method=methods, name=scoring, classes=classes, pos_label=positive
    )


def _class_score(
    y: Column,
    given: Column,
    *,
    name: str,
    classes: list[Any],
    pos_label: object,
    sample_weight: Column = None,
) -> float:
    """Score labels, or the positive class's scores, by a built-in metric."""
    metric = make_metric(name)
    weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
    labels = np.union1d(classes, np.asarray(y).tolist())
    truth = Truth(np.ravel(y).astype(labels.dtype), weights, labels, pos_label)
    return metric(truth, Responses({metric.needs[0]: np.array(np.ravel(given).tolist())}))


def negated(estimate: Estimate) -> Estimate:
    """Return the estimate of a loss as that of scikit-learn's score, which is its negative."""
    values = {"value": estimate.value, "low": estimate.high, "high": estimate.low, "pooled": estimate.pooled}
    return estimate.model_copy(update={key: None if v is None else -v for key, v in values.items()})


def _own_score(estimator: BaseEstimator, space: Space) -> Any:
    """Return the metric that the estimator's `score` computes, whichever last step the space puts in."""
    choices = []
    with quiet_optuna(), suppress(Exception):  # planning refuses a faulty function, with the reason
        choices = [value for values in space.examples() for value in values.values()]
    steps = [last_step(each)[1] for each in (estimator, *choices)]
    methods = [getattr(type(step), "score", None) for step in steps if hasattr(step, "predict")]
    names = {KNOWN_METHODS.get(method) for method in methods}
    if len(names) == 1 and None not in names:
        return names.pop()
    return check_scoring(estimator)


class LastSearch:
    """The trials and fits of a study's last search."""

    def __init__(self, result: Result) -> None:
        self.result, self.record = result, result._record
        fold, trials, fits = self.record.folding.delivering, self.record.trials, self.record.fits
        self.n_splits = len(self.record.folding.inner[fold])
        self.trials = trials[trials["fold"] == fold]
        self.fits = fits[fits["fold"] == fold]

    @property
    def chosen(self) -> int:
        """The number of the chosen trial."""
        return int(self.trials["chosen"].argmax())

    @property
    def refit_seconds(self) -> float:
        """How long the fit of the delivered model took."""
        return float(self.fits.loc[self.fits["kind"] == "refit", "seconds"].sum())

    def thetas(self, space: Space) -> Iterator[dict[str, Any]]:
        """Yield each trial's θ with the objects themselves, where the record has only their labels."""
        asked = self.result.optuna_study(self.result.selected.candidate).trials
        for trial, labels in zip(asked, self.trials["params"], strict=True):
            try:
                yield space.propose(trial)  # type: ignore[arg-type]
            except Exception:  # a function that proposed nothing, or gave Optuna objects to choose from
                yield labels

    def outcomes(self, scoring: Scoring, error_score: float) -> Iterator[dict[str, Any]]:
        """Yield the times and scores of each trial on each split. Greater scores are better."""
        inner = self.fits[self.fits["kind"] == "inner"].to_dict("records")
        fits = {(fit["trial"], fit["split"]): fit for fit in inner}
        signs = {note.name: 1 if note.greater_is_better else -1 for note in self.record.setup.metrics}
        names = {key: scoring.names[key] for key in scoring.scorers}

        def scores(fit: dict[str, Any] | None, part: str) -> dict[str, float]:
            if fit is None or fit["status"] == "pruned":  # a pruned trial lacks its later fits
                return dict.fromkeys(names, float("nan"))
            if fit["status"] == "failed":
                return dict.fromkeys(names, error_score)
            return {key: signs[name] * fit[self.record.column(part, name)] for key, name in names.items()}

        for number, original in zip(self.trials["trial"], self.trials["duplicate_of"], strict=True):
            for split in range(self.n_splits):
                fit = fits.get((number if pd.isna(original) else original, split))
                yield {
                    "fit_time": fit["seconds"] if fit else 0.0,
                    "score_time": 0.0,  # a study times a fit and its scoring as one
                    "test_scores": scores(fit, "validation"),
                    "train_scores": scores(fit, "train"),
                }
