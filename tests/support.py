"""The core without MLflow, for the many tests that are about numbers."""

from contextlib import closing

from mlsel_plugin.execution.executors import start
from mlsel_plugin.results.conclusions import summarise
from mlsel_plugin.results.record import Record
from mlsel_plugin.results.setup import describe
from mlsel_plugin.results.tables import tabulate
from mlsel_plugin.selection import procedure
from mlsel_plugin.selection.engine import Observer, drive
from mlsel_plugin.selection.samplers import quiet_optuna
from mlsel_plugin.spec.call import study_of


def evidence_of(study):
    settings, observer = study.settings, Observer()
    machines = start(study.plan, settings.n_jobs, settings.scheduler, settings.fit_timeout)
    with closing(machines), quiet_optuna():
        return drive(procedure.study(study.plan, observer), machines, observer)


def record_of(X, y, n_jobs=1, **settings):
    study = study_of(X, y, n_jobs=n_jobs, **settings)
    evidence = evidence_of(study)
    tables = tabulate(study.plan, evidence, study.settings.log_rows)
    return Record(summarise(study, describe(study), evidence), tables.get)
