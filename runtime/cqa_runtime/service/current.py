"""Keeps the newest sound model and people file loaded."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from cqa_runtime.jobs.job import Job
from cqa_runtime.live.dispatcher import Dispatcher
from cqa_runtime.live.ledger import LedgerError
from cqa_runtime.live.people import Person, read_people
from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.router import Router
from cqa_runtime.support.console import log
from cqa_runtime.support.files import PathLike

_OLD_AFTER_DAYS = 30
_LEDGER_WAIT = 5  # Seconds. Every request waits behind the one that wants the ledger.
# Two questions that want the same people, so that everything which caps and reasons need gets loaded.
_WARM_UP = [Thread(title="warming up"), Thread(title="warming up after a wait", waited=6)]


class Current:
    """A request reads `dispatcher` once, so a swap never shows it two models."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._model_stamp = _folder_stamp(job.model)
        self._people_stamp = self._people_last_seen = _stamp(job.people)
        self._people = self._read_people()
        self.dispatcher = Dispatcher(self._open_router(), self._people, job.ledger, ledger_wait=_LEDGER_WAIT)
        self._warm_up(self.dispatcher)
        self._problems: dict[PathLike | None, str] = {}
        self.problem: str | None = None  # Why newer files are not in use.
        self.reloads = 0

    def age_in_days(self) -> float | None:
        date = self.dispatcher.router.model.manifest.date
        return round(max((datetime.now(UTC) - date) / DAY, 0), 2) if date else None

    def age_warning(self) -> str | None:
        if (days := self.age_in_days() or 0) <= _OLD_AFTER_DAYS:
            return None
        return f"The model is {int(days):,} days old, so it may name people who have left. Update it with cqa-update."

    def refresh(self) -> None:
        """Each file is taken on its own, so that a bad one never holds back an opt-out or an erasure in another."""
        job, loaded = self._job, self.dispatcher
        people_changed, model_changed = self._people_have_changed(), self._model_has_changed()
        if people_changed:
            with self._noting(job.people):
                self._people = self._read_people()
        if model_changed:
            with self._noting(job.model):
                self._switch_to(self._open_router())
                self.reloads += 1
                log.info("Loaded the model dated %s.", self.dispatcher.router.model.manifest.date)
        if people_changed and self.dispatcher is loaded and job.people not in self._problems:
            with self._noting(job.people):
                self._switch_to(loaded.router)
                self.reloads += 1
                log.info("Loaded %s.", job.people)
        if self.dispatcher is not loaded:
            with self._noting(job.ledger):
                self.dispatcher.clear_ledger()
        ambiguous = [f"{job.people}: {error}" for error in self.dispatcher.rules.roster.ambiguous]
        self.problem = "; ".join([*self._problems.values(), *ambiguous]) or None

    @contextmanager
    def watching(self, seconds: float) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(seconds):
                self.refresh()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _model_has_changed(self) -> bool:
        earlier, self._model_stamp = self._model_stamp, _folder_stamp(self._job.model)
        return self._model_stamp != earlier

    def _people_have_changed(self) -> bool:
        """Only once the file has stopped changing: half a file reads as a whole one with fewer opt-outs."""
        earlier, self._people_last_seen = self._people_last_seen, _stamp(self._job.people)
        if self._people_last_seen != earlier or earlier == self._people_stamp:
            return False
        self._people_stamp = earlier
        return True

    def _read_people(self) -> dict[str, Person]:
        return read_people(self._job.people, self._job.reading) if self._job.people else {}

    def _open_router(self) -> Router:
        return Router(self._job.model, self._job.backend, self._job.threads)

    def _switch_to(self, router: Router) -> None:
        dispatcher = Dispatcher(router, self._people, self._job.ledger, strict=False, ledger_wait=_LEDGER_WAIT)
        with suppress(LedgerError):
            self._warm_up(dispatcher)
        self.dispatcher = dispatcher

    def _warm_up(self, dispatcher: Dispatcher) -> None:
        """Everything that is built on first use is built here, and not in a request."""
        policy = replace(self._job.policy, group=None, cap=1, preview=True, explain=True)
        list(dispatcher.route_many(_WARM_UP, policy))

    @contextmanager
    def _noting(self, path: PathLike | None) -> Iterator[None]:
        try:
            yield
            self._problems.pop(path, None)
        except Exception as error:  # Whatever is wrong with the new file, what is loaded still works.
            self._problems[path] = problem = str(error) if str(path) in str(error) else f"{path}: {error!r}"
            log.error("Keeping what is loaded: %s", problem)


def _stamp(path: PathLike | None) -> object:
    """Changes whenever the file does, or comes, or goes."""
    if path is None:
        return None
    try:
        status = Path(path).stat()
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _folder_stamp(path: PathLike) -> object:
    """Covers every file, so that a model copied in piece by piece is tried again as each arrives."""
    try:
        return {file.name: _stamp(file) for file in Path(path).iterdir() if not file.name.startswith(".")}
    except OSError as error:
        return error.errno
