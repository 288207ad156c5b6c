"""Run a checked study to its record and model. Nothing here knows of MLflow: tracking is an observer."""

from contextlib import closing
from dataclasses import dataclass, replace

from mlsel_plugin.conclusions.conclude import concluded
from mlsel_plugin.config.describing import describe
from mlsel_plugin.config.planning import Study
from mlsel_plugin.record.making import raw_record
from mlsel_plugin.record.reuse import EarlierFits
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.search.budget import Budget
from mlsel_plugin.search.engine import Observer
from mlsel_plugin.search.execution import executors
from mlsel_plugin.search.execution.executors import ClosableExecutor
from mlsel_plugin.search.plan.jobs import Evidence
from mlsel_plugin.search.procedure import gather_evidence
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.search.stopping import interruptible, raise_if_stopped


@dataclass(frozen=True)
class Completed:
    """What a study gives. `evidence.model` is the delivered model, or None if its last fit failed."""

    record: Record
    evidence: Evidence
    study: Study
    """With the trials that a time budget granted."""


def run_study(
    study: Study,
    observer: Observer | None = None,
    executor: ClosableExecutor | None = None,
    setup: Setup | None = None,
    earlier: EarlierFits | None = None,
    budget: Budget | None = None,
) -> Completed:
    """Make all of a study's fits, and draw its conclusions.

    The observer hears of each fit, and may supply those that it knows already. A caller that has started
    the executor or described the setup passes them in.
    """
    setup = setup or describe(study)
    evidence = make_fits(study, observer, executor, earlier, budget)
    if budget:
        study = replace(study, plan=study.plan.with_trials(budget.trials))
        setup = setup.with_trials(budget.trials)
    record = record_of(study, setup, evidence)
    if earlier:
        summary = record.summary.model_copy(update={"reuse": earlier.summary(evidence)})
        record = replace(record, summary=summary)
    return Completed(record, evidence, study)


def make_fits(
    study: Study,
    observer: Observer | None = None,
    executor: ClosableExecutor | None = None,
    earlier: EarlierFits | None = None,
    budget: Budget | None = None,
) -> Evidence:
    """Make all of a study's fits, and close the executor."""
    with interruptible(), closing(executor or start_executor(study)) as running, quiet_optuna():
        if earlier:
            earlier.confirm(running)
        evidence = gather_evidence(study.plan, running, observer, earlier, budget)
        raise_if_stopped()
    return evidence


def start_executor(study: Study) -> ClosableExecutor:
    """Start the workers that the settings ask for."""
    settings = study.settings
    return executors.start(study.plan, settings.n_jobs, settings.scheduler, settings.fit_timeout)


def record_of(study: Study, setup: Setup, evidence: Evidence) -> Record:
    """Turn the fits into the record, with its conclusions."""
    return concluded(raw_record(study.name, study.plan, setup, study.findings, evidence), study.plan.metrics)
