"""One search: Optuna proposes θ in rounds, and the inner splits score each."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.errors import Halted, one_line
from mlsel_plugin.search.engine import Observer, Routine
from mlsel_plugin.search.plan.jobs import Job, Outcome, Search, Status, Theta, Trial
from mlsel_plugin.search.plan.plan import Plan, Recipe
from mlsel_plugin.search.postprocessing import decide, decided, learn
from mlsel_plugin.search.pruning import PrunerAdapter
from mlsel_plugin.search.rules import Contender, choose, complexity_of
from mlsel_plugin.search.samplers import AskedStudy, make_sampler, missing_package
from mlsel_plugin.search.step_pruning import StepTrial, pruner_of

STATES = {"complete": TrialState.COMPLETE, "failed": TrialState.FAIL, "pruned": TrialState.PRUNED}
WIDEST_ROUND = 64


class Searcher:
    """Runs the search of one candidate on one fold's training rows."""

    def __init__(self, plan: Plan, candidate: str, fold: Fold, observer: Observer) -> None:
        self.plan = plan
        self.candidate = candidate
        self.fold = fold
        self.observer = observer
        self.recipe = plan.recipes[candidate]
        self.n_splits = len(plan.folding.inner[fold])
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self.first_with: dict[str, int] = {}
        self.pruner = pruner_of(plan, self.recipe)
        self.untold: list[optuna.Trial] = []  # of the round that is under way
        self.width = plan.batch
        if self.recipe.sampler in ("grid", "random") and plan.pruner is None and not plan.postprocessors:
            # These learn nothing from a round, so a wider one changes no θ and keeps more workers busy.
            # With a decision to learn, it would hold too many predictions at once.
            self.width = max(self.width, min(WIDEST_ROUND, 2000 // self.n_splits))

    @cached_property
    def study(self) -> AskedStudy:
        """The Optuna study. The search starts with its first use."""
        plan = self.plan
        recipe = self.recipe
        self.observer.search_started(self.candidate, self.fold)
        # With one seed for all of a candidate's searches, their θ are equal until they depend on scores.
        fold = SHARED if plan.protocol.shares_folds else self.fold
        key = f"{self.candidate}/{fold}"
        sampler = make_sampler(recipe.sampler, recipe.space, plan.seed, key)
        study = AskedStudy(sampler, plan.metric.greater_is_better)
        if recipe.sampler != "grid":
            for values in recipe.first:
                study.enqueue_trial(values)
        return study

    def run_to(self, trials: int) -> Routine[None]:
        """Score trials until there are so many, or the space is used up. Where it pauses changes no θ."""
        while len(self.trials) < trials and not self.study.exhausted:
            yield from self._add_to_round(min(self.width - len(self.untold), trials - len(self.trials)))
            if len(self.untold) == self.width:
                self._end_round()

    def finish(self) -> Routine[Search]:
        """Score the trials that are left of the recipe's, and choose one."""
        recipe = self.recipe
        yield from self.run_to(recipe.trials)
        self._end_round()
        chosen = self._choice()
        sampled = chosen if self.plan.learns_from_inner_predictions else self.best
        if sampled:
            yield from self._restore_sample(sampled)
        is_walked = recipe.sampler == "grid" and len(self.trials) == recipe.space.size
        stopped = "space exhausted" if is_walked or self.study.exhausted else "trial budget"
        name = recipe.sampler if isinstance(recipe.sampler, str) else type(self.study.sampler).__name__
        del self.study
        return Search(self.candidate, self.fold, name, stopped, tuple(self.trials), chosen, sampled)

    def first_jobs(self) -> Iterator[Job]:
        """Yield the fits whose θ is known before any score. The searcher is of no use afterwards."""
        known = max(self.recipe.data_independent_trials(self.plan.batch), self.plan.batch)
        for _ in range(int(min(self.recipe.trials, known))):
            _, trial = self._propose(self.study.ask())
            if not trial.error:
                yield from self._jobs(trial)

    def _restore_sample(self, trial: Trial) -> Routine[None]:
        """Make again the stored fits that lack their predictions: a study keeps only its best trial's."""
        lacking = [
            (replace(job, kind="replay", decision=trial.decision), fit)
            for job, fit in zip(self._jobs(trial), trial.fits, strict=True)
            if job.keep - fit.outputs.keys()
        ]
        if lacking:
            replays = yield [job for job, _ in lacking]
            for (_, fit), replay in zip(lacking, replays, strict=True):
                if replay.error and self.plan.learns_from_inner_predictions:
                    raise Halted(f'A fit of "{self.candidate}" failed when it was made again: {replay.error}')
                fit.outputs.update(replay.outputs)

    def _add_to_round(self, count: int) -> Routine[None]:
        asked = [self._propose(self.study.ask()) for _ in range(count)]
        fresh = [(live, trial) for live, trial in asked if trial.duplicate_of is None and not trial.error]
        scored = yield [
            self._score(live, trial, self.pruner.start_trial() if self.pruner else None)
            for live, trial in fresh
        ]
        by_number = {trial.number: trial for trial in scored}
        for live, trial in asked:
            if trial.duplicate_of is not None:
                trial = replace(
                    self.trials[trial.duplicate_of],
                    number=trial.number,
                    asked=trial.asked,
                    distributions=trial.distributions,
                    duplicate_of=trial.duplicate_of,
                )
            if trial.number not in by_number:
                self.observer.trial_ended(self.candidate, self.fold, trial)
            self.trials.append(by_number.get(trial.number, trial))
            self.untold.append(live)

    def _end_round(self) -> None:
        """Let the sampler and the pruner learn from the round."""
        if self.pruner:
            self.pruner.end_round()
        for live in self.untold:
            trial = self.trials[live.number]
            self.study.tell(live, self._value(trial), STATES[trial.status])
        self.untold.clear()

    def _propose(self, live: optuna.Trial) -> tuple[optuna.Trial, Trial]:
        blank = Trial(live.number, Theta.of({}), "failed", (), {}, {}, {}, {})
        try:
            values = self.recipe.space.propose(live)
            first = self.recipe.first
            theta = Theta.of(first[live.number] if live.number < len(first) else values)
        except ImportError as error:
            raise Halted(missing_package(error)) from None
        except Exception as error:
            status: Status = "pruned" if isinstance(error, optuna.TrialPruned) else "failed"
            return live, replace(blank, status=status, error=f"No θ was proposed. {one_line(error)}")
        original = self.first_with.setdefault(theta.key, live.number)
        return live, replace(
            blank,
            theta=theta,
            asked=live.params,
            distributions=live.distributions,
            duplicate_of=None if original == live.number else original,
        )

    def _score(
        self, live: optuna.Trial, trial: Trial, pruner: PrunerAdapter | StepTrial | None
    ) -> Routine[Trial]:
        jobs = self._jobs(trial)
        metric = self.plan.metric
        fits: list[Outcome] = []
        if pruner is None:
            fits = yield jobs
        elif isinstance(pruner, StepTrial):
            fits = yield from pruner.fits(jobs)
        else:
            for job in jobs:
                fits += yield [job]
                if fits[-1].error:
                    break
                if fits[-1].raw_predictions:
                    decision = learn(self.plan, list(zip(jobs, fits, strict=False)))
                    interim = decided(self.plan, job, fits[-1], decision).held.get(metric.name, math.nan)
                    fits[-1] = replace(fits[-1], interim=interim)
                scores = [fit.held[metric.name] if fit.interim is None else fit.interim for fit in fits]
                live.report(float(np.mean(scores)), len(scores) - 1)
                if pruner.should_prune(scores):
                    break
        fits = self._decided(jobs, fits)
        trial = replace(
            trial, fits=tuple(fits), error=next((fit.failure for fit in fits if fit.failure), None)
        )
        if not trial.error and any(fit.pruned for fit in fits):
            trial = replace(trial, status="pruned")
        elif not trial.error:
            trial = replace(
                trial,
                status="complete" if len(fits) == len(jobs) else "pruned",
                train=_means([fit.train for fit in fits]),
                validation=_means([fit.held for fit in fits]),
            )
        self.observer.trial_ended(self.candidate, self.fold, trial)
        self._keep_predictions_of_best(trial)
        if pruner:
            pruner.end(STATES[trial.status], self._value(trial))
        return trial

    def _decided(self, jobs: list[Job], fits: list[Outcome]) -> list[Outcome]:
        """Return a trial's fits, scored with its calibration and threshold if it has yet to learn those."""
        if any(fit.raw_predictions for fit in fits):
            fits = decide(self.plan, list(zip(jobs, fits, strict=False)))
            self.observer.fits_decided(list(zip(jobs, fits, strict=False)))
        return fits

    def _keep_predictions_of_best(self, trial: Trial) -> None:
        """Drop the inner predictions of all trials but the best, so that memory does not grow with trials."""

        def rank(each: Trial) -> tuple[float, float, int]:
            return each.shortfall, self.plan.metric.loss(each.validation[self.plan.metric.name]), each.number

        loser: Trial | None = trial
        if trial.status == "complete" and (self.best is None or rank(trial) < rank(self.best)):
            loser = self.best
            self.best = trial
        if loser and any(fit.outputs for fit in loser.fits):
            for fit in loser.fits:
                fit.outputs.clear()
            self.observer.predictions_dropped(self._jobs(loser))

    def _jobs(self, trial: Trial) -> list[Job]:
        is_independent = trial.number < self.recipe.data_independent_trials(self.plan.batch)
        keep = self.plan.outputs_of("fit", self.fold)
        return [
            Job("fit", self.candidate, self.fold, split, trial.number, trial.theta, keep, is_independent)
            for split in range(self.n_splits)
        ]

    def _value(self, trial: Trial) -> float | None:
        metric = self.plan.metric
        if trial.status != "complete":
            return None
        if trial.shortfall and "prediction" in metric.needs:  # the sampler must not seek such a score
            return metric.loss(math.inf)
        return trial.validation[metric.name]

    def _choice(self) -> Trial | None:
        contenders = [
            Contender(
                trial.number, losses(self.plan, trial), complexity(self.recipe, trial.theta), trial.shortfall
            )
            for trial in self.trials
            if trial.status == "complete" and trial.duplicate_of is None
        ]
        number = choose(contenders, self.plan.rule, self.plan.folding.inner_repeats)
        return None if number is None else self.trials[number]


def losses(plan: Plan, trial: Trial) -> list[float]:
    """Return the trial's score on each inner split, with the sign that makes less better."""
    return [plan.metric.loss(fit.held[plan.metric.name]) for fit in trial.fits]


def complexity(recipe: Recipe, theta: Theta) -> list[float]:
    """Return a key that sorts θ from simple to complex."""
    names = [entry.removeprefix("-") for entry in recipe.complexity]
    listed: dict[str, list[Any]] = {}
    for name in names:
        listed[name] = [value for dimension in recipe.space.dimensions(name) for value in dimension.values]
    return complexity_of(theta.values, recipe.complexity, listed)


def _means(scores: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.add.reduce([score[name] for score in scores]) / len(scores)) for name in scores[0]}
