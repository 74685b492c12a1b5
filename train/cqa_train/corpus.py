"""The threads that a method learns from."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec
import numpy as np
from msgspec import structs
from xxhash import xxh3_64

from cqa_runtime.formats.threads import read_merged
from cqa_runtime.posts.merging import merge_thread, without_deleted
from cqa_runtime.posts.threads import UNDATED, Thread, asked_at
from cqa_runtime.posts.timeline import admitted, check_until, last_posted, model_date, without_fresh_votes
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.history import History, stored_form
from cqa_runtime.store.markers import marker_of, without_erased_text
from cqa_runtime.store.model import Model
from cqa_runtime.store.spool import SpooledDict, SpooledList
from cqa_runtime.store.tables import StoredThread, likenesses
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

DEV_SHARE = 0.1


class Removals:
    """The deletions and erasures that a model has recorded, or none."""

    def __init__(self, model: Model | None = None) -> None:
        self.forgotten = Forgotten(model.manifest if model else None)
        self.markers = {marker.id or "": marker for marker in model.history.markers()} if model else {}
        self._erased = {marker.likeness: marker for marker in self.markers.values() if marker.likeness}

    def applied(self, key: str, thread: Thread) -> Thread:
        marker = self.markers.get(key)
        if marker is None and self._erased and thread.id is None and thread.asker is None:
            marker = self._erased.get(int(likenesses([thread])[0]))
        if marker is not None:
            try:
                thread = merge_thread(marker, structs.replace(thread, id=key))
            except ValueError as error:
                raise CqaError(f"thread {key} conflicts with the model's history: {error}") from None
        return without_erased_text(self.forgotten.scrub(thread) if self.forgotten else thread)


@dataclass(frozen=True)
class Corpus:
    """Threads in time order, each with its key as its id, and without deleted posts."""

    threads: Sequence[Thread]
    date: datetime | None
    dev_size: int | None = None  # How many of the last threads are dev, if a benchmark fixes that.
    markers: Sequence[StoredThread] = ()  # Of what was deleted or erased, which the run must remember.
    forgotten: Forgotten = field(default_factory=Forgotten)

    @classmethod
    def of(
        cls, threads: Mapping[str, Thread], until: datetime | None = None, removals: Removals | None = None
    ) -> "Corpus":
        removals = removals or Removals()
        kept: list[Thread] | SpooledList = SpooledList() if isinstance(threads, SpooledDict) else []
        markers, asked, latest = dict(removals.markers), array("d"), UNDATED
        for key, given in admitted(threads, until):
            thread = removals.applied(key, given)
            markers.pop(key, None)
            if marker := marker_of(key, thread):
                markers[key] = marker
            if not thread.deleted:
                thread = without_deleted(thread if thread.id else structs.replace(thread, id=key))
                kept.append(thread)
                asked.append((asked_at(thread) or UNDATED).timestamp())
                latest = max(latest, last_posted(thread))
        if not kept:
            raise CqaError(f"there are no threads{f' before {until:%Y-%m-%d}' if until else ''} to learn from")
        order = np.argsort(asked, kind="stable").tolist()
        ordered = kept.reordered(order) if isinstance(kept, SpooledList) else [kept[place] for place in order]
        date = model_date(None if latest == UNDATED else latest, until, None)
        return cls(ordered, date, markers=list(markers.values()), forgotten=removals.forgotten)

    @classmethod
    def read(
        cls,
        paths: PathLike | Iterable[PathLike],
        until: datetime | None = None,
        removals: Removals | None = None,
        spooled: bool = False,
    ) -> "Corpus":
        """`spooled` threads stay out of memory, which suits a method that only passes over them a few times."""
        check_until(until)
        corpus = cls.of(read_merged(paths, into=SpooledDict() if spooled else {}), until, removals)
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
        return replace(self, threads=[without_fresh_votes(thread, self.date) for thread in self.threads])

    def history(self, store: Callable[[str, Thread], StoredThread] = stored_form) -> History:
        """Its rows are the threads, in their order. The run gains the markers once it is trained."""
        return History().merged(store(thread.id or "", thread) for thread in self.threads)

    def fingerprint(self) -> str:
        digest = xxh3_64(f"{self.date} {self.dev_size}".encode())
        for thread in self.threads:
            digest.update(msgspec.json.encode(thread))
        return digest.hexdigest()
