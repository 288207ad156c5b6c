"""Run a study with a journal and MLflow runs. However it ends or stops, no finished fit is lost."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mlflow import MlflowClient
from sklearn.base import BaseEstimator

from mlsel_plugin.api.runner.budgeting import describe_budget
from mlsel_plugin.api.runner.core import run_study
from mlsel_plugin.api.runner.observer import JournalObserver, ProgressListener
from mlsel_plugin.api.runner.saved_settings import first_facts
from mlsel_plugin.config.describing import describe, differences
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.splitting.splits import FINAL, Fold
from mlsel_plugin.data.text import quoted
from mlsel_plugin.errors import Halted, MlselError, StudyFailed, at, log_failure, without_secrets
from mlsel_plugin.record.contents import with_own_code
from mlsel_plugin.record.reuse import EarlierFits
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import Contents, Setup
from mlsel_plugin.search.budget import Budget
from mlsel_plugin.search.execution.executors import ClosableExecutor
from mlsel_plugin.search.plan.plan import Plan
from mlsel_plugin.search.rechecking import changed_fits, stored_examples
from mlsel_plugin.stats.metrics.built_in import Metric
from mlsel_plugin.tracking.delivery.shipping import check_loggable, deliver
from mlsel_plugin.tracking.facts import Ending
from mlsel_plugin.tracking.journal import Journal
from mlsel_plugin.tracking.layout.place import active_workspace, in_workspace, is_served, link, url
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, key_of
from mlsel_plugin.tracking.layout.tree import study_failed
from mlsel_plugin.tracking.reading import LoggedStudy, refuse_deleted
from mlsel_plugin.tracking.store.connection import connect, explained, resolve_uri, storable
from mlsel_plugin.tracking.store.failures import is_refusal, patience, reason, retry
from mlsel_plugin.tracking.upload.finishing import how_to_resume, stage_artifacts
from mlsel_plugin.tracking.upload.opening import log_setup, open_study, reopen
from mlsel_plugin.tracking.upload.publishing import publish
from mlsel_plugin.tracking.upload.uploader import LivePage, Uploader, with_views
from mlsel_plugin.tracking.upload.writers import ClientWriter

OPENING_SECONDS = 5
REQUESTS_PER_RUN = 3
MOST_RECHECKED = 30  # θ of each candidate


@dataclass(frozen=True)
class Finished:
    """A study that reached its estimate, and where it was logged."""

    record: Record
    run_id: str
    uri: str
    url: str
    model: BaseEstimator | None  # None if its last fit failed
    params: dict[str, Any]
    model_uri: str | None
    uploaded: bool
    metrics: list[Metric]


def run_tracked(
    study: Study,
    executor: ClosableExecutor,
    listener: ProgressListener,
    origin: Origin | None,
    journal: Journal | None,
    budget: Budget | None,
) -> Finished:
    """Run a study from its journal. A new study is one whose journal is still empty."""
    setup = _resumed_setup(study, journal.facts.setup, listener) if journal else describe(study)
    check_loggable(study, listener.note)
    with in_workspace(journal.facts.workspace if journal else None):
        if journal:
            client = reconnect(journal, study.settings.tracking_uri)
        else:
            uri = resolve_uri(study.settings.tracking_uri)
            with explained(uri):
                client = connect(uri, may_create=True)
        earlier = earlier_fits(
            study, setup, str(client.tracking_uri), listener.note, is_resumed=bool(journal)
        )
        journal = journal or Journal.create(
            first_facts(study, setup, origin, storable(uri), active_workspace())
        )
        with journal.held():
            is_new = journal.facts.place is None
            if not is_new:
                _refuse_stale_fits(study.plan, journal, executor, setup.contents)
            if setup.contents is None:  # a later attempt must know of the mixture
                journal.note(setup=journal.facts.setup.model_copy(update={"contents": None}))
            with explained(str(client.tracking_uri)):
                if is_new:
                    _open_run(client, study, origin, journal, listener)
                else:
                    retry(lambda: refuse_deleted(client, journal.place), OPENING_SECONDS)
                failed = _failed_refit_keys(journal)
                if failed:
                    _reopen(client, journal, failed, listener)
            uploader = Uploader(client, journal, listener.note, is_new)
            return _Attempt(study, setup, executor, listener, uploader, earlier, budget).run()


def reconnect(journal: Journal, given: str | None) -> MlflowClient:
    """Connect to a journal's store. It keeps no password, so prefer the present URI of the same store."""
    stored = journal.facts.uri
    present = resolve_uri(given)
    uri = present if given or storable(present) == stored else stored
    with explained(uri):
        return connect(uri)


