"""Turn one job into its outcome."""

import math
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mlsel_plugin.data.dataset import Rows, take
from mlsel_plugin.errors import one_line
from mlsel_plugin.models.decisions import DecidingClassifier, Decision
from mlsel_plugin.models.wrappers import AverageClassifier, AverageRegressor
from mlsel_plugin.search.fitting.baseline import baseline_of
from mlsel_plugin.search.fitting.conditions import convergence_flag
from mlsel_plugin.search.fitting.importance import importance
from mlsel_plugin.search.fitting.shortcuts import Shortcuts
from mlsel_plugin.search.fitting.stages import Chain, SplitId, Stager
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.bootstrap import FEW_RESAMPLES, bootstrap_samples
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.responses import METHODS, Array, Floats, ModelResponses, Responses, Truth


@dataclass(frozen=True)
class _Scored:
    """A fitted model and one set of rows to score it on. A shortcut gives no model and no raw rows."""

    truth: Truth
    responses: Responses
    model: Any = None
    raw: Callable[[], Any] = lambda: None

    def followed_by(self, decision: Decision) -> "_Scored":
        """Return the same rows, with the model in the form in which it is delivered."""
        assert self.truth.classes is not None
        model = DecidingClassifier(self.model, decision, self.truth.classes, self.truth.positive)
        return _Scored(self.truth, ModelResponses(model, self.raw, self.truth), model, self.raw)

    def score(self, metric: Metric, sample: Rows | None = None) -> float:
        if sample is None:
            if metric.scorer:
                return metric.of_model(self.model, self.raw(), self.truth)
            return metric(self.truth, self.responses)
        if metric.scorer:
            return metric.of_model(self.model, take(self.raw(), sample), self.truth.at(sample))
        return metric(self.truth.at(sample), self.responses.at(sample))

    def score_or_nan(self, metric: Metric, sample: Rows | None = None) -> float:
        try:
            return self.score(metric, sample) if metric.is_defined(self.truth) else math.nan
        except Exception:  # a score that chooses nothing must not fail the fit
            return math.nan

    def scores_on(self, metric: Metric, X: Any, truth: Truth, samples: list[Rows]) -> list[float]:
        """Score the same model on samples of other rows, which it predicts only once."""
        other = _Scored(truth, ModelResponses(self.model, lambda: X, truth), self.model, lambda: X)
        if not metric.scorer:
            other.score_or_nan(metric)
        return [other.score_or_nan(metric, sample) for sample in samples]


