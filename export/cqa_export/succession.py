"""What a new model takes over from the one that it replaces: erasures, deletions and later updates."""

from collections.abc import Iterator
from dataclasses import fields
from typing import TypeVar

import numpy as np
from msgspec import structs

from cqa_runtime.jobs.updating import can_update
from cqa_runtime.posts.merging import without_deleted
from cqa_runtime.posts.timeline import model_date
from cqa_runtime.routing.state.terms import storer_for
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.history import History
from cqa_runtime.store.model import Model, RouterModel
from cqa_runtime.store.tables import NO_TIME, StoredAnswer, StoredThread, microseconds
from cqa_runtime.support.columns import ABSENT, Lookup
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.vocabulary import Vocabulary

M = TypeVar("M", bound=Model)

# A site deletes some of its threads. A run that lacks more was trained on a part of them, or on another site.
_MOST_MISSING_SHARE = 0.25


def succeeding(run: M, old: Model, force: bool) -> M:
    """The run as it is to replace `old`. With `force`, it takes over only the erasures and deletions."""
    forgotten = Forgotten(old.manifest, run.manifest)
    if not force and _was_exported_from(old, run):
        run = run.with_history(old.history).changed(date=old.manifest.date)
    elif not force:
        run = _with_later_posts(run, old, forgotten)
    run = run.with_history(run.history.merged(old.history.markers()))
    return forgotten.erase_from(run)


def _was_exported_from(model: Model, run: Model) -> bool:
    """Then whatever its history has beyond the run's came by updates, however it is dated."""
    if type(model) is not type(run) or model.vocabulary != run.vocabulary:
        return False
    parts = ((getattr(model, part.name), getattr(run, part.name)) for part in fields(run))
    networks = [(exported, trained) for exported, trained in parts if isinstance(trained, dict)]
    return all(np.array_equal(exported.get(name), trained[name]) for exported, trained in networks for name in trained)


def _with_later_posts(run: M, old: Model, forgotten: Forgotten) -> M:
    """Questions and posts after the run's latest came by later updates. Older threads that it lacks left the site."""
    history = old.history
    run_end = microseconds([run.manifest.latest_post])[0]
    is_live, last_posted = ~history.threads.deleted, _last_posted(history)
    is_missing = is_live & (Lookup(run.history.threads.key_hashes).first(history.threads.key_hashes) == ABSENT)
    # An export may be cut by the date of asking, and hold later answers. Nothing tells when an undated thread came.
    asked, last_asked = history.asked_times(), run.history.asked_times().max(initial=NO_TIME)
    is_news = is_missing & ((asked >= last_asked) | (asked == NO_TIME))
    is_later = is_news | (is_live & (last_posted > run_end))
    remedy = "train on all the threads, choose another --out, or replace the model with --force"
    missing, later = np.count_nonzero(is_missing), np.flatnonzero(is_later)
    gone = np.count_nonzero(is_missing & ~is_later)
    if gone > _MOST_MISSING_SHARE * np.count_nonzero(is_live & ~is_later) or missing == len(history) > 0:
        raise CqaError(f"the model holds {missing:,} thread(s) that this run lacks, of {len(history):,}; {remedy}")
    if len(later) and not can_update(run):
        raise CqaError(f"the model holds later posts that this run lacks, in {len(later):,} thread(s); {remedy}")
    if gone:
        log.info("Left out %d older thread(s) that this run lacks, as deleted from the site.", gone)
    if len(later):
        log.info("Kept %d thread(s) from updates that came after this run's export.", len(later))
        changes = _in_terms_of(run, old, later)
        run = run.with_history(run.history.merged(changes, forgotten.scrub if forgotten else None))
        return run.changed(date=model_date(run.manifest.latest_post, None, run.manifest.date))
    return run


def _last_posted(history: History) -> np.ndarray:
    latest, answers = history.threads.created.copy(), history.live_answers()
    np.maximum.at(latest, history.answers.thread[answers], history.answers.created[answers])
    return latest


def _in_terms_of(run: Model, old: Model, rows: np.ndarray) -> Iterator[StoredThread]:
    """The old model's threads as the run would store them.

    Of a body, only the old vocabulary's words are known. An answer's old encoding means nothing to the run.
    """
    store, vocabulary, people = storer_for(run), Vocabulary(run.vocabulary), old.history.people
    threads = list(map(without_deleted, old.history.records(rows)))
    authors = {user for thread in threads for user in (thread.asker, *(a.user for a in thread.answers)) if user}
    named = {person.id: person for person in people.identities(people.rows_of(authors))}
    is_new = run.history.rows_of(thread.id for thread in threads) == ABSENT
    for thread, new in zip(threads, is_new.tolist(), strict=True):
        if asker := named.get(thread.asker or ""):
            thread.asker_handle, thread.asker_name = asker.handle, asker.name
        thread.answers = [
            structs.replace(answer, user_handle=author.handle, user_name=author.name) if author else answer
            for answer in thread.answers
            for author in [named.get(answer.user or "")]
        ]
        stored = store(thread.id or "", thread)
        stored.answers = [StoredAnswer.of(answer, encoding=None) for answer in stored.answers]
        if new and isinstance(run, RouterModel):
            stored.body_terms = vocabulary.known(old.vocabulary[term] for term in thread.body_terms or ())
        yield stored
