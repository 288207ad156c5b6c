"""Turn one job into its outcome."""

import math
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlsel_plugin.data.dataset import Rows
from mlsel_plugin.data.splitting.divider import Divider
from mlsel_plugin.errors import one_line
from mlsel_plugin.models.decisions import DecidingClassifier, Decision
from mlsel_plugin.models.wrappers import AverageClassifier, AverageRegressor
from mlsel_plugin.search.blending import blend_model, pooled
from mlsel_plugin.search.fitting.baseline import baseline_of
from mlsel_plugin.search.fitting.conditions import convergence_flag
from mlsel_plugin.search.fitting.shortcuts import Shortcuts
from mlsel_plugin.search.fitting.stages import Chain, SplitId, Stager
from mlsel_plugin.search.plan.jobs import DRAWS, MODEL, PREDICTIONS, SAMPLE, Arrays, Blend, Job, Outcome
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.plan.spaces import Space
from mlsel_plugin.search.postprocessing import RAW_KINDS, decision_for
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.stats.bootstrap import FEW_RESAMPLES, bootstrap_samples
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.stats.metrics.held_out import ModelOnRows
from mlsel_plugin.stats.metrics.responses import METHODS, Array, Floats, ModelResponses, Responses, Truth

MOST_DECISION_FOLDS = 5


