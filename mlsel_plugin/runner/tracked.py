"""A study's course: open its run, drive the engine, and finish or stop with nothing lost."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from mlsel_plugin.conclusions.conclude import chosen_trial, summarise
from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.studyfile import Origin
from mlsel_plugin.errors import Halted, MlselError, StudyFailed
from mlsel_plugin.execution.executors import ClosableExecutor
from mlsel_plugin.journal.journal import Journal
from mlsel_plugin.layout.place import link, url
from mlsel_plugin.layout.runs import killed
from mlsel_plugin.layout.tree import study_failed
from mlsel_plugin.record.record import Record
from mlsel_plugin.record.setup import describe, differences
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.record.tables import tabulate
from mlsel_plugin.runner.memory import remember
from mlsel_plugin.runner.observer import JournalObserver, ProgressListener
from mlsel_plugin.search import procedure
from mlsel_plugin.search.engine import drive
from mlsel_plugin.search.samplers import quiet_optuna
from mlsel_plugin.text import without_secrets
from mlsel_plugin.tracking.connection import (
    connect,
    explained,
    is_refusal,
    reason,
    resolve_uri,
    retry,
    storable,
)
from mlsel_plugin.tracking.finishing import publish, stage_artifacts
from mlsel_plugin.tracking.opening import log_setup, open_study
from mlsel_plugin.tracking.uploader import Uploader
from mlsel_plugin.tracking.writers import ClientWriter

OPENING_SECONDS = 5
REQUESTS_PER_RUN = 3


@dataclass(frozen=True)
class Finished:
    record: Record
    run_id: str
    uri: str
    url: str
    model: Any
    params: dict[str, Any]
    model_uri: str | None
    waiting_in: Path | None  # the journal, if MLflow does not have everything yet


def begin(
    study: Study, executor: ClosableExecutor, listener: ProgressListener, origin: Origin | None
) -> Finished:
    uri, setup = resolve_uri(study.settings.tracking_uri), describe(study)
    with explained(uri):
        client = connect(uri, may_create=True)
    facts = {"uri": storable(uri), "name": study.name, "setup": setup.model_dump(mode="json")}
    with Journal.create(**facts, **remember(study, origin)).held() as journal:
        with explained(uri):
            try:
                place = retry(
                    lambda: open_study(client, study, origin, journal.token, listener.note), OPENING_SECONDS
                )
            except Exception as error:
                if is_refusal(error):
                    journal.discard()
                else:  # the run may have been made, and without its journal could never be ended
                    listener.note("If `mlsel list` shows this study later, `mlsel resume` finishes it.")
                raise
        journal.note(place=asdict(place))
        return _Course(
            study, setup, executor, listener, Uploader(client, journal, listener.note, is_new=True)
        ).run()


def carry_on(
    study: Study, executor: ClosableExecutor, listener: ProgressListener, journal: Journal
) -> Finished:
    setup, before = describe(study), Setup.model_validate(journal.facts["setup"])
    if changed := differences(before, setup):
        raise MlselError(
            f"This has changed since the study began: {'; '.join(changed)}. Put it back, or start anew."
        )
    if newer := [f"{name} {was}" for name, was in before.versions.items() if setup.versions.get(name) != was]:
        listener.note(f"The study began with {', '.join(newer)}, and goes on with other versions.")
    setup = setup.model_copy(update={"settings": before.settings})
    with journal.held():
        client = reconnect(journal, study.settings.tracking_uri)
        return _Course(
            study, setup, executor, listener, Uploader(client, journal, listener.note, is_new=False)
        ).run()


def reconnect(journal: Journal, given: str | None) -> MlflowClient:
    """The journal keeps no password, so the present setting is used where it names the same store."""
    stored, present = journal.facts["uri"], resolve_uri(given)
    uri = present if given or storable(present) == stored else stored
    with explained(uri):
        return connect(uri)


@dataclass(frozen=True)
class _Course:
    study: Study
    setup: Setup
    executor: ClosableExecutor
    listener: ProgressListener
    uploader: Uploader

    def run(self) -> Finished:
        journal, run_id = self.uploader.journal, self.uploader.place.study
        observer = JournalObserver(self.study, journal, self.listener)
        try:
            return self._finish(observer)
        except BaseException as error:
            self.executor.close()
            self.listener.close()
            if isinstance(error, StudyFailed) and not isinstance(error, Halted):
                self._fail(observer, error)
                raise
            with suppress(Halted):
                journal.post([killed(run) for run in observer.tree.open.values()])
            self.uploader.abandon()
            call = f"mlsel.resume({run_id!r}, X, y, candidates=...)"
            self.listener.note(
                f"Stopped. To go on: {f'mlsel resume {run_id}' if journal.facts['origin'] else call}"
            )
            raise

    def _finish(self, observer: JournalObserver) -> Finished:
        study, uploader, plan = self.study, self.uploader, self.study.plan
        journal, place, uri = uploader.journal, uploader.place, str(uploader.client.tracking_uri)
        address = url(uri, link(place.experiment, place.study))
        with explained(uri):
            retry(lambda: self._announce(observer), OPENING_SECONDS)
        self.listener.started(study, place.study, address)
        uploader.thread.start()
        with quiet_optuna():
            evidence = drive(procedure.study(plan, observer), self.executor, observer)
        self.executor.close()
        summary = summarise(study, self.setup, evidence).model_copy(
            update={"source": journal.facts["source"]}
        )
        journal.post(list(observer.tree.concluded(summary.conclusions)))
        record = Record(summary, tabulate(plan, evidence, study.settings.log_rows).get)
        self.listener.concluded(record)
        stage_artifacts(journal, study, evidence, record, self.listener.note)
        model_uri, waiting_in = self._publish()
        params = chosen_trial(plan, evidence).theta.values
        return Finished(record, place.study, uri, address, evidence.model, params, model_uri, waiting_in)

    def _announce(self, observer: JournalObserver) -> None:
        client, place = self.uploader.client, self.uploader.place
        if not self.uploader.is_new:
            client.update_run(place.study, "RUNNING")
        started = time.perf_counter()
        log_setup(client, place, self.setup)
        run_seconds = (time.perf_counter() - started) / 2 * REQUESTS_PER_RUN
        if isinstance(self.uploader.writer, ClientWriter):
            observer.slow_upload = run_seconds, self.executor.slots

    def _publish(self) -> tuple[str | None, Path | None]:
        folder = self.uploader.journal.folder
        try:
            return publish(self.uploader, self.listener.uploading), None
        except Exception as error:
            self.listener.note(
                f"The tracking store does not have the whole study yet ({reason(error)}). The rest, with the "
                f"model and the artifacts, is safe in {folder}. To upload it, run: mlsel sync"
            )
            return None, folder

    def _fail(self, observer: JournalObserver, error: StudyFailed) -> None:
        journal = self.uploader.journal
        message = without_secrets(str(error)) if self.study.settings.log_rows else "The study failed."
        journal.post(observer.tree.failed())
        journal.note(ending={"run": study_failed(self.study.name, message)})
        self._publish()