class Fitter:
    """Runs the jobs of one plan. A fit that raises gives an outcome with its error."""

    def __init__(self, plan: Plan, resamples: bool = True) -> None:
        self.plan = plan
        self.resamples = resamples and len(plan.folding.assessed_splits) == 1
        self.stager = Stager(plan)
        self.shortcuts = Shortcuts(self.stager)
        self.takes_shortcuts = plan.shortcuts and not any(metric.scorer for metric in plan.metrics)
        self.recipes = plan.recipes | {"": plan.baseline or Recipe(baseline_of(plan), Space.of(None))}

    def run(self, job: Job) -> Outcome:
        """Fit a job's model, and score it. The two outcomes of a job with a twin each have half its time."""
        started, clock = time.time(), time.perf_counter()
        convergence_flag.unconverged = False
        twin = job.twin and replace(job, fold=job.twin[0], split=job.twin[1], twin=None)
        try:
            found = self._assess_all(job, twin, self._fit(job))
        except Exception as error:
            if twin:  # one split's held-out rows must not fail the other
                return replace(self.run(replace(job, twin=None)), twin=self.run(twin))
            found = [{"error": one_line(error), "traceback": traceback.format_exc()}]
        raise_if_stopped()  # the model may have caught Ctrl-C
        seconds, unconverged = (time.perf_counter() - clock) / len(found), convergence_flag.unconverged
        own, *other = (
            Outcome(**each, started=started, seconds=seconds, unconverged=unconverged) for each in found
        )
        return replace(own, twin=other[0]) if other else own

    def _fit(self, job: Job) -> dict[str, _Scored]:
        chain = self.stager.chain(job.candidate, self.recipes[job.candidate], job.theta)
        if (
            job.kind in ("fit", "replay")
            and not job.decision
            and self.takes_shortcuts
            and (answer := self.shortcuts.answer(chain, job))
        ):
            return {part: _Scored(answer[0][part], responses) for part, responses in answer[1].items()}
        if job.kind in ("refit", "oracle") and self.plan.final != "refit":
            return self._from_fold_models(chain, job)
        stage = self.stager.stage(chain, (job.fold, job.split), job.twin)
        last = self.stager.fit_last(chain, stage)
        model = self.stager.assemble(chain, stage, last)
        return {
            part: _Scored(
                stage.truth[part],
                ModelResponses(last, partial(stage.copy_of, part), stage.truth[part]),
                model,
                partial(self.stager.raw, chain, stage.rows[part], stage.rows["fit"]),
            )
            for part in stage.scored_parts
        }

    def _from_fold_models(self, chain: Chain, job: Job) -> dict[str, _Scored]:
        folding, data = self.plan.folding, self.plan.data
        if self.plan.final == "best_fold":
            model, train = self._fold_model(chain, (job.fold, job.split))
        else:
            members = [self._fold_model(chain, (job.fold, k))[0] for k in range(len(folding.inner[job.fold]))]
            model = (AverageRegressor if data.task == "regression" else AverageClassifier)(members)
            train = folding.at(job.fold, None).train
        scored = {}
        for part, rows in {"train": train, "held": folding.at(job.fold, None).held}.items():
            if len(rows):
                truth, raw = Truth.of(data, rows), partial(self.stager.raw, chain, rows, train)
                scored[part] = _Scored(truth, ModelResponses(model, raw, truth), model, raw)
        return scored

    def _fold_model(self, chain: Chain, place: SplitId) -> tuple[Any, Rows]:
        stage = self.stager.stage(chain, place)
        return self.stager.assemble(chain, stage, self.stager.fit_last(chain, stage)), stage.rows["fit"]

    def _assess_all(self, job: Job, twin: Job | None, scored: dict[str, _Scored]) -> list[dict[str, Any]]:
        """Return the fields of the job's outcome, and then those of its twin's."""
        if job.decision:
            scored = {part: each.followed_by(job.decision) for part, each in scored.items()}
        elif self.plan.decides and job.kind != "baseline":
            trained = self._undecided(job, scored["train"], "train")
            return [
                {
                    "n_train": len(scored["train"].truth.y),
                    "n_held": len(held.truth.y),
                    "undecided": trained | self._undecided(job, held, "held"),
                }
                for part in ("held", "twin")
                if (held := scored.get(part))
            ]
        found = self._assess(job, scored)
        return (
            [found, found | {"responses": {}} | self._assess_held(twin, scored["twin"])] if twin else [found]
        )

    def _undecided(self, job: Job, scored: _Scored, part: str) -> dict[str, Array]:
        """Return the responses from which the trial learns its decision, and with which it is then scored."""
        kinds = [kind for kind in ("proba", "score") if scored.responses.has(kind)]
        if _lacks_a_class(scored.model, scored.truth):
            kinds = [kind for kind in kinds if kind != "score"]
            if not kinds:
                raise ValueError(
                    "The training rows lack a class, so the model has no score for it. Use a model that "
                    "gives probabilities, or merge that class with another."
                )
        found = {f"{part} {kind}": scored.responses[kind] for kind in kinds}
        if part == "train" and self.recipes[job.candidate].early_stopping:  # it was fitted on fewer rows
            chain = self.stager.chain(job.candidate, self.recipes[job.candidate], job.theta)
            found["train rows"] = self.stager.stage(chain, (job.fold, job.split), job.twin).rows["train"]
        return found

    def _assess(self, job: Job, scored: dict[str, _Scored]) -> dict[str, Any]:
        train, held = scored["train"], scored.get("held")
        found: dict[str, Any] = {"n_train": len(train.truth.y), "model": train.model if job.deliver else None}
        if held is None:
            train.responses["prediction"]  # a model that cannot predict must not be delivered
        else:
            found |= self._assess_held(job, held)
        return found | {"train": {each.name: train.score_or_nan(each) for each in self.plan.metrics}}

    def _assess_held(self, job: Job, held: _Scored) -> dict[str, Any]:
        metric, *others = self.plan.metrics
        if not math.isfinite(score := held.score(metric)):
            raise ValueError(f"The {metric.name} of the held-out rows is {score}.")
        scores = {metric.name: score} | {other.name: held.score_or_nan(other) for other in others}
        found: dict[str, Any] = {"held": scores, "n_held": len(held.truth.y)}
        if job.kind not in ("fit", "oracle"):
            found["responses"] = _all_responses(held.responses)
            if self.resamples:
                found["draws"] = {m.name: self._resample(held, m) for m in self.plan.metrics if m.scorer}
            if job.kind == "refit" and self.plan.importance:
                split, score_on = self.plan.folding.at(job.fold, None), partial(held.scores_on, metric)
                found["importance"] = importance(self.plan, self.recipes[job.candidate], split, score_on)
        elif job.kind == "fit" and job.fold in self.plan.prediction_sample.folds:
            kept = self.plan.prediction_sample.among(self.plan.folding.at(job.fold, job.split).held)
            found["responses"] = held.responses.at(kept).known
        return found

    def _resample(self, held: _Scored, metric: Metric) -> Floats:
        """Bootstrap a scorer that needs the model, which only this worker has."""
        rows, groups = self.plan.folding.assessed_splits[0].held, self.plan.data.groups
        units = np.arange(len(rows)) if groups is None else groups[rows]
        samples = bootstrap_samples(units, self.plan.seed, FEW_RESAMPLES)
        return np.array([held.score_or_nan(metric, sample) for sample in samples])


def _lacks_a_class(model: Any, truth: Truth) -> bool:
    assert truth.classes is not None
    return len(getattr(model, "classes_", truth.classes)) < len(truth.classes)


def _all_responses(responses: Responses) -> dict[str, Array]:
    known = {"prediction": responses["prediction"]}
    for kind in METHODS:
        with suppress(Exception):  # such as one score for each pair of classes
            if responses.has(kind):
                known[kind] = responses[kind]
    return known