class Fitter:
    """Runs the jobs of one plan. A fit that raises gives an outcome with its error."""

    def __init__(self, plan: Plan, resamples: bool = True) -> None:
        self.plan = plan
        self.resamples = resamples
        self.stager = Stager(plan)
        self.shortcuts = Shortcuts(self.stager)
        self.takes_shortcuts = plan.shortcuts and not any(metric.scorer for metric in plan.metrics)
        self.recipes = plan.recipes | {"": plan.baseline or Recipe(baseline_of(plan), Space.of(None))}

    def run(self, job: Job) -> Outcome:
        """Fit a job's model, and score it. The two outcomes of a job with a twin each have half its time."""
        started = time.time()
        clock = time.perf_counter()
        convergence_flag.unconverged = False
        twin = self._twin_of(job)
        try:
            found = self._assess_all(job, twin, self._fit(job))
        except Exception as error:
            if twin:  # one split's held-out rows must not fail the other
                return replace(self.run(replace(job, twin=None)), twin=self.run(twin))
            found = [{"error": one_line(error), "traceback": traceback.format_exc()}]
        raise_if_stopped()  # the model may have caught Ctrl-C
        seconds = (time.perf_counter() - clock) / len(found)
        outcomes = [
            Outcome(**fields, started=started, seconds=seconds, unconverged=convergence_flag.unconverged)
            for fields in found
        ]
        return replace(outcomes[0], twin=outcomes[1]) if twin else outcomes[0]

    def tested(self, job: Job) -> dict[str, ModelOnRows]:
        """Fit a job's model in its delivered form, and return it on its "train" and "held" rows."""
        scored = self._fit(job)
        if job.decision:
            return {part: _followed_by(job.decision, each) for part, each in scored.items()}
        return scored

    def _trained_on(self, job: Job, rows: Rows) -> ModelOnRows:
        """Fit an outer fold's model on only some of its training rows, and return it on its test rows."""
        assert isinstance(job.fold, int)
        folding = self.plan.folding.within(job.fold, rows)
        fitter = Fitter(replace(self.plan, folding=folding, shortcuts=False))
        fitter.stager.seeds_numpy = self.stager.seeds_numpy
        unconverged = convergence_flag.unconverged
        try:
            # A model of fewer rows has probabilities on another scale.
            if job.decision and any(each.is_learned for each in self.plan.postprocessors):
                job = replace(job, decision=fitter._decision(job))
            return fitter.tested(job)["held"]
        finally:
            convergence_flag.unconverged = unconverged  # the flag is about the job's own fit

    def _decision(self, job: Job) -> Decision:
        """Learn a job's decision anew, from new inner splits of its training rows."""
        plan, folding = self.plan, self.plan.folding
        folds = min(max(len(folding.inner[job.fold]), 2), MOST_DECISION_FOLDS)
        splits = list(
            Divider(plan.data, plan.seed, plan.protocol.gap).splits(folds, folding.at(job.fold, None))
        )
        fitter = Fitter(replace(plan, folding=replace(folding, inner=folding.inner | {job.fold: splits})))
        fitter.stager.seeds_numpy = self.stager.seeds_numpy
        samples = []
        for number in range(len(splits)):
            parts = tuple(replace(part, kind="fit", split=number, decision=None) for part in job.parts)
            responses = fitter._fit(replace(job, kind="fit", split=number, parts=parts))["held"].responses
            samples.append({kind: responses[kind] for kind in RAW_KINDS if responses.has(kind)})
        truth = Truth.of(plan.data, np.concatenate([split.held for split in splits]))
        return decision_for(plan, truth, pooled(samples))

    def _twin_of(self, job: Job) -> Job | None:
        if job.twin is None:
            return None
        fold, split = job.twin
        return replace(job, fold=fold, split=split, keep=self.plan.outputs_of("fit", fold), twin=None)

    def _fit(self, job: Job) -> dict[str, ModelOnRows]:
        if job.blend:
            return self._from_members(job.blend, job)
        chain = self.stager.chain(job.candidate, self.recipes[job.candidate], job.theta)
        if job.kind in ("fit", "replay") and self.takes_shortcuts and not (job.decision or MODEL in job.keep):
            answer = self.shortcuts.answer(chain, job)
            if answer:
                truths, responses = answer
                return {part: ModelOnRows(truths[part], responses[part]) for part in responses}
        if job.kind in ("refit", "oracle") and self.plan.final != "refit":
            return self._from_fold_models(chain, job)
        stage = self.stager.stage(chain, (job.fold, job.split), job.twin)
        last = self.stager.fit_last(chain, stage)
        model = self.stager.assemble(chain, stage, last)
        return {
            part: ModelOnRows(
                stage.truth[part],
                ModelResponses(last, partial(stage.copy_of, part), stage.truth[part]),
                model,
                partial(self.stager.raw, chain, stage.rows[part], stage.rows["fit"]),
            )
            for part in stage.scored_parts
        }

    def _from_members(self, blend: Blend, job: Job) -> dict[str, ModelOnRows]:
        plan = self.plan
        model = blend_model(plan, blend, [self.tested(part)["train"].model for part in job.parts])
        data = plan.data.only(plan.features_of(job.candidates))
        split = plan.folding.at(job.fold, job.split)
        return {
            part: ModelOnRows.of(model, partial(data.features, rows), Truth.of(data, rows))
            for part, rows in {"train": split.train, "held": split.held}.items()
        }

    def _from_fold_models(self, chain: Chain, job: Job) -> dict[str, ModelOnRows]:
        folding = self.plan.folding
        data = self.plan.data
        if self.plan.final == "best_fold":
            model, train = self._fold_model(chain, (job.fold, job.split))
        else:
            members = [self._fold_model(chain, (job.fold, k))[0] for k in range(len(folding.inner[job.fold]))]
            model = AverageRegressor(members) if data.task == "regression" else AverageClassifier(members)
            train = folding.at(job.fold, None).train
        scored = {}
        for part, rows in {"train": train, "held": folding.at(job.fold, None).held}.items():
            if len(rows):
                truth = Truth.of(data, rows)
                raw = partial(self.stager.raw, chain, rows, train)
                scored[part] = ModelOnRows.of(model, raw, truth)
        return scored

    def _fold_model(self, chain: Chain, place: SplitId) -> tuple[Any, Rows]:
        stage = self.stager.stage(chain, place)
        return self.stager.assemble(chain, stage, self.stager.fit_last(chain, stage)), stage.rows["fit"]

    def _assess_all(self, job: Job, twin: Job | None, scored: dict[str, ModelOnRows]) -> list[dict[str, Any]]:
        """Return the fields of the job's outcome, and then those of its twin's."""
        if job.decision:
            scored = {part: _followed_by(job.decision, each) for part, each in scored.items()}
        elif self.plan.postprocessors and job.kind != "baseline":
            trained = self._raw_predictions(job, scored["train"], "train")
            return [
                {
                    "n_train": len(scored["train"].truth.y),
                    "n_held": len(scored[part].truth.y),
                    "raw_predictions": trained | self._raw_predictions(job, scored[part], "held"),
                }
                for part in ("held", "twin")
                if part in scored
            ]
        found = self._assess(job, scored)
        if twin is None:
            return [found]
        return [found, found | self._assess_held(twin, scored["twin"])]

    def _raw_predictions(self, job: Job, scored: ModelOnRows, part: str) -> dict[str, Array]:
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

    def _assess(self, job: Job, scored: dict[str, ModelOnRows]) -> dict[str, Any]:
        train = scored["train"]
        found: dict[str, Any] = {"n_train": len(train.truth.y), "outputs": {}}
        if "held" in scored:
            found |= self._assess_held(job, scored["held"])
        else:
            train.responses["prediction"]  # a model that cannot predict must not be delivered
        if MODEL in job.keep:
            found["outputs"][MODEL] = train.model
        return found | {"train": {each.name: train.score_or_nan(each) for each in self.plan.metrics}}

    def _assess_held(self, job: Job, held: ModelOnRows) -> dict[str, Any]:
        metric, *others = self.plan.metrics
        score = held.score(metric)
        if not math.isfinite(score):
            raise ValueError(f"The {metric.name} of the held-out rows is {score}.")
        scores = {metric.name: score} | {other.name: held.score_or_nan(other) for other in others}
        return {"held": scores, "n_held": len(held.truth.y), "outputs": self._outputs(job, held)}

    def _outputs(self, job: Job, held: ModelOnRows) -> dict[str, Arrays]:
        """Return what the job keeps of its held-out rows."""
        plan = self.plan
        outputs = {}
        if SAMPLE in job.keep:
            if plan.learns_from_inner_predictions:
                _ask_for_richest(held.responses)
            kept = plan.prediction_sample.among(plan.folding.at(job.fold, job.split).held)
            outputs[SAMPLE] = held.responses.at(kept).known
        if PREDICTIONS in job.keep:
            outputs[PREDICTIONS] = _all_responses(held.responses)
        if DRAWS in job.keep and self.resamples:
            outputs[DRAWS] = {each.name: self._resample(held, each) for each in plan.metrics if each.scorer}
        for analysis in plan.analyses:
            if analysis.name in job.keep:
                tested = replace(held, trained_on=partial(self._trained_on, job))
                outputs[analysis.name] = analysis.measure(plan, job, tested)
        return outputs

    def _resample(self, held: ModelOnRows, metric: Metric) -> Floats:
        """Bootstrap a scorer that needs the model, which only this worker has."""
        rows = self.plan.folding.assessed_splits[0].held
        groups = self.plan.data.clusters
        units = np.arange(len(rows)) if groups is None else groups[rows]
        runs = self.plan.held_runs
        samples = bootstrap_samples(units if runs is None else runs, self.plan.seed, FEW_RESAMPLES)
        return np.array([held.score_or_nan(metric, sample) for sample in samples])


def _followed_by(decision: Decision, scored: ModelOnRows) -> ModelOnRows:
    """Return the same rows, with the model in the form in which it is delivered."""
    truth = scored.truth
    assert truth.classes is not None
    model = DecidingClassifier(scored.model, decision, truth.classes, truth.positive)
    return ModelOnRows.of(model, scored.features, truth)


def _lacks_a_class(model: Any, truth: Truth) -> bool:
    assert truth.classes is not None
    return len(getattr(model, "classes_", truth.classes)) < len(truth.classes)


def _ask_for_richest(responses: Responses) -> None:
    """Make the response known that says most, whichever the metrics have needed."""
    responses[next(kind for kind in ("proba", "score", "prediction") if responses.has(kind))]


def _all_responses(responses: Responses) -> dict[str, Array]:
    known = {"prediction": responses["prediction"]}
    for kind in METHODS:
        with suppress(Exception):  # such as one score for each pair of classes
            if responses.has(kind):
                known[kind] = responses[kind]
    return known