def _resumed_setup(study: Study, before: Setup, listener: ProgressListener) -> Setup:
    """Return the setup of a resumed study. Refuse any change that could alter its result."""
    setup = describe(study)
    changed = differences(before, setup)
    if changed:
        raise MlselError(
            f"This has changed since the study began: {'; '.join(changed.values())}. Put it back, or start a "
            "new study."
        )
    newer = [f"{name} {was}" for name, was in before.versions.items() if setup.versions.get(name) != was]
    if newer:
        listener.note(f"The study began with {', '.join(newer)}, and goes on with other versions.")
    contents = setup.contents if before.contents and not newer else None
    kept = {"metrics": before.metrics, "preset_version": before.preset_version, "contents": contents}
    return setup.model_copy(update=kept | {"settings": setup.settings | before.settings})


def _refuse_stale_fits(
    plan: Plan, journal: Journal, executor: ClosableExecutor, now: Contents | None
) -> None:
    """Make a stored fit of the user's own code again. If a value that it names has changed, make several."""
    before = journal.facts.setup.contents
    has_other_values = before and now and before.everything.values != now.everything.values
    examples = stored_examples(
        plan, journal.recall, with_own_code(plan), MOST_RECHECKED if has_other_values else 1
    )
    stale = dict.fromkeys(job.candidate for job in changed_fits(examples, executor, allows_chance=True))
    if stale:
        raise MlselError(
            f"This has changed since the study began: a fit of {quoted(stale)} now comes out differently. "
            "Put back its code and all that it reads, or start a new study."
        )


def _open_run(
    client: MlflowClient, study: Study, origin: Origin | None, journal: Journal, listener: ProgressListener
) -> None:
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
    journal.note(place=place)


def _failed_refit_keys(journal: Journal) -> list[str]:
    """Return the keys of the runs that were ended by a refit which is now made again."""
    candidate = journal.facts.undelivered
    if candidate is not None:
        return [STUDY_KEY, *_refit_keys(candidate, FINAL)]
    return [key for name, fold in journal.lost_refits() for key in _refit_keys(name, fold)]


def _refit_keys(candidate: str, fold: Fold) -> list[str]:
    """Return the keys of a refit's run, and of the runs above it."""
    return [key_of(candidate), key_of(candidate, fold), f"{key_of(candidate, fold)}/refit"]


def _reopen(client: MlflowClient, journal: Journal, keys: list[str], listener: ProgressListener) -> None:
    """Finish the upload of the last attempt, and reopen the runs that a failed refit ended."""
    uploader = Uploader(client, journal, listener.note, is_new=False)
    if journal.facts.ending:
        publish(uploader, listener.uploading)
    else:
        uploader.drain(patience(), listener.uploading)
    retry(lambda: reopen(client, journal.place, keys), OPENING_SECONDS)
    journal.reopen(keys)


