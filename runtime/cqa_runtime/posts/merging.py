"""Counts each post once, however many exports it appears in."""

from typing import TypeVar

from msgspec import structs

from cqa_runtime.posts.threads import Answer, Post, Thread

P = TypeVar("P", bound=Post)
T = TypeVar("T", bound=Thread)


def merge_thread(old: T | None, new: T) -> T:
    """`old` with whatever `new` gives. Raises ValueError if one id has two creation dates."""
    if old is None and len({answer_key(answer) for answer in new.answers}) == len(new.answers):
        return new
    answers = _merge_answers(old.answers if old else [], new.answers)
    return structs.replace(_overlay(old, new) if old else new, answers=answers)


def answer_key(answer: Answer) -> object:
    return answer.id or (answer.user, answer.created)


def without_deleted(thread: T) -> T:
    if any(answer.deleted for answer in thread.answers):
        return structs.replace(thread, answers=[answer for answer in thread.answers if not answer.deleted])
    return thread


def _overlay(old: P, new: P) -> P:
    if old.created and new.created and old.created != new.created:
        raise ValueError(
            f"id {new.id} has two creation dates, {old.created.isoformat()} and {new.created.isoformat()}; "
            "if these are different posts, give them different ids"
        )
    given = {name: value for name, value in structs.asdict(new).items() if value is not None}
    return structs.replace(old, **given)


def _merge_answers(old: list[Answer], new: list[Answer]) -> list[Answer]:
    moved_on = any(answer.accepted for answer in new)
    merged = [structs.replace(a, accepted=False) if moved_on and a.accepted else a for a in old]
    by_id = {answer.id: place for place, answer in enumerate(merged) if answer.id}
    # One person can answer twice on a date, so answers with no id pair up in order.
    unpaired: dict[object, list[int]] = {}
    for place, answer in enumerate(merged):
        unpaired.setdefault((answer.user, answer.created), []).append(place)
    for answer in new:
        twins = unpaired.get((answer.user, answer.created), [])
        match = by_id.get(answer.id or "")
        if match is None:
            match = next((twin for twin in twins if not (answer.id and merged[twin].id)), None)
        if match is None:
            match = len(merged)
            merged.append(answer)
        else:
            # Unlike other fields, a null user is a statement: the account is gone.
            user = answer.user or (merged[match].user if answer.deleted else None)
            name = (answer.user_name or merged[match].user_name) if user else None
            merged[match] = structs.replace(_overlay(merged[match], answer), user=user, user_name=name)
        if match in twins:
            twins.remove(match)
        if answer.id:
            by_id[answer.id] = match
    return merged
