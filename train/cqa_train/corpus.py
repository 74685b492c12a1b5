"""The threads that a method learns from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec import structs
from xxhash import xxh3_64

from cqa_runtime.formats.threads import read_merged
from cqa_runtime.posts.merging import without_deleted
from cqa_runtime.posts.threads import UNDATED, Thread, asked_at
from cqa_runtime.posts.timeline import admit, last_posted, model_date, without_fresh_votes
from cqa_runtime.store.history import History, stored_form
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

DEV_SHARE = 0.1


@dataclass(frozen=True)
class Corpus:
    """Threads in time order, each with its key as its id."""

    threads: list[Thread]
    date: datetime | None
    dev_size: int | None = None  # How many of the last threads are dev, if a benchmark fixes that.

    @classmethod
    def of(cls, threads: Mapping[str, Thread], until: datetime | None = None) -> "Corpus":
        live = {key: without_deleted(thread) for key, thread in threads.items() if not thread.deleted}
        keyed = [t if t.id else structs.replace(t, id=key) for key, t in admit(live, until).items()]
        if not keyed:
            raise CqaError(f"there are no threads{f' before {until:%Y-%m-%d}' if until else ''} to learn from")
        keyed.sort(key=lambda thread: asked_at(thread) or UNDATED)
        latest = max(map(last_posted, keyed))
        return cls(keyed, model_date(None if latest == UNDATED else latest, until, None))

    @classmethod
    def read(cls, paths: Iterable[PathLike], until: datetime | None = None) -> "Corpus":
        corpus = cls.of(read_merged(paths), until)
        if corpus.date is None:
            log.warning("These threads have no dates: training uses their order in the file, and no time features.")
        return corpus

    def split(self, usable: Callable[[Thread], object]) -> tuple[list[Thread], list[Thread]]:
        """The usable threads, as train and the latest tenth as dev."""
        if self.dev_size is not None:
            cut = len(self.threads) - self.dev_size
            return list(filter(usable, self.threads[:cut])), list(filter(usable, self.threads[cut:]))
        kept = list(filter(usable, self.threads))
        cut = len(kept) - int(len(kept) * DEV_SHARE)
        return kept[:cut], kept[cut:]

    def settled(self) -> "Corpus":
        """Without the votes of the last week, which a router may not use."""
        if self.date is None:
            return self
        return Corpus([without_fresh_votes(t, self.date) for t in self.threads], self.date, self.dev_size)

    def history(self) -> History:
        return History(stored_form(thread.id or "", thread) for thread in self.threads)

    def fingerprint(self) -> str:
        digest = xxh3_64(f"{self.date} {self.dev_size}".encode())
        for thread in self.threads:
            digest.update(msgspec.json.encode(thread))
        return digest.hexdigest()
