"""Keeps the newest sound model and people file loaded."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cqa_runtime.console import log
from cqa_runtime.live.dispatcher import Dispatcher, Policy
from cqa_runtime.router import Router
from cqa_runtime.scoring import Job


class Current:
    """A request reads `dispatcher` once, so a swap never shows it two models."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stamp = self._read_stamp()
        self.dispatcher = self._load()
        self.problem: str | None = None
        self.reloads = 0

    def refresh(self) -> None:
        stamp = self._read_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            self.dispatcher, self.problem = self._load(), None
        except Exception as error:  # Whatever is wrong with the new files, the old ones still work.
            self.problem = str(error)
            log.error("Keeping the model that is loaded: %s", error)
        else:
            self.reloads += 1
            log.info("Loaded the model dated %s.", self.dispatcher.router.model.manifest.date)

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

    def _load(self) -> Dispatcher:
        job = self._job
        dispatcher = Dispatcher(Router(job.model, job.backend, job.threads), job.people, job.ledger)
        # Everything that is built on first use is built here, and not in a request.
        dispatcher.route("warming up", Policy(cap=1, preview=True, explain=True))
        return dispatcher
