"""The estimator itself."""

import copy
import inspect
import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import TimeSeriesSplit
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import get_routing_for_object

from mlsel_plugin.api.calls import run
from mlsel_plugin.api.result import Result
from mlsel_plugin.api.search_cv.arguments import PARAMETERS, Records, checked_data, in_own_words, protocol_of
from mlsel_plugin.api.search_cv.draws import RandomizedSearch, draw_points
from mlsel_plugin.api.search_cv.scoring import LastSearch, Scoring, for_sklearn, negated
from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.settings import Settings, checked
from mlsel_plugin.data.dataset import Column, Features
from mlsel_plugin.data.splitting.schemes import Folds, whole_number
from mlsel_plugin.errors import MlselError, StudyFailed, at
from mlsel_plugin.models.delivered import detach
from mlsel_plugin.search.fitting.stages import TARGET
from mlsel_plugin.search.plan.estimators import last_step
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.search.searcher import WIDEST_ROUND

RANDOMIZED_TRIALS = 10  # the default of RandomizedSearchCV


class NestedSearchCV(BaseSearchCV):  # type: ignore[misc]
    """A search that stands where GridSearchCV or RandomizedSearchCV stood, and also tests its own choice.

    `fit` runs a study with one candidate, and logs it to MLflow as `mlsel.run` does. The search on all rows
    is scikit-learn's. The same search in each outer split gives `estimate_`.

    Parameters
    ----------
    estimator
        A scikit-learn regressor or classifier, or a pipeline that ends in one.
    space
        As for `Candidate`: lists of values, and SciPy or Optuna distributions. `param_grid` and
        `param_distributions` are other names for it.
    scoring
        As in scikit-learn, or mlsel's own names such as "pinball@0.9". By default the estimator's `score`.
        Of several, `refit` names the chooser.
    cv
        The splits that choose θ: a splitter, or a number of scikit-learn's folds, which are not shuffled. If
        `fit` is given `groups`, those folds keep each group whole. By default 5.
    outer_cv
        The splits that test the choice. By default they are drawn like `cv`. If `cv` repeats, draws at random
        or leaves rows out, the default is five shuffled folds.
    n_trials
        The number of θ that Optuna proposes. By default every point of a space of lists, and else 30.
    n_iter
        In place of `n_trials`: try the θ that RandomizedSearchCV draws with this `n_iter` and `random_state`.
        With `param_distributions` the default is 10.
    n_jobs
        Worker processes. By default 1, and -1 is one for each core.
    random_state
        The study's seed. By default 0.
    refit, return_train_score
        As in scikit-learn, but `refit` cannot be a function.
    error_score
        The score of a failed fit in `cv_results_`. Its θ is never chosen. "raise" raises after the study.
    verbose
        Above 0, always show the progress bar.
    pre_dispatch
        It has no effect: each worker gets the data once.
    settings
        Other keywords of `mlsel.run`, such as `{"experiment": "churn", "register": "churn"}`. It may also
        hold the `complexity` of a `Candidate`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, scorer_, n_splits_, refit_time_
        As in scikit-learn. `best_score_` chose θ, so it is too good to report.
    estimate_
        The score on new data: `value`, with the 95% interval from `low` to `high`. It has the sign of
        `best_score_`.
    result_
        The study's `Result`, in which a loss is positive.

    Examples
    --------
    >>> import mlsel_plugin as mlsel
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> search = mlsel.NestedSearchCV(SVC(), {"C": [0.01, 1]}, cv=2).fit(X, y)
    >>> search.best_params_
    {'C': 1}
    >>> search.estimate_.low < search.estimate_.value < search.estimate_.high
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        name: rules for name, rules in BaseSearchCV._parameter_constraints.items() if name != "cv"
    } | {"scoring": [str, callable, list, tuple, dict, None]}

    def __init__(
        self,
        estimator: BaseEstimator,
        space: Any = None,
        *,
        scoring: Any = None,
        cv: Folds | None = None,
        outer_cv: Folds | None = None,
        n_trials: int | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        refit: bool | str = True,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        param_grid: Any = None,
        param_distributions: Any = None,
        n_iter: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.space = space
        self.outer_cv = outer_cv
        self.n_trials = n_trials
        self.random_state = random_state
        self.param_grid = param_grid
        self.param_distributions = param_distributions
        self.n_iter = n_iter
        self.settings = settings

    def fit(self, X: Features, y: Column = None, **params: Any) -> Self:
        """Run the study. `params` may hold `groups`, `sample_weight` and the estimator's own arguments."""
        self._validate_params()
        given, settings = self._search_settings()
        with at("space"):
            space = Space.of(given)
        scoring = Scoring.of(self.scoring, self.refit, self.estimator, space)
        X, y = checked_data(X, y, is_classifier(self.estimator))
        roles, fit_params = self._routed(params)
        records = Records(y) if isinstance(y, np.ndarray) and y.dtype.names else None
        if records:
            y, fit_params[TARGET], settings["task"] = records.target, records, "regression"
        weighted = None if roles["sample_weight"] is None else self._weighted_keys()
        scoring = scoring.adapted(weighted, records)
        has_groups = roles["groups"] is not None
        protocol = protocol_of(self.cv, self.outer_cv, y, is_classifier(self.estimator), has_groups)
        if isinstance(protocol.outer, TimeSeriesSplit) and isinstance(protocol.inner, TimeSeriesSplit):
            roles["time"] = np.arange(len(y))
        if not has_groups:
            roles["groups"] = False  # as in scikit-learn, rows are split as they come, and nothing is asked
        name = type(last_step(self.estimator)[1]).__name__
        complexity = settings.pop("complexity", None)
        candidates = {name: Candidate(self.estimator, given, complexity=complexity, fit_params=fit_params)}
        with in_own_words():
            result = self._run(
                X, y, candidates=candidates, protocol=protocol, **roles, **scoring.settings, **settings
            )
        self._report_failures(result)
        self._keep(result, space, scoring)
        return self

    def _run(self, X: Features, y: Column, **keywords: Any) -> Result:
        return run(X, y, **keywords)

    def _search_settings(self) -> tuple[Any, dict[str, Any]]:
        """Return the space, and the settings of the study but for its candidate, protocol and metrics."""
        spaces = [
            each for each in (self.space, self.param_grid, self.param_distributions) if each is not None
        ]
        if len(spaces) != 1:
            raise MlselError("space: Give just one of space, param_grid and param_distributions.")
        if self.n_iter is not None and self.n_trials is not None:
            raise MlselError("n_iter: Give either n_iter or n_trials.")
        own = dict(self.settings or {})
        with at("settings"):
            for key in own:
                if key in PARAMETERS:
                    raise MlselError(f"It cannot hold {key}. Use the parameter {PARAMETERS[key]}.")
            if own.get("dry_run"):
                raise MlselError("A dry run fits nothing. Give dry_run to mlsel.run.")
            if "positive" in own:
                raise MlselError("A scorer has its own positive class. Give pos_label to make_scorer.")
            checked(Settings, {key: value for key, value in own.items() if key != "complexity"})
        stream = copy.deepcopy(self.random_state)  # before the seed is drawn from it
        seed = _seed(self.random_state)
        settings: dict[str, Any] = {"seed": seed, "n_jobs": self.n_jobs or 1}
        if self.verbose:
            settings["progress"] = True
        if self.n_iter is None and (self.param_distributions is None or self.n_trials is not None):
            return spaces[0], settings | {"trials": self.n_trials} | own
        if "sampler" in own:
            raise MlselError("settings: n_iter draws its own θ. To use a sampler, give n_trials.")
        with at("n_iter"):
            n_iter = whole_number(RANDOMIZED_TRIALS if self.n_iter is None else self.n_iter, 1)
        space, points = draw_points(spaces[0], n_iter, seed if self.random_state is None else stream)
        settings |= {"trials": len(points), "sampler": partial(RandomizedSearch, points)}
        if "pruner" not in own:  # nothing learns from a round, so a wide one keeps more workers busy
            settings["batch"] = WIDEST_ROUND
        return space, settings | own

    def _routed(self, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the groups and the weights, and the other arguments for the estimator's fit."""
        routed = self._get_routed_params_for_fit(params)
        for_fit, for_scores = dict(routed.estimator.fit), dict(routed.scorer.score)
        weights = for_scores.pop("sample_weight", None)
        if for_scores or (weights is not None and for_fit.pop("sample_weight", weights) is not weights):
            raise MlselError(
                "scoring: A scorer can be given only the sample_weight that the estimator is fitted with. "
                "Remove its other requests."
            )
        groups = routed.splitter.split.get("groups")
        return {"groups": groups, "sample_weight": weights}, for_fit

    def _get_scorers(self) -> tuple[Any, str]:
        """Let scikit-learn's search take mlsel's names of metrics too."""
        search = copy.copy(self)
        search.scoring = for_sklearn(self.scoring, *getattr(self, "_labels", ()))
        scorers: tuple[Any, str] = BaseSearchCV._get_scorers(search)
        return scorers

    def _weighted_keys(self) -> list[str] | None:
        """Return the keys of those of several scorers to which scikit-learn gives the weights."""
        scorers = getattr(self._get_scorers()[0], "_scorers", None)
        if scorers is None:
            return None
        return [key for key, scorer in scorers.items() if _takes_weights(scorer)]

    def _report_failures(self, result: Result) -> None:
        errors = result.fits["error"].dropna()
        if len(errors):
            message = (
                f"{len(errors):,} of {len(result.fits):,} fits failed in the study {result.run_id}. "
                f"The first error was {errors.iloc[0]}"
            )
            if self.error_score == "raise":
                raise StudyFailed(message)
            warnings.warn(message, FitFailedWarning, stacklevel=3)

    def _keep(self, result: Result, space: Space, scoring: Scoring) -> None:
        """Set the attributes of a fitted search."""
        search = LastSearch(result)
        for name in ("best_estimator_", "refit_time_", "feature_names_in_"):  # of an earlier fit
            if hasattr(self, name):
                delattr(self, name)
        if self.refit:
            self.best_estimator_, self.refit_time_ = detach(result.model), search.refit_seconds
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        outcomes = search.outcomes(scoring, np.nan if isinstance(self.error_score, str) else self.error_score)
        self.cv_results_ = self._format_results(list(search.thetas(space)), search.n_splits, list(outcomes))
        self.n_splits_, self.best_index_ = search.n_splits, search.chosen
        self.best_params_ = dict(result.selected.params)
        self.best_score_ = self.cv_results_[f"mean_test_{scoring.chooser}"][self.best_index_]
        self._labels = search.record.setup.data.classes, search.record.setup.data.positive
        scorers = self._get_scorers()[0]
        self.scorer_ = getattr(scorers, "_scorers", scorers)
        self.multimetric_ = isinstance(self.scorer_, dict)
        is_loss = not result._record.conclusions.greater_is_better
        self.estimate_ = negated(result.estimate) if is_loss else result.estimate
        self.result_ = result


def _takes_weights(scorer: Any) -> bool:
    if get_config()["enable_metadata_routing"]:
        return bool(get_routing_for_object(scorer).consumes("score", ["sample_weight"]))
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters


def _seed(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None or isinstance(random_state, Integral):
        return int(random_state or 0)
    return int(check_random_state(random_state).randint(2**31))
