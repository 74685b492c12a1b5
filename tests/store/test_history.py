"""The history's columns against the same merges done on plain objects."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime.posts.merging import merge_thread, without_deleted
from cqa_runtime.posts.threads import Answer
from cqa_runtime.store.history import History
from cqa_runtime.store.tables import StoredThread

START = datetime(2024, 1, 1, 9, 30, 0, 123456, UTC)
USERS, FLAGS = st.sampled_from([None, "a", "b", "çé"]), st.sampled_from([None, None, None, True, False])
TERMS = st.none() | st.sets(st.integers(2, 9))
ANSWERS = st.builds(
    lambda number, **fields: Answer(id=number and str(number), created=START + timedelta(hours=number), **fields),
    number=st.integers(0, 4),
    user=USERS,
    votes=st.sampled_from([None, -1.0, 0.0, 2.5]),
    accepted=FLAGS,
    deleted=FLAGS,
)
THREADS = st.builds(
    StoredThread,
    id=st.sampled_from("wxyz"),
    title=st.none() | st.text("ab 技", min_size=1),
    tags=st.none() | st.lists(st.sampled_from(["p", "q r"]), min_size=1),
    asker=USERS,
    answers=st.lists(ANSWERS, max_size=4),
    deleted=FLAGS,
    title_terms=TERMS,
    body_terms=TERMS,
)


def content(thread):
    terms = thread.title_terms or set(), thread.body_terms or set()
    answers = [(a.id, a.user, a.created, a.votes, a.accepted) for a in without_deleted(thread).answers]
    return thread.title, thread.tags, thread.asker, terms, answers


@given(st.lists(st.lists(THREADS, unique_by=lambda thread: thread.id), max_size=6))
def test_any_run_of_updates_keeps_what_plain_merging_would(updates):
    history, plain = History(), {}
    for changes in updates:
        history = history.merged(changes)
        plain |= {change.id: merge_thread(plain.get(change.id), change) for change in changes}
    live = {key: content(thread) for key, thread in plain.items() if not thread.deleted}
    assert {thread.id: content(thread) for thread in history} == live and len(history) == len(live)
