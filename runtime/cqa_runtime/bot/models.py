"""Builds the bot's model, updates it, and retrains it now and then."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from cqa_runtime.bot.history import Change, History
from cqa_runtime.bot.people_file import PeopleFile
from cqa_runtime.bot.settings import Settings
from cqa_runtime.jobs.updating import update
from cqa_runtime.live.dispatcher import Dispatcher
from cqa_runtime.live.people import Person
from cqa_runtime.routing.router import Router
from cqa_runtime.sites.client import TOKEN_VARIABLE
from cqa_runtime.store import folder
from cqa_runtime.support.console import counted, log
from cqa_runtime.support.errors import CqaError, require

# The model is also updated before each ask and after each deletion.
_UPDATE_EVERY = timedelta(hours=6)
# An update leaves out posts after its date, and the site's clock may be ahead of ours.
_CLOCK_SKEW = timedelta(minutes=15)
_AFTER_FAILED_TRAINING = timedelta(hours=6)


class Models:
    def __init__(self, settings: Settings, history: History, people_file: PeopleFile) -> None:
        self._settings, self._history, self._people_file = settings, history, people_file
        self._path = settings.files.model
        self._next_update = 0.0

    def can_exist(self) -> bool:
        """A first model needs an answer to learn from."""
        return folder.exists(self._path) or self._history.has_answers()

    def maintain(self, now: datetime, is_needed: bool) -> None:
        """`is_needed` says that someone may be asked next."""
        if not folder.exists(self._path):
            self._train(now)
            return
        change = self._history.gravest_change()
        is_stale = now.timestamp() >= self._next_update
        if change == Change.DELETION or (change and (is_needed or is_stale)) or (is_needed and is_stale):
            self._update(now)

    def retrain_if_due(self, now: datetime) -> None:
        """Updates learn new people but not new words, so a young site is also retrained whenever it has doubled."""
        if self._history.fact("trained_at") is None:
            self._mark_trained(now)  # The model was there before the bot.
        is_old = now.timestamp() - self._history.fact("trained_at") >= self._settings.run.retrain.total_seconds()
        has_doubled = self._history.count() > 2 * self._history.fact("trained_on")
        may_try = now.timestamp() >= (self._history.fact("retrain_not_before") or 0)
        if (is_old or has_doubled) and may_try:
            self.maintain(now, is_needed=True)
            try:
                self._train(now)
            except CqaError as error:
                self._history.set_fact("retrain_not_before", (now + _AFTER_FAILED_TRAINING).timestamp())
                log.warning("The old model stays in use: %s", error)

    def dispatcher(self, questions: int, people: dict[str, Person]) -> Dispatcher:
        """The bot counts caps in its own log, so it only ever previews with this."""
        ledger = self._settings.files.state / "unused-ledger.sqlite"
        return Dispatcher(Router(self._path, questions=questions), people, ledger)

    def _update(self, now: datetime) -> None:
        self._people_file.note_who_is_meant(self._path)
        with self._scratch() as scratch:
            self._history.write(scratch / "changes.jsonl", changes_only=True)
            update([scratch / "changes.jsonl"], self._path, until=now + _CLOCK_SKEW)
        self._history.mark_applied()
        self._next_update = (now + _UPDATE_EVERY).timestamp()

    def _train(self, now: datetime) -> None:
        require("bot", "torch", "onnx", "onnxscript", "onnxruntime")
        log.info("Training a model on %s.", counted(self._history.count(), "thread"))
        options = [f"--set={name}={value}" for name, value in self._settings.run.training.items()]
        if folder.exists(self._path):
            options.append(f"--forgotten-in={self._path}")
        with self._scratch() as scratch:
            self._history.write(scratch / "threads.jsonl")
            _run("cqa-train", "cqa_train.cli.train", scratch / "threads.jsonl", f"--out={scratch / 'run'}", *options)
            _run("cqa-export", "cqa_export.cli", scratch / "run", f"--out={self._path}")
        self._history.mark_applied()
        self._people_file.note_who_is_meant(self._path)
        self._mark_trained(now)

    def _mark_trained(self, now: datetime) -> None:
        self._history.set_fact("trained_on", self._history.count())
        self._history.set_fact("trained_at", now.timestamp())

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Always the same folder, so that what a kill leaves there does not outlive the next use."""
        path = self._settings.files.state.absolute() / "scratch"
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(mode=0o700)
        try:
            yield path
        finally:
            shutil.rmtree(path)


def _run(name: str, module: str, *arguments: object) -> None:
    """In a process of its own, so that the bot never holds torch or training's memory."""
    words = [sys.executable, "-P", "-c", f"from {module} import main; main()", *map(str, arguments)]
    environment = {variable: value for variable, value in os.environ.items() if variable != TOKEN_VARIABLE}
    finished = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    *remarks, last_line = finished.stderr.strip().split("\n")
    for remark in remarks[1:]:  # The first and last lines speak of scratch files and of commands to run by hand.
        if ", epoch " not in remark:
            log.info("%s", remark)
    if finished.returncode:
        raise CqaError(f"{name} failed with status {finished.returncode}: {last_line.removeprefix('error: ')}")
