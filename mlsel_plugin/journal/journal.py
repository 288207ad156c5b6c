"""A study's local journal: its finished fits, and the runs that wait for MLflow."""

import io
import json
import os
import shutil
import sqlite3
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np
import platformdirs

from mlsel_plugin.errors import Halted, MlselError
from mlsel_plugin.layout.runs import CLOSED, Run
from mlsel_plugin.plan.jobs import Job, Outcome
from mlsel_plugin.record.record import check_format

FORMAT = 1
FACTS_FILE = "facts.json"
ARRAYS = ("responses", "draws")
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS outcomes (job TEXT PRIMARY KEY, theta TEXT, outcome TEXT, arrays BLOB);
CREATE TABLE IF NOT EXISTS outbox (position INTEGER PRIMARY KEY, size INTEGER, runs TEXT);
CREATE TABLE IF NOT EXISTS sent AS SELECT 0 AS position;
"""


def home() -> Path:
    return Path(os.environ.get("MLSEL_HOME") or platformdirs.user_state_dir("mlsel")).expanduser().absolute()


@contextmanager
def on_disk() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise Halted(
            f"The journal in {home()} cannot be written ({getattr(error, 'strerror', None) or error}). If "
            "the disk is full, free some space. MLSEL_HOME names another folder."
        ) from None


class Journal:
    """A folder. Its facts can be read at any time, and the rest only by the one process that holds it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts: dict[str, Any] = json.loads((folder / FACTS_FILE).read_bytes())
        self.turn = threading.Lock()

    @classmethod
    def create(cls, **facts: Any) -> Self:
        folder = home() / uuid.uuid4().hex
        with on_disk():
            folder.mkdir(parents=True, mode=0o700)
            _replace(folder / FACTS_FILE, {"format": FORMAT} | facts)
        return cls(folder)

    @classmethod
    def all(cls) -> Iterator[Self]:
        for file in sorted(home().glob(f"*/{FACTS_FILE}")):
            try:
                yield cls(file.parent)
            except FileNotFoundError:  # its study has just ended
                continue

    @property
    def token(self) -> str:
        return self.folder.name

    @property
    def run_id(self) -> str | None:
        return self.facts.get("place", {}).get("study") or None

    def check_format(self) -> None:
        check_format(self.facts.get("format"), f"The journal {self.folder}", FORMAT)

    def is_held(self) -> bool:
        try:
            with self._lock():
                return False
        except filelock.Timeout:
            return True

    @contextmanager
    def held(self) -> Iterator[Self]:
        self.check_format()
        try:
            lock = self._lock().acquire()
        except filelock.Timeout:
            raise MlselError(
                f"The study {self.run_id} is still running. Wait for it, or stop it first."
            ) from None
        with lock:
            with on_disk():
                self.facts = Journal(self.folder).facts
                self.db = sqlite3.connect(self.folder / "journal.db", check_same_thread=False)
                self.db.executescript("PRAGMA locking_mode = EXCLUSIVE;" + SCHEMA)
            try:
                self.has_outcomes = bool(self._ask("SELECT 1 FROM outcomes LIMIT 1"))
                logged = (
                    run for (runs,) in self.db.execute("SELECT runs FROM outbox") for run in json.loads(runs)
                )
                self.closed = {run["key"] for run in logged if run["status"] in CLOSED}
                yield self
            finally:
                with self.turn:
                    self.db.close()
                if not (self.folder / FACTS_FILE).exists():
                    shutil.rmtree(self.folder, ignore_errors=True)

    def note(self, **facts: Any) -> None:
        with on_disk():
            _replace(self.folder / FACTS_FILE, self.facts | facts)
        self.facts |= facts

    def discard(self) -> None:
        """The folder goes when it is let go. Without its facts it is no journal, so a kill does no harm."""
        (self.folder / FACTS_FILE).unlink()

    def recall(self, job: Job) -> Outcome | None:
        """A delivered model is not kept, so its fit is made again."""
        if job.deliver or not self.has_outcomes:
            return None
        for theta, outcome, packed in self._ask(
            "SELECT theta, outcome, arrays FROM outcomes WHERE job = ?", job.key
        ):
            if theta != job.theta.key:
                raise MlselError(
                    f'The sampler now proposes another θ for trial {job.trial} of "{job.candidate}", so the '
                    "study cannot go on. Use the same space, a seeded sampler and the same version of Optuna."
                )
            arrays = dict(np.load(io.BytesIO(packed))) if packed else {}
            parts = {
                p: {k.partition(":")[2]: v for k, v in arrays.items() if k.startswith(p)} for p in ARRAYS
            }
            return Outcome(**json.loads(outcome) | parts)
        return None

    def keep(self, ended: Sequence[tuple[Job, Outcome]]) -> None:
        rows = [(job.key, job.theta.key, *_pack(outcome)) for job, outcome in ended]
        self._write("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?)", rows)

    def post(self, runs: Sequence[Run]) -> None:
        """Queue runs for MLflow, except those that an earlier attempt at the study closed."""
        if fresh := [run for run in runs if run["key"] not in self.closed]:
            self._write("INSERT INTO outbox (size, runs) VALUES (?, ?)", [(len(fresh), json.dumps(fresh))])

    def waiting(self) -> int:
        return int(
            self._ask("SELECT total(size) FROM outbox WHERE position > (SELECT position FROM sent)")[0][0]
        )

    def next_runs(self, about: int) -> tuple[int, list[Run]]:
        """The oldest waiting runs, and the position to mark once MLflow has them."""
        ((position, text),) = self._ask(
            """SELECT max(position), group_concat(json_array(position, json(runs))) FROM (
                 SELECT *, sum(size) OVER (ORDER BY position) - size AS before FROM (
                   SELECT * FROM outbox WHERE position > (SELECT position FROM sent)
                   ORDER BY position LIMIT ?1
               )) WHERE before < ?1""",
            about,
        )
        return position or 0, [run for _, runs in sorted(json.loads(f"[{text or ''}]")) for run in runs]

    def mark_sent(self, position: int) -> None:
        self._write("UPDATE sent SET position = ?", [(position,)])

    def _lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / "lock", timeout=0.2)

    def _ask(self, query: str, *values: Any) -> list[Any]:
        with self.turn:
            return self.db.execute(query, values).fetchall()

    def _write(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        with on_disk(), self.turn, self.db:
            self.db.executemany(statement, rows)


def _pack(outcome: Outcome) -> tuple[str, bytes | None]:
    plain = json.dumps({key: value for key, value in vars(outcome).items() if key not in (*ARRAYS, "model")})
    arrays = {f"{part}:{name}": values for part in ARRAYS for name, values in getattr(outcome, part).items()}
    if not arrays:
        return plain, None
    buffer = io.BytesIO()
    typed: Any = {name: np.array(v.tolist()) if v.dtype.kind == "O" else v for name, v in arrays.items()}
    np.savez(buffer, **typed)
    return plain, buffer.getvalue()


def _replace(file: Path, facts: dict[str, Any]) -> None:
    draft = file.with_suffix(".draft")
    with draft.open("w", encoding="utf-8") as stream:
        json.dump(facts, stream)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
