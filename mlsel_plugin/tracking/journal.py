"""A study's local journal: its finished fits, and the runs that wait to be uploaded to MLflow."""

import json
import os
import pickle
import shutil
import sqlite3
import threading
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import filelock

from mlsel_plugin.errors import Halted, MlselError
from mlsel_plugin.models.decisions import Decision
from mlsel_plugin.record.formats.journals import FORMAT, matches, unpacked_arrays, upgraded_facts
from mlsel_plugin.record.formats.studies import check_format
from mlsel_plugin.search.plan.jobs import MODEL, Job, Outcome
from mlsel_plugin.tracking.facts import Facts
from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import CLOSED, Run
from mlsel_plugin.tracking.state import home

FACTS_FILE = "facts.json"
DATABASE_FILE = "journal.db"
DROPPED_AT_ONCE = 200
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS outcomes (job TEXT PRIMARY KEY, theta TEXT, outcome TEXT, arrays BLOB);
CREATE TABLE IF NOT EXISTS outbox (position INTEGER PRIMARY KEY, size INTEGER, runs TEXT);
CREATE TABLE IF NOT EXISTS sent AS SELECT 0 AS position;
"""


@contextmanager
def on_disk() -> Iterator[None]:
    """Turn a failure to write inside into a stop from which the study can be resumed."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise Halted(
            f"The journal in {home()} cannot be written ({getattr(error, 'strerror', None) or error}). If "
            "the disk is full, free some space. MLSEL_HOME names another folder."
        ) from None


