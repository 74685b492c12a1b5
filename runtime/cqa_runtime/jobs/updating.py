"""Folds new and changed threads into a model, without retraining."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import numpy as np
from msgspec import Struct

from cqa_runtime.formats.threads import read_merged
from cqa_runtime.posts.dates import in_utc
from cqa_runtime.posts.threads import Thread
from cqa_runtime.posts.timeline import admitted, check_leap, check_until, model_date
from cqa_runtime.routing.state.encoding import with_encodings
from cqa_runtime.routing.state.snapshot import refreshed
from cqa_runtime.routing.state.terms import storer_for
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.model import ExpertModel, FeatureAnswerModel, Model, RouterModel
from cqa_runtime.store.prefixes import refuse_another_prefix
from cqa_runtime.store.spool import SpooledDict
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike

M = TypeVar("M", bound=Model)


class Update(Struct):
    """The model after an update."""

    date: datetime | None
    threads: int
    new_threads: int
    people: int
    forgotten: int


def update(
    threads: PathLike | Iterable[PathLike] = (),
    model: PathLike = "model",
    *,
    until: datetime | None = None,
    forget: str | int | Iterable[str | int] = (),
    force: bool = False,
) -> Update:
    """Apply threads files to a model folder, and erase the people in `forget`, each by id, handle, address or name.

    With `force`, someone whom the model does not know is barred in advance, threads are taken even if they look like
    the model's own under another prefix, and `until` may be years after the latest post. If anything fails, the folder
    stays as it was.
    """
    until = until and in_utc(until)
    check_until(until)
    folder.read_manifest(model)  # Fails before a lock is left in a folder that holds no model.
    names = [str(name) for name in ([forget] if np.isscalar(forget) else forget)]  # type: ignore[union-attr]
    changes = read_merged(threads, changes=True, into=SpooledDict())
    with folder.locked(Path(model)) as path:
        current = folder.load(path, skip=["state"])
        was_live = ~current.history.threads.deleted
        if changes or until:
            current = _with_threads(current, changes, until, force)
        if names:
            current = _forgotten_with(current, names, force).erase_from(current)
        current = with_fresh_state(current)
        folder.save(current, path)
    is_live = ~current.history.threads.deleted
    return Update(
        date=current.manifest.date,
        threads=len(current.history),
        new_threads=len(current.history) - int(np.count_nonzero(is_live[: len(was_live)] & was_live)),
        people=len(current.users.ids) if isinstance(current, ExpertModel) else 0,
        forgotten=len(Forgotten(current.manifest)),
    )


def can_update(model: Model) -> bool:
    return isinstance(model, RouterModel | FeatureAnswerModel)


def updated(model: M, threads: Mapping[str, Thread], until: datetime | None = None) -> M:
    """The same in memory, which is how back-tests replay a day."""
    return with_fresh_state(_with_threads(model, threads, until, force=True))


def with_fresh_state(model: M) -> M:
    """Only the router has any: an answer ranker reads its authors' records straight from the history."""
    return refreshed(model) if isinstance(model, RouterModel) else model  # type: ignore[return-value]


def _with_threads(model: M, threads: Mapping[str, Thread], until: datetime | None, force: bool) -> M:
    manifest, old = model.manifest, model.history
    if not can_update(model) and (until or not all(map(_only_deletes, threads.values()))):
        raise CqaError(f"{manifest.method} models cannot be updated: train and export again, or use router or answers")
    store, forgotten = storer_for(model), Forgotten(manifest)
    pairs = ((thread, store(key, thread)) for key, thread in admitted(threads, until, manifest.date))
    if isinstance(model, RouterModel) and model.keeps_encodings:
        changes = with_encodings(model, pairs)
    else:
        changes = (change for _, change in pairs)
    history = old.merged(changes, forgotten.scrub if forgotten else None)
    if not force:
        refuse_another_prefix(history, len(old.threads), len(old.people), forgotten)
        check_leap(until, history.latest_post(), manifest.date)
    model = model.with_history(history)
    return model.changed(date=model_date(model.manifest.latest_post, until, manifest.date))


def _only_deletes(thread: Thread) -> bool:
    """Any model can lose posts, which takes no new weights."""
    has_text = thread.title is not None or thread.body is not None
    return bool(thread.deleted) or (not has_text and all(answer.deleted for answer in thread.answers))


def _forgotten_with(model: Model, names: list[str], force: bool) -> Forgotten:
    people, already, forgotten = model.history.people, Forgotten(model.manifest), Forgotten(model.manifest)
    for name in names:
        user = people.one(name)
        if user is not None and user != name and already.was_called(name):
            raise CqaError(f"someone called {name!r} is erased already; to erase {user} as well, give that id")
        if user is not None:
            (person,) = people.identities(people.rows_of([user]))
            forgotten.add(person, in_any_case=not people.has_twin_in_case(user))
        elif already.was_called(name):
            continue
        elif force and name.strip():
            forgotten.bar(name)
        else:
            raise CqaError(
                f"nobody in the model is called {name!r}, so nothing was changed. Give their id, handle, address or "
                "name; to bar someone who has not posted yet, add --force"
            )
    return forgotten
