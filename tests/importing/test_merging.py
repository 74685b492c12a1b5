import sys
from datetime import UTC, datetime
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cqa_runtime import import_threads, update
from cqa_runtime.formats.threads import read_merged
from cqa_runtime.posts.merging import merge_thread
from cqa_runtime.posts.threads import Answer, Thread, thread_key
from cqa_runtime.store import folder
from cqa_runtime.store.history import History, stored_form

DAY = datetime(2024, 3, 1, tzinfo=UTC)


class Stored(Thread, kw_only=True):
    terms: bytes | None = None


def merged(*threads):
    return reduce(merge_thread, threads, None)


def answered(*answers):
    return Thread(id="1", title="Rye", answers=list(answers))


def test_a_deleted_thread_loses_its_text_and_only_an_explicit_false_restores_it():
    whole = Stored(id="1", title="Rye", asker="kim", terms=b"abcd", answers=[Answer(user="sam", text="Knead")])
    marker = Stored(id="1", deleted=True)
    assert merged(whole, marker) == merged(whole, marker, whole) == merged(marker, whole) == marker
    assert merged(Stored(id="1", title="Rye", deleted=True)) == marker
    assert merged(whole, marker, Stored(id="1", title="Oats", deleted=False), whole).title == "Rye"


def test_a_deleted_thread_with_no_id_keeps_its_key():
    assert thread_key(merged(Thread(title="Rye", deleted=True))) == thread_key(Thread(title="Rye"))


@pytest.mark.parametrize("own_id", ["a", None])
def test_a_deleted_answer_stays_deleted(own_id):
    def thread(**fields):
        return answered(Answer(id=own_id, user="sam", created=DAY, user_name="Sam", text="Knead", **fields))

    for exports in ([thread(deleted=True)], [thread(), thread(deleted=True), thread(votes=3)]):
        (answer,) = merged(*exports).answers
        assert (answer.deleted, answer.text, answer.user_name, answer.votes) == (True, None, None, None)
    (answer,) = merged(thread(deleted=True), thread(deleted=False)).answers
    assert (answer.deleted, answer.user, answer.text) == (False, "sam", "Knead")


def test_a_marker_does_not_swallow_an_ownerless_answer():
    marker, ownerless = Answer(id="a", user=None, deleted=True), Answer(user=None, text="Knead")
    assert merged(answered(marker), answered(ownerless)).answers == [marker, ownerless]
    assert merged(answered(ownerless), answered(marker)).answers == [ownerless, marker]


@pytest.mark.parametrize("user, name, handle", [("6", "Sam", "slee"), (None, None, None), ("7", None, None)])
def test_a_handle_goes_with_its_user(user, name, handle):
    old = answered(Answer(id="a", user="6", user_name="Sam", user_handle="slee"))
    (answer,) = merged(old, answered(Answer(id="a", user=user))).answers
    assert (answer.user, answer.user_name, answer.user_handle) == (user, name, handle)


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=4), min_size=1, max_size=4))
def test_an_answer_is_there_once_and_has_text_only_if_no_export_deleted_it(exports):
    threads = [
        answered(*(Answer(id=i, user=i, text=i, deleted=gone or None) for i, gone in export)) for export in exports
    ]
    records = [record for export in exports for record in export]
    expected = {i: None if (i, True) in records else i for i, _ in records}
    for order in (threads, threads[::-1], threads + threads):
        assert sorted((a.id, a.text) for a in merged(*order).answers) == sorted(expected.items())


@pytest.fixture
def export(saved, tmp_path):
    def run(assignee, resolved=""):
        source = saved("t.csv", f"id,title,assignee,resolved\n7,Jam,{assignee},{resolved}")
        import_threads(source, tmp_path / "t.jsonl", site="d")
        return read_merged([tmp_path / "t.jsonl"])["d:7"]

    return run


def credited(*threads):
    return [answer.user for answer in merged(*threads).answers]


def test_a_reassigned_ticket_credits_the_last_person_once(export):
    assert credited(export("sam"), export("lee"), export("lee", "2024-03-02")) == ["d:lee"]
    assert credited(export("sam;ana", "2024-03-01"), export("lee", "2024-03-02")) == ["d:lee"]
    assert credited(export("lee", "2024-03-02"), export("sam", "2024-03-01")) == ["d:lee"]


def test_also_in_a_history_of_the_first_release(export):
    stored = Thread(id="d:7", title="Jam", answers=[Answer(user="d:sam"), Answer(user="d:lee", created=DAY, votes=0)])
    assert credited(stored, export("lee", "2024-03-02")) == ["d:lee"]
    assert credited(export("lee", "2024-03-02"), stored) == ["d:lee"]


def test_stored_replies_outlive_the_resolution(export):
    replies = Thread(id="d:7", title="Jam", answers=[Answer(user="d:ana", text="Reboot"), Answer(user="d:sam")])
    history = History().merged([stored_form("d:7", replies)]).merged([stored_form("d:7", export("lee"))])
    assert [answer.user for answer in history.get("d:7").answers] == ["d:ana", "d:lee"]


def test_replies_from_another_file_outlive_the_resolution(export):
    assert credited(Thread(id="d:7", answers=[Answer(user="d:ana", text="Reboot")]), export("lee")) == [
        "d:ana",
        "d:lee",
    ]


def test_updates_follow_a_ticket_until_it_is_deleted(model, saved, tmp_path):
    day = folder.load(model).manifest.date.date()

    def stored(assignee, deleted):
        source = saved("t.csv", f"id,title,created,assignee,deleted\nT-7,Jam,{day},{assignee},{deleted}")
        import_threads(source, tmp_path / "t.jsonl")
        update([tmp_path / "t.jsonl"], model)
        thread = folder.load(model).history.get("T-7")
        return thread and [answer.user for answer in thread.answers]

    exports = [("sam;ana", "no"), ("lee", "no"), ("lee", "yes"), ("lee", "no")]
    assert [stored(*export) for export in exports] == [["sam", "ana"], ["lee"], None, None]


def test_overlapping_exports_take_work_in_proportion_to_their_answers(imported, saved):
    def steps(count):
        source = saved("t.csv", "id,title,answerer\n" + "".join(f"1,Rye,u{n % 2 * n}\n" for n in range(count)))
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            _, summary = imported(source, source)
        finally:
            sys.setprofile(None)
        assert summary.answers == count
        return len(events)

    assert steps(200) * 5 > steps(800)
