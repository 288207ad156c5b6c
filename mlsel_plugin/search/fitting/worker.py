"""What every executor runs."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from mlsel_plugin.data.splitting.protocols import draw
from mlsel_plugin.data.splitting.splits import FINAL
from mlsel_plugin.errors import MlselError, one_line
from mlsel_plugin.search.engine import Serial
from mlsel_plugin.search.fitting.baseline import baseline_decides
from mlsel_plugin.search.fitting.conditions import Conditions
from mlsel_plugin.search.fitting.curves import run_with_curve
from mlsel_plugin.search.fitting.fitter import Fitter
from mlsel_plugin.search.fitting.mlflow_calls import end_fit
from mlsel_plugin.search.plan.jobs import Job, Outcome
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.postprocessing import learn
from mlsel_plugin.search.procedure import gather_evidence, mean_score
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.stats.metrics.costs import COST


class Worker:
    """Runs any job of one plan: a single fit, or the whole procedure on shuffled targets."""

    def __init__(self, plan: Plan, conditions: Conditions | None = None) -> None:
        self.plan = plan
        self.fitter = Fitter(plan)
        self.conditions = conditions or Conditions(plan.threads, plan.sklearn_config)

    def run(self, job: Job) -> Outcome:
        """Return the job's outcome."""
        outcome = self._run(job)
        return replace(outcome, called_mlflow=True) if end_fit() else outcome

    def _run(self, job: Job) -> Outcome:
        if job.kind == "permutation":
            return self._permutation(job.trial)
        if job.kind == "baseline" and baseline_decides(self.plan):
            return self._decided_baseline(job)
        return run_with_curve(self.fitter.run, job)

    def _decided_baseline(self, job: Job) -> Outcome:
        """The user's baseline with a calibration and a threshold of its own, learned as a candidate's are."""
        jobs = [
            replace(job, kind="fit", split=k, keep=frozenset())
            for k in range(len(self.plan.folding.inner[job.fold]))
        ]
        fits = [(each, self.fitter.run(each)) for each in jobs]
        sound = [(each, fit) for each, fit in fits if not fit.error]
        if not sound:
            return fits[0][1]
        return self.fitter.run(replace(job, decision=learn(self.plan, sound)))

    def _permutation(self, number: int) -> Outcome:
        """The whole procedure's estimate on shuffled targets."""
        plan = self.plan
        started = time.time()
        try:
            data = plan.data.permuted(np.random.default_rng([plan.seed, number]))
            folding = draw(plan.protocol, data, plan.seed)
            if folding.outer:
                inner = {fold: splits for fold, splits in folding.inner.items() if fold != FINAL}
                folding = replace(folding, inner=inner)
            plan = replace(
                plan,
                data=data,
                folding=folding,
                metrics=[plan.metric, *(each for each in plan.metrics[1:] if each.name == COST)],
                oracle=False,
                ranges=None,
                analyses=(),
                baseline=None,
                permutations=0,
            )
            fitter = Fitter(plan, resamples=False)
            with quiet_optuna():
                evidence = gather_evidence(plan, Serial(partial(run_with_curve, fitter.run)))
        except MlselError as error:
            return Outcome(error=one_line(error))
        score = {plan.metric.name: mean_score(plan, evidence.procedure)}
        return Outcome(held=score, started=started, seconds=time.time() - started)