@dataclass(frozen=True)
class _Attempt:
    """One go at a study, from its first missing fit to its upload."""

    study: Study
    setup: Setup
    executor: ClosableExecutor
    listener: ProgressListener
    uploader: Uploader
    earlier: EarlierFits | None
    budget: Budget | None

    def run(self) -> Finished:
        journal = self.uploader.journal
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
                journal.post(observer.tree.killed())
            self.uploader.abandon()
            self.listener.note(f"Stopped. To go on: {how_to_resume(journal)}")
            raise

    def _finish(self, observer: JournalObserver) -> Finished:
        study = self.study
        uploader = self.uploader
        journal = uploader.journal
        place = uploader.place
        uri = str(uploader.client.tracking_uri)
        address = url(uri, link(place.experiment, place.study))
        with explained(uri):
            retry(lambda: self._announce(observer), OPENING_SECONDS)
        self.listener.started(study, place.study, address)
        if journal.facts.origin:
            how = "open" if is_served(uri) else "run `mlsel ui` and open"
            self.listener.note(f"To watch it, {how} {address}")
        uploader.thread.start()
        done = run_study(study, observer, self.executor, self.setup, self.earlier, self.budget)
        study = done.study
        evidence = done.evidence
        summary = done.record.summary.model_copy(update={"source": journal.facts.source})
        record = replace(done.record, summary=summary)
        journal.post(list(observer.tree.concluded(record.conclusions)))
        if summary.reuse:
            self.listener.note(str(summary.reuse))
        if self.budget:
            self.listener.note(describe_budget(self.budget, study.settings.preset))
        self.listener.concluded(record)
        stage_artifacts(journal, study, evidence, record, observer.tree.links, self.listener.note)
        model_uri, uploaded = self._publish()
        last, failed = evidence.last, evidence.undelivered
        if failed:
            self.listener.note(
                f'There is no model, as "{failed.candidate}" could not be fitted on all rows: {failed.error} '
                "The estimate stands. To repeat that fit, perhaps with a higher fit_timeout: "
                f"{how_to_resume(journal)}"
            )
        assert last.chosen is not None
        params = last.chosen.theta.values
        model = None if evidence.model is None else deliver(evidence.model, study.plan.data, summary)
        return Finished(
            record, place.study, uri, address, model, params, model_uri, uploaded, study.plan.metrics
        )

    def _announce(self, observer: JournalObserver) -> None:
        """Mark the study run as running, log its settings and time those requests, and set up its page."""
        client = self.uploader.client
        place = self.uploader.place
        if not self.uploader.is_new:
            client.update_run(place.study, "RUNNING")
        started = time.perf_counter()
        log_setup(client, place, self.study, self.setup)
        run_seconds = (time.perf_counter() - started) / 3 * REQUESTS_PER_RUN
        if isinstance(self.uploader.writer, ClientWriter):
            observer.slow_upload = (run_seconds, self.executor.slots)
            observer.run_seconds = run_seconds
        observer.tree.links = links = with_views(client, observer.tree.links, self.study.name)
        page = LivePage(client, links, observer.fits_left, how_to_resume(self.uploader.journal))
        page.write()
        self.uploader.page = page

    def _publish(self) -> tuple[str | None, bool]:
        """Upload what is left. Return the model's URI, and whether MLflow has the whole study."""
        try:
            return publish(self.uploader, self.listener.uploading), True
        except Exception as error:
            log_failure("The upload did not finish.", error)
            self.listener.note(
                f"The upload did not finish ({reason(error)}). The rest, with the model and the artifacts, "
                f"is safe in {self.uploader.journal.folder}. To upload it, run: mlsel sync (with --verbose "
                "for a traceback)"
            )
            return None, False

    def _fail(self, observer: JournalObserver, error: StudyFailed) -> None:
        journal = self.uploader.journal
        message = without_secrets(str(error)) if self.study.settings.log_rows else "The study failed."
        journal.post(observer.tree.failed())
        run = study_failed(self.study.name, message, observer.tree.links)
        journal.note(ending=Ending(run=run, register=None), undelivered=None)
        self._publish()


def earlier_fits(
    study: Study, setup: Setup, uri: str, note: Callable[[str], None], is_resumed: bool
) -> EarlierFits | None:
    """Return the fits to reuse. A study that is under way goes on without them if they cannot be read."""
    if study.settings.reuse is None:
        return None
    try:
        with at("reuse"):
            logged = LoggedStudy.find(study.settings.reuse, uri)
            earlier = EarlierFits(logged.place.study, logged.record, study.plan, setup)
    except MlselError as error:
        if not is_resumed:
            raise
        note(f"The study goes on with its own fits. {error}")
        return None
    if not earlier.names:
        note(str(earlier.summary()))  # before the fits, so that the user can stop and mend the cause
    return earlier