class Journal:
    """One study's folder. Any process may read its facts. Only the one that holds it may use the rest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._facts_text = (folder / FACTS_FILE).read_bytes()
        self._db_lock = threading.Lock()
        self._unneeded: list[tuple[str]] = []  # the jobs whose predictions are still to be dropped
        self._reopened: dict[str, set[str]] = {}  # the metrics that each reopened run has already

    @classmethod
    def create(cls, facts: Facts) -> Self:
        """Make a new journal."""
        folder = home() / uuid.uuid4().hex
        with on_disk():
            folder.mkdir(parents=True, mode=0o700)
            _write_facts(folder / FACTS_FILE, facts)
        return cls(folder)

    @classmethod
    def all(cls) -> Iterator[Self]:
        """Yield every journal, the damaged ones too."""
        for file in sorted(home().glob(f"*/{FACTS_FILE}")):
            try:
                yield cls(file.parent)
            except FileNotFoundError:  # its study has just ended
                continue

    @property
    def token(self) -> str:
        """The journal's name, which the study run has as the tag mlsel.journal."""
        return self.folder.name

    @property
    def run_id(self) -> str | None:
        """The id of the study run, or None if there is none yet or the facts cannot be read."""
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(self._facts_text)["place"]["study"])
        return None

    @property
    def facts(self) -> Facts:
        """The facts. Reading them is refused if the file is damaged or has a newer format."""
        try:
            content = json.loads(self._facts_text)
            check_format(content["format"], f"The journal {self.folder}", FORMAT)
            return Facts.model_validate(upgraded_facts(content))
        except MlselError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise self._damaged(FACTS_FILE) from error

    @property
    def place(self) -> RunLocation:
        """Where the study's runs are. Ask only once the study has its run."""
        place = self.facts.place
        assert place is not None
        return place

    def is_held(self) -> bool:
        """Return whether a process is working on this journal."""
        try:
            with self._file_lock():
                return False
        except filelock.Timeout:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, without reading anything. That is enough to discard a journal."""
        try:
            lock = self._file_lock().acquire()
        except filelock.Timeout:
            raise MlselError(
                f"The study {self.run_id} is still running. Wait for it, or stop it first."
            ) from None
        with lock:
            try:
                yield
            finally:
                if not (self.folder / FACTS_FILE).exists():
                    shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def held(self) -> Iterator[Self]:
        """Keep other processes out, and open the journal for reading and writing."""
        with self.locked():
            with on_disk():
                self._facts_text = (self.folder / FACTS_FILE).read_bytes()
                self._undelivered = self.facts.undelivered
                self._db = sqlite3.connect(self.folder / DATABASE_FILE, check_same_thread=False)
            try:
                self._read_database()
                if json.loads(self._facts_text)["format"] < FORMAT:
                    self.note()  # an older mlsel could not read the outcomes that follow
                yield self
            finally:
                with self._db_lock:
                    self._db.close()

    def note(self, **changes: object) -> None:
        """Change some facts, on disk too."""
        with on_disk():
            self._facts_text = _write_facts(self.folder / FACTS_FILE, self.facts.model_copy(update=changes))

    def discard(self) -> None:
        """Remove the journal. Its folder goes with the lock, and is no journal without its facts."""
        (self.folder / FACTS_FILE).unlink()

    def recall(self, job: Job) -> Outcome | None:
        """Return a job's stored outcome. It has no model."""
        if not self._has_outcomes:
            return None
        rows = self._ask("SELECT theta, outcome, arrays FROM outcomes WHERE job = ?", job.key)
        if not rows:
            return None
        theta, text, packed = rows[0]
        if not matches(theta, job.theta.key):
            raise MlselError(
                f'The sampler now proposes another θ for trial {job.trial} of "{job.candidate}", so the '
                "study cannot go on. Use the same space, a seeded sampler and the same version of Optuna."
            )
        values = json.loads(text)
        if packed:
            values |= unpacked_arrays(job.kind, packed)
        if values.get("decision"):
            values["decision"] = Decision(**values["decision"])
        outcome = Outcome(**values)
        return None if outcome.error and self._is_tried_again(job, outcome) else outcome

    def _is_tried_again(self, job: Job, failed: Outcome) -> bool:
        """No sampler has learned from a refit, so a failed one may be made again."""
        if self._undelivered is not None:  # the estimate is logged, and only its model is missing
            return job.candidate == self._undelivered and MODEL in job.keep
        return job.kind in ("refit", "blend") and (failed.lost or MODEL in job.keep)

    def keep(self, ended: Sequence[tuple[Job, Outcome]]) -> None:
        """Store the outcomes of finished jobs."""
        rows = [(job.key, job.theta.key, *_pack(outcome)) for job, outcome in ended]
        self._write("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?)", rows)

    def lost_refits(self) -> list[tuple[str, int]]:
        """Return the candidate and the outer fold of each refit that timed out or killed its worker."""
        lost = self._ask(
            "SELECT job FROM outcomes WHERE job LIKE 'refit/%' AND json_extract(outcome, '$.lost')"
        )
        parts = [key.split("/", 4) for (key,) in lost]
        return [(candidate, int(fold)) for _, fold, _, _, candidate in parts if fold.isdecimal()]

    def drop_predictions(self, jobs: Sequence[Job]) -> None:
        """Keep only the scores of these jobs, so that the journal does not grow with rows times trials."""
        self._unneeded += [(job.key,) for job in jobs]
        if len(self._unneeded) >= DROPPED_AT_ONCE:
            self._write("UPDATE outcomes SET arrays = NULL WHERE job = ?", self._unneeded)
            self._unneeded = []

    def post(self, runs: Sequence[Run]) -> None:
        """Queue runs for MLflow, except those that an earlier attempt at the study closed."""
        fresh = [self._without_logged(run) for run in runs if run["key"] not in self._closed]
        if fresh:
            self._write("INSERT INTO outbox (size, runs) VALUES (?, ?)", [(len(fresh), json.dumps(fresh))])

    def reopen(self, keys: Collection[str]) -> None:
        """Let these closed runs be posted again. The metrics that they had are not sent twice."""
        self._closed -= set(keys)
        for run in self._posted_runs():
            if run["key"] in keys:
                self._reopened.setdefault(run["key"], set()).update(name for name, _, _ in run["metrics"])

    def waiting(self) -> int:
        """Return the number of runs that MLflow does not have yet."""
        ((size,),) = self._ask("SELECT total(size) FROM outbox WHERE position > (SELECT position FROM sent)")
        return int(size)

    def next_runs(self, about: int) -> tuple[int, list[Run]]:
        """Return the oldest waiting runs, and the position to mark once MLflow has them."""
        ((position, text),) = self._ask(
            """SELECT max(position), group_concat(json_array(position, json(runs))) FROM (
                 SELECT *, sum(size) OVER (ORDER BY position) - size AS before FROM (
                   SELECT * FROM outbox WHERE position > (SELECT position FROM sent)
                   ORDER BY position LIMIT ?1
               )) WHERE before < ?1""",
            about,
        )
        batches = sorted(json.loads(f"[{text or ''}]"))
        return position or 0, [run for _, runs in batches for run in runs]

    def mark_sent(self, position: int) -> None:
        """Note that MLflow has all runs up to this position."""
        self._write("UPDATE sent SET position = ?", [(position,)])

    def _read_database(self) -> None:
        try:
            with on_disk():
                self._db.executescript("PRAGMA locking_mode = EXCLUSIVE;" + SCHEMA)
            if self._ask("PRAGMA quick_check(1)") != [("ok",)]:
                raise self._damaged(DATABASE_FILE)
            self._has_outcomes = bool(self._ask("SELECT 1 FROM outcomes LIMIT 1"))
            self._closed = {run["key"] for run in self._posted_runs() if run["status"] in CLOSED}
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise self._damaged(DATABASE_FILE) from error

    def _damaged(self, file: str) -> MlselError:
        drop = f"mlsel delete {self.run_id}" if self.run_id else "`mlsel delete RUN`, or remove that folder"
        return MlselError(
            f"The journal's file {self.folder / file} is damaged. Restore it from a copy, or drop the "
            f"study: {drop}"
        )

    def _posted_runs(self) -> Iterator[Run]:
        for (runs,) in self._db.execute("SELECT runs FROM outbox"):
            yield from json.loads(runs)

    def _without_logged(self, run: Run) -> Run:
        logged = self._reopened.get(run["key"])
        if logged:
            run = run.copy()
            run["metrics"] = [metric for metric in run["metrics"] if metric[0] not in logged]
        return run

    def _file_lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / "lock", timeout=0.2)

    def _ask(self, query: str, *values: Any) -> list[Any]:
        with self._db_lock:
            return self._db.execute(query, values).fetchall()

    def _write(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        with on_disk(), self._db_lock, self._db:
            self._db.executemany(statement, rows)


def _pack(outcome: Outcome) -> tuple[str, bytes | None]:
    values = vars(outcome).copy()
    del values["twin"]
    outputs = {name: output for name, output in values.pop("outputs").items() if name != MODEL}
    arrays = {"outputs": outputs, "raw_predictions": values.pop("raw_predictions")}
    packed = pickle.dumps(arrays) if any(arrays.values()) else None
    return json.dumps(values, default=vars), packed


def _write_facts(file: Path, facts: Facts) -> bytes:
    """Replace the file in one step, so that a kill leaves the old facts or the new. Return its content."""
    draft = file.with_suffix(".draft")
    text = json.dumps(facts.to_json()).encode()
    with draft.open("wb") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
    return text
