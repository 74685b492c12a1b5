"""Carries erasures from the model over to the bot's own files."""

from pathlib import Path

from cqa_runtime.bot.history import History, without_question
from cqa_runtime.bot.log import Log
from cqa_runtime.posts.threads import Thread
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.manifest import Manifest


class Erased:
    """The people whom `cqa-update --forget` has removed from the model."""

    def __init__(self, model: Path, history: History, log: Log) -> None:
        self._model, self._history, self._log = model, history, log
        self._forgotten = Forgotten()

    def catch_up(self) -> None:
        """The log keeps the hashes too. It no longer has their stop, so a new model would otherwise ask them again."""
        in_log = Manifest(method="", erased=self._log.erasures())
        in_model = folder.read_manifest(self._model) if folder.exists(self._model) else None
        earlier, self._forgotten = self._forgotten, Forgotten(in_log, in_model)
        if self._forgotten.erasures() != earlier.erasures():
            self._log.keep_erasures(self._forgotten.erasures())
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
