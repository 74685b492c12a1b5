"""Carries erasures from the model over to the bot's own files."""

from pathlib import Path

from cqa_runtime.bot.history import History, without_question
from cqa_runtime.bot.log import Log
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten


class Erased:
    """The people whom `cqa-update --forget` has removed from the model."""

    def __init__(self, model: Path, history: History, log: Log) -> None:
        self._model, self._history, self._log = model, history, log
        self._forgotten = Forgotten()

    def catch_up(self) -> None:
        if not folder.exists(self._model):
            return
        earlier, self._forgotten = self._forgotten, Forgotten(folder.read_manifest(self._model))
        if self._forgotten.erasures() != earlier.erasures():
            self._log.erase(self.has)
            self._history.rewrite(self.scrub)

    def has(self, own_id: str) -> bool:
        if not self._forgotten:
            return False
        prefix = self._history.fact("prefix")
        return (f"{prefix}:{own_id}" if prefix else own_id) in self._forgotten

    def scrub(self, thread: Thread) -> Thread:
        scrubbed = self._forgotten.scrub(thread)
        return without_question(scrubbed) if self._forgotten.covers(thread.asker, thread.asker_handle) else scrubbed
