"""The cases of the simulation, and one simulated study of a case."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import sklearn

from benchmarks.coverage import populations as pop
from benchmarks.coverage.learners import Classifier, Regressor
from mlsel_plugin import Candidate, Holdout, NestedCV
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import study_of
from mlsel_plugin.record.held_out import held_out_models
from mlsel_plugin.record.making import raw_record
from mlsel_plugin.record.searches import Searches
from mlsel_plugin.search import procedure
from mlsel_plugin.search.execution.inline import Inline
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.stats.metrics.responses import ModelResponses, Truth
from mlsel_plugin.stats.metrics.scorers import make_metric

NEW_ROWS = 20_000
SIZES = {"ridge": [0.3, 30], "logistic": [1, 10], "tree": [2, 15], "neighbours": [1, 9], "boosting": [8]}
SIZES["log-linear"] = [0.3, 30]
BLEND = {"blend": True}
SHARES = "average_precision precision recall specificity precision@0.05"


@dataclass(frozen=True)
class Case:
    """`learners` are a kind and the columns that it sees. One kind alone means two equal candidates."""

    population: Callable
    rows: int
    learners: str | tuple
    metrics: str
    protocol: object = field(default_factory=NestedCV)
    settings: dict = field(default_factory=dict)

    @property
    def has_equal_candidates(self):
        return isinstance(self.learners, str)

    def draw(self, random, rows):
        return (pop.twice(self.population) if self.has_equal_candidates else self.population)(random, rows)

    def candidates(self, columns):
        model = Regressor if make_metric(self.metrics.split()[0]).task == "regression" else Classifier
        if self.has_equal_candidates:
            halves = [(0, columns // 2), (columns // 2, columns)]
            learners = [(self.learners, *half, SIZES[self.learners]) for half in halves]
        else:
            learners = self.learners
        return {
            name: Candidate(model(kind, start, stop), {"size": sizes})
            for name, (kind, start, stop, sizes) in zip("ab", learners, strict=True)
        }


# The constants of the method "rows" were set on these cases.
TUNING = {
    "ridge": Case(pop.linear(), 100, "ridge", "mse mae r2"),
    "logistic": Case(pop.classes(), 300, "logistic", "log_loss error_rate roc_auc"),
    "tree": Case(pop.classes(), 200, "tree", "error_rate brier"),
    "neighbours": Case(pop.classes(), 150, "neighbours", "error_rate roc_auc"),
    "no-signal": Case(pop.classes(np.zeros(5)), 100, "logistic", "roc_auc error_rate"),
    "rare-class": Case(pop.classes(intercept=-3.95), 400, "logistic", "log_loss error_rate roc_auc"),
    "wide": Case(pop.linear(120), 60, "ridge", "mse"),
    "groups": Case(pop.grouped(5), 150, "ridge", "rmse"),
    "t3-noise": Case(pop.heavy_tailed, 100, "ridge", "mse"),
    "one-split": Case(pop.classes(), 400, "logistic", "log_loss accuracy roc_auc f1", Holdout()),
    "breast-cancer": Case(pop.resampled("breast_cancer"), 300, "logistic", "accuracy log_loss"),
}
# These played no part in that.
CHECKING = {
    "ridge-500": Case(pop.linear(), 500, "ridge", "rmse r2"),
    "regression-tree": Case(pop.curved, 200, "tree", "mse"),
    "boosting": Case(pop.curved, 200, "boosting", "rmse"),
    "weights": Case(pop.weighted, 200, "ridge", "mse"),
    "repeats": Case(pop.linear(), 100, "ridge", "mse", NestedCV(5, 3, repeats=2)),
    "leave-one-out": Case(pop.linear(), 40, "ridge", "mse", NestedCV("loo", 2)),
    "leave-group-out": Case(pop.grouped(8), 192, "ridge", "rmse", NestedCV("loo", 2)),
    "one-split-tree": Case(pop.curved, 400, "tree", "rmse r2", Holdout()),
    "series": Case(pop.series, 300, "ridge", "mse"),
    "wages": Case(pop.resampled("wages"), 300, "ridge", "rmse mae"),
    "credit": Case(pop.resampled("credit"), 300, "logistic", "brier balanced_accuracy f1"),
    "digits": Case(pop.resampled("digits"), 300, "neighbours", "accuracy balanced_accuracy"),
    "few-positives": Case(pop.classes(intercept=-3.5), 250, "logistic", SHARES),
    "near-perfect": Case(pop.classes(8 * pop.SLOPES, intercept=-14), 200, "logistic", SHARES),
    "one-split-shares": Case(pop.classes(intercept=-2), 500, "logistic", SHARES, Holdout()),
    "claims": Case(pop.claims, 300, "log-linear", "poisson tweedie@1.5"),
    "amounts": Case(pop.amounts, 200, "log-linear", "gamma mape pinball@0.9"),
    "blend-ridge": Case(pop.linear(), 100, "ridge", "mse", settings=BLEND),
    "blend-trees": Case(pop.curved, 200, "tree", "rmse", NestedCV(5, 3), BLEND),
    "blend-logistic": Case(pop.classes(), 200, "logistic", "log_loss error_rate", settings=BLEND),
}
PENALTIES = [0.1, 3, 100]
DIFFERENT = {
    "ten-features-or-nine": Case(
        pop.ten_small_slopes, 500, (("ridge", 0, 10, PENALTIES), ("ridge", 0, 9, PENALTIES)), "mse"
    ),
    "logistic-or-tree": Case(
        pop.classes(np.full(10, 2 / 10**0.5)),
        200,
        (("logistic", 0, 10, [0.1, 1, 10]), ("tree", 0, 10, [2, 15])),
        "error_rate",
    ),
    "strong-or-weak-features": Case(
        pop.classes(np.repeat([3, 2], 5) / 10**0.5),
        300,
        (("logistic", 0, 5, [0.1, 1, 10]), ("logistic", 5, 10, [0.1, 1, 10])),
        "log_loss",
    ),
}
CASES = TUNING | CHECKING | DIFFERENT


def simulate(name, seed):
    """Run one study. Return its facts, its models' held-out rows, and the delivered model's true scores."""
    case, random = CASES[name], np.random.default_rng([seed, *name.encode()])
    data, (metric, *others) = case.draw(random, case.rows), case.metrics.split()
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        candidates = case.candidates(data["X"].shape[1])
        study = study_of(
            **{"groups": False} | data,  # rows drawn with replacement repeat, but are independent
            candidates=candidates,
            protocol=case.protocol,
            metric=metric,
            metrics=others,
            seed=seed,
            n_jobs=1,
            **case.settings,
        )
        with quiet_optuna():
            evidence = procedure.gather_evidence(study.plan, Inline(study.plan))
        record = raw_record(study.name, study.plan, describe(study), study.findings, evidence)
        scores = _true_scores(case, study, evidence.model, random) if case.has_equal_candidates else {}
    return record.summary, held_out_models(record, Searches(record)), scores


def _true_scores(case, study, model, random):
    new, data = case.draw(random, NEW_ROWS), study.plan.data
    truth = Truth(new["y"], new.get("sample_weight"), data.classes, data.positive)
    responses = ModelResponses(model, lambda: new["X"], truth)
    return {metric.name: metric(truth, responses) for metric in study.plan.metrics}
