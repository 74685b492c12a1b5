"""Keeps the newest sound model and people file loaded."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cqa_runtime.jobs.scoring import Job
from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.live.people import Person, read_people
from cqa_runtime.routing.router import Router
from cqa_runtime.support.console import log


class Current:
    """A request reads `dispatcher` once, so a swap never shows it two models."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stamp = self._read_stamp()
        self._people = self._read_people()
        self.dispatcher = self._load()
        self.problem: str | None = None
        self.reloads = 0

    def refresh(self) -> None:
        """A bad people file must not hold back a new model, from which someone may have been erased."""
        stamp = self._read_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        problems: list[str] = []
        with _noting(problems):
            self._people = self._read_people()
        with _noting(problems):
            self.dispatcher = self._load()
            self.reloads += 1
            log.info("Loaded the model dated %s.", self.dispatcher.router.model.manifest.date)
        if problems:
            with _noting(problems):
                self.dispatcher = self._warmed(self.dispatcher.router)
        self.problem = "; ".join(problems) or None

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

    def _read_stamp(self) -> list[object]:
        """Covers every file, so that a model copied in piece by piece is tried again as each arrives."""
        try:
            files = [
                *sorted(Path(self._job.model).glob("[!.]*")),
                *([Path(self._job.people)] if self._job.people else []),
            ]
            return [(file, (status := file.stat()).st_ino, status.st_mtime_ns, status.st_size) for file in files]
        except OSError as error:
            return [str(error)]

    def _read_people(self) -> dict[str, Person]:
        return read_people(self._job.people) if self._job.people else {}

    def _load(self) -> Dispatcher:
        return self._warmed(Router(self._job.model, self._job.backend, self._job.threads))

    def _warmed(self, router: Router) -> Dispatcher:
        """Everything that is built on first use is built here, and not in a request."""
        dispatcher = Dispatcher(router, self._people, self._job.ledger)
        dispatcher.route("warming up", Policy(cap=1, preview=True, explain=True))
        return dispatcher


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever is wrong with the new files, what is loaded still works.
        problems.append(str(error))
        log.error("Keeping what is loaded: %s", error)
