"""Follow the engine: keep each fit in the journal, queue its runs, and tell the user."""

from collections import defaultdict
from statistics import fmean

from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.splitting.splits import Fold
from mlsel_plugin.data.text import duration
from mlsel_plugin.record.storage import Record
from mlsel_plugin.search.engine import Observer
from mlsel_plugin.search.fitting.mlflow_calls import ADVICE
from mlsel_plugin.search.plan.jobs import Job, Outcome, Search, Trial
from mlsel_plugin.search.stopping import raise_if_stopped
from mlsel_plugin.tracking.journal import Journal
from mlsel_plugin.tracking.layout.tree import Tree

FITS_TIMED = 10
BULK_RUN_SECONDS = 0.0003


class ProgressListener:
    """Hears what a user should see while a study runs. This base class shows nothing."""

    def note(self, message: str) -> None:
        """Show a remark."""

    def started(self, study: Study, run_id: str, url: str) -> None:
        """The study has its run, and the fits begin."""

    def fitted(self, done: int, total: int) -> None:
        """So many fits are done."""

    def concluded(self, record: Record) -> None:
        """The answer is known, but not yet uploaded."""

    def uploading(self, left: int) -> None:
        """So many runs are left to upload."""

    def close(self) -> None:
        """Remove any progress bar."""


class JournalObserver(Observer):
    """Keeps each fit in the journal, queues its runs for MLflow, and reports progress."""

    def __init__(self, study: Study, journal: Journal, listener: ProgressListener) -> None:
        self.plan = study.plan
        self.journal = journal
        self.listener = listener
        self.tree = Tree(study, journal.place)
        self.done = 0
        self.total = self.plan.n_tasks * (1 + self.plan.permutations)
        self.fits_per_job = self.plan.n_fits / self.plan.n_tasks
        self.slow_upload: tuple[float, int] | None = None  # the seconds that a run takes, and the workers
        self.run_seconds = BULK_RUN_SECONDS
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.has_advised = False

    def fits_left(self) -> int:
        """Return the most fits that are still to be made."""
        return round((self.total - self.done) * self.fits_per_job)

    def recall(self, job: Job) -> Outcome | None:
        outcome = self.journal.recall(job)
        if outcome is not None and job.is_answered_by(outcome):
            self.total -= self._tasks(job)  # so that the time left is judged from real fits alone
        return outcome

    def jobs_ended(self, ended: list[tuple[Job, Outcome]]) -> None:
        raise_if_stopped()  # a sampler or a space function may have caught Ctrl-C
        if ended:
            self.journal.keep(ended)
            self.done += sum(self._tasks(job) for job, outcome in ended if not outcome.reused)
            self.total -= sum(self._tasks(job) for job, outcome in ended if outcome.reused)
            if not self.has_advised and any(outcome.called_mlflow for _, outcome in ended):
                self.has_advised = True
                self.listener.note(ADVICE)
            if self.slow_upload:
                self._warn_of_slow_upload(ended, *self.slow_upload)
        self.listener.fitted(round(self.done * self.fits_per_job), round(self.total * self.fits_per_job))

    def fits_decided(self, fits: list[tuple[Job, Outcome]]) -> None:
        self.journal.keep(fits)

    def predictions_dropped(self, jobs: list[Job]) -> None:
        self.journal.drop_predictions(jobs)

    def trials_granted(self, trials: dict[str, int], seconds_left: float) -> None:
        self.journal.note(setup=self.journal.facts.setup.with_trials(trials), budget_left=seconds_left)
        before = self.plan
        self.plan = self.plan.with_trials(trials)
        self.total += self.plan.n_tasks - before.n_tasks

    def seconds_to_upload(self) -> float:
        return self.journal.waiting() * self.run_seconds

    def search_started(self, candidate: str, fold: Fold) -> None:
        self.journal.post(self.tree.search_started(candidate, fold))

    def trial_ended(self, candidate: str, fold: Fold, trial: Trial) -> None:
        made = len(trial.fits) if trial.duplicate_of is None else 0
        self.total -= len(self.plan.folding.inner[fold]) - made
        self.journal.post(list(self.tree.trial_ended(candidate, fold, trial)))

    def search_ended(self, search: Search) -> None:
        self.journal.post(list(self.tree.search_ended(search)))

    def _tasks(self, job: Job) -> int:
        """Return how many of the plan's tasks a job stands for."""
        if job.kind == "permutation":
            return self.plan.n_tasks
        return 1 if job.kind in ("fit", "refit") else 0

    def _warn_of_slow_upload(self, ended: list[tuple[Job, Outcome]], run_seconds: float, slots: int) -> None:
        """Once some fits are timed, warn if uploading will take much longer than fitting."""
        for job, outcome in ended:
            self.seconds[job.candidate].append(outcome.seconds)
        recipes = self.plan.recipes
        if self.done >= FITS_TIMED and all(name in self.seconds for name in recipes):
            self.slow_upload = None
            each = fmean([min(self.seconds[name]) for name in recipes], [r.trials for r in recipes.values()])
            fitting = each * self.total / slots
            uploading = run_seconds * self.tree.size()
            if uploading > max(10, 3 * fitting):
                self.listener.note(
                    f"Uploading up to {self.tree.size():,} runs one by one will take about "
                    f"{duration(uploading)}, and fitting about {duration(max(fitting, 1))}. Set detail to "
                    '"trial" or "fold", or '
                    "start the server with mlsel's app: mlflow server --app-name mlsel (or mlsel-basic-auth)."
                )
