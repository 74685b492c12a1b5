"""Counts each post once, however many exports it appears in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from msgspec import structs

from cqa_runtime.posts.threads import Answer, Post, Thread, thread_key

P = TypeVar("P", bound=Post)
T = TypeVar("T", bound=Thread)
Authorship = tuple[str | None, datetime | None]

# Ticket systems give no id to the act of resolving, nor in a CSV to a comment. The ids made for them hold these marks.
RESOLVER_MARK = "/resolver-"
TICKET_COMMENT_MARK = "/ticket-comment-"


def merge_thread(old: T | None, new: T) -> T:
    """`old` with whatever `new` gives. Raises ValueError if one id has two creation dates.

    A deleted post becomes a marker with no text, and stays one until a record says `deleted: false`.
    """
    if old is None and not new.deleted and is_settled(new.answers):
        return new
    answers = merge_answers(_with_one_resolution(old.answers, new.answers) if old else [new.answers])
    if new.deleted or (old and old.deleted and new.deleted is None):
        return type(new)(id=thread_key(new), deleted=True, answers=[answer for answer in answers if answer.deleted])
    if old is None:
        return structs.replace(new, answers=answers)
    if new.asker and new.asker != old.asker:
        old = structs.replace(old, asker_name=None, asker_handle=None)
    return structs.replace(_overlay(old, new), answers=answers)


def merge_answers(exports: Iterable[list[Answer]]) -> list[Answer]:
    """One thread's answers, given as each of several exports lists them."""
    merged = _Answers()
    for answers in exports:
        merged.apply(answers)
    return merged.answers


def is_settled(answers: list[Answer]) -> bool:
    """Whether merging would leave these answers as they are."""
    if len(answers) < 2:
        return not (answers and answers[0].deleted)
    return len({answer_key(answer) for answer in answers if not answer.deleted}) == len(answers)


def answer_key(answer: Answer) -> object:
    return answer.id or (answer.user, answer.created)


def is_resolution(answer: Answer) -> bool:
    """Whether this stands for someone's resolving a ticket or issue, and not for a post of theirs."""
    return RESOLVER_MARK in (answer.id or "")


def deleted_answer(answer: Answer) -> Answer:
    """Only what it takes to know the answer again."""
    if answer.id:
        return type(answer)(id=answer.id, user=None, deleted=True)
    return type(answer)(user=answer.user, created=answer.created, deleted=True)


def without_deleted(thread: T) -> T:
    if any(answer.deleted for answer in thread.answers):
        return structs.replace(thread, answers=[answer for answer in thread.answers if not answer.deleted])
    return thread


def _with_one_resolution(old: list[Answer], new: list[Answer]) -> tuple[list[Answer], list[Answer]]:
    """A ticket credits only whoever resolved it last: by date if both exports give one, else as `new` says."""
    was_ticket, is_ticket = any(map(_is_from_ticket, old)), any(map(_is_from_ticket, new))
    if is_ticket and not was_ticket:
        return _without_bare_assignees(old, new), new
    if was_ticket and not is_ticket and not any(answer.accepted for answer in new):
        return old, _without_bare_assignees(new, old)
    if not any(answer.accepted or is_resolution(answer) for answer in new):
        return old, new
    earlier, later = _resolved_at(old), _resolved_at(new)
    if earlier and later and later < earlier:
        return old, _unresolved(new)
    return [answer for answer in old if answer.deleted or not is_resolution(answer)], new


def _resolved_at(answers: list[Answer]) -> datetime | None:
    return next((answer.created for answer in answers if is_resolution(answer)), None)


def _unresolved(answers: list[Answer]) -> list[Answer]:
    return [structs.replace(answer, accepted=None) for answer in answers if not is_resolution(answer)]


def _without_bare_assignees(answers: list[Answer], ticket: list[Answer]) -> list[Answer]:
    """Version 0.1 imported a ticket's assignees as answers with no id. One that has text is a reply."""
    restated = {(answer.user, answer.created) for answer in ticket if not is_resolution(answer)}
    return [a for a in answers if a.id or a.deleted or a.text is not None or (a.user, a.created) in restated]


def _is_from_ticket(answer: Answer) -> bool:
    return is_resolution(answer) or TICKET_COMMENT_MARK in (answer.id or "")


def _overlay(old: P, new: P) -> P:
    if old.created and new.created and old.created != new.created:
        raise ValueError(
            f"id {new.id} has two creation dates, {old.created.isoformat()} and {new.created.isoformat()}; "
            "if these are different posts, give them different ids"
        )
    given = {name: value for name, value in structs.asdict(new).items() if value is not None}
    return structs.replace(old, **given)


def _merge_answer(old: Answer, new: Answer) -> Answer:
    if new.deleted or (old.deleted and new.deleted is None):
        return deleted_answer(old if old.id else new)
    # Unlike other fields, a null user is a statement: the account is gone.
    if new.user is None:
        return structs.replace(_overlay(old, new), user=None, user_name=None, user_handle=None)
    if new.user != old.user:
        old = structs.replace(old, user_name=None, user_handle=None)
    return _overlay(old, new)


class _Answers:
    """Pairs each export's answers with those met before: by id, else by user and date."""

    def __init__(self) -> None:
        self.answers: list[Answer] = []
        self._by_id: dict[str, int] = {}
        self._by_authorship: defaultdict[Authorship, list[int]] = defaultdict(list)
        self._without_id: defaultdict[Authorship, list[int]] = defaultdict(list)
        self._accepted: set[int] = set()

    def apply(self, export: list[Answer]) -> None:
        if any(answer.accepted for answer in export):
            self._withdraw_acceptance()
        # One person can answer twice on a date, so answers with no id pair up in order.
        queues: dict[tuple[Authorship, bool], Iterator[int]] = {}
        paired: set[int] = set()
        for answer in export:
            place = self._by_id.get(answer.id or "")
            if place is None and not _is_bare_marker(answer):
                authorship, has_id = (answer.user, answer.created), answer.id is not None
                twins = (self._without_id if has_id else self._by_authorship).get(authorship, ())
                queue = queues.setdefault((authorship, has_id), iter(twins))
                place = next((at for at in queue if at not in paired and not (has_id and self.answers[at].id)), None)
            if place is None:
                place = self._append(answer)
            else:
                self.answers[place] = _merge_answer(self.answers[place], answer)
            paired.add(place)
            if answer.id:
                self._by_id[answer.id] = place
            if answer.accepted:
                self._accepted.add(place)

    def _append(self, answer: Answer) -> int:
        place = len(self.answers)
        self.answers.append(deleted_answer(answer) if answer.deleted else answer)
        if not _is_bare_marker(answer):
            self._by_authorship[answer.user, answer.created].append(place)
        if answer.id is None:
            self._without_id[answer.user, answer.created].append(place)
        return place

    def _withdraw_acceptance(self) -> None:
        for place in self._accepted:
            if self.answers[place].accepted:
                self.answers[place] = structs.replace(self.answers[place], accepted=False)
        self._accepted.clear()


def _is_bare_marker(answer: Answer) -> bool:
    return bool(answer.deleted and answer.id) and answer.user is None
