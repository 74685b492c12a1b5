"""Folds new and changed threads into a model, without retraining."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from cqa_runtime.formats.threads import read_merged
from cqa_runtime.posts.threads import Thread
from cqa_runtime.posts.timeline import admit, model_date
from cqa_runtime.routing.state.snapshot import refreshed
from cqa_runtime.routing.state.terms import stored_with_terms
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.history import History, StoredThread, stored_form
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.text.vocabulary import Vocabulary

UPDATABLE = ("router", "answers")
_MOST_LOOKALIKES = 20


class Update(Struct):
    """The model after an update."""

    date: datetime | None
    threads: int
    new_threads: int
    people: int
    forgotten: int


def update(
    threads: Iterable[PathLike] = (),
    model: PathLike = "model",
    *,
    until: datetime | None = None,
    forget: Iterable[str] = (),
) -> Update:
    """Apply threads files to a model folder, and erase the people in `forget`."""
    folder.load(model)  # Fails before a lock is left in a folder that holds no model.
    changes = read_merged(threads, changes=True)
    with folder.locked(Path(model)) as path:
        old = folder.load(path)
        new = _without(old, list(forget))
        if changes or until:
            new = updated(new, changes, until)
        elif new is not old and can_update(new):
            new = _with_fresh_state(new)
        folder.save(new, path)
    added = len(new.history.threads.keys() - old.history.threads.keys())
    people = len(new["user_ids.json"]) if "user_ids.json" in new else 0
    return Update(new.manifest.date, len(new.history.threads), added, people, len(new.manifest.forgotten))


def can_update(model: Model) -> bool:
    return model.manifest.method in UPDATABLE


def _with_fresh_state(model: Model) -> Model:
    """An answer ranker reads its authors' records straight from the history."""
    return refreshed(model) if model.manifest.task == "experts" else model


def updated(model: Model, threads: Mapping[str, Thread], until: datetime | None = None) -> Model:
    """The same in memory, which is how back-tests replay a day."""
    manifest = model.manifest
    if not can_update(model):
        raise CqaError(
            f"{manifest.method} models cannot be updated: train and export again, or use {' or '.join(UPDATABLE)}"
        )
    vocabulary, forgotten = Vocabulary(model["vocabulary.json"]), Forgotten(manifest)
    known = model.history.threads
    removals = {key: thread for key, thread in threads.items() if thread.deleted}
    changes: list[StoredThread] = []
    for key, thread in (admit(threads, until, manifest.date) | removals).items():
        if manifest.task == "experts":
            changes.append(stored_with_terms(key, thread, vocabulary, manifest.settings["max_tokens"]))
        else:
            changes.append(stored_form(key, thread))
    _refuse_renamed(model.history, [change for change in changes if change.id not in known])
    model = model.with_history(model.history.merged(changes))
    if forgotten:
        model = forgotten.erase_from(model)
    return _with_fresh_state(model.changed(date=model_date(model.manifest.latest_post, until, manifest.date)))


def _without(model: Model, users: list[str]) -> Model:
    if not users:
        return model
    threads = model.history.threads.values()
    known = {thread.asker for thread in threads} | {answer.user for thread in threads for answer in thread.answers}
    forgotten = Forgotten(model.manifest)
    for user in users:
        if user not in known and user not in forgotten:
            log.warning("Nobody in the model has the id %s. It is barred from later updates all the same.", user)
    forgotten.add(users)
    return forgotten.erase_from(model)


def _refuse_renamed(history: History, new: list[StoredThread]) -> None:
    """An export whose ids have another prefix would count every post twice."""
    if len(new) <= _MOST_LOOKALIKES:
        return
    by_content = {(thread.created, thread.title): thread.id or "" for thread in new if thread.created and thread.title}
    twins = [
        (key, twin)
        for key, thread in history.threads.items()
        if (twin := by_content.get((thread.created, thread.title)))  # type: ignore[arg-type]
        and twin.rpartition(":")[2] == key.rpartition(":")[2]
    ]
    if len(twins) > _MOST_LOOKALIKES:
        raise CqaError(
            f"{len(twins)} threads are already in the model under another prefix, such as {twins[0][1]} as "
            f"{twins[0][0]}; import them again with --site set to the model's prefix"
        )
