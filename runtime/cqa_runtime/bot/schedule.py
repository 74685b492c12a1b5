"""Decides when a question is due for its next round, and which questions are left alone."""

import hashlib
from datetime import datetime
from typing import NamedTuple

from cqa_runtime.bot.log import GROUP, Ask
from cqa_runtime.bot.settings import OLDEST_QUESTION, AskSettings


class Step(NamedTuple):
    round: int
    is_first: bool  # Nobody is known to have been asked.
    may_ask: bool  # False once the rounds are used up.
    may_tell_group: bool  # If nobody is asked.


def next_step(created: datetime, asks: list[Ask], now: datetime, settings: AskSettings) -> Step | None:
    """What is due for an unanswered question, given the asks about it so far."""
    if now - created > OLDEST_QUESTION or any(ask.person == GROUP.id for ask in asks):
        return None
    rounds = _rounds_made(asks)
    latest = [ask for ask in asks if rounds and ask.round == rounds[-1] and ask.state != "refused"]
    all_passed = bool(latest) and all(ask.passed for ask in latest)
    if not all_passed and now < max((ask.at for ask in latest), default=created) + settings.wait:
        return None
    may_ask = len(rounds) < settings.rounds
    is_overdue = now >= created + settings.wait * (settings.rounds + 1)
    may_tell_group = settings.group is not None and (bool(rounds) or is_overdue)
    number = 1 + max((ask.round for ask in asks), default=0)
    return Step(number, not rounds, may_ask, may_tell_group) if may_ask or may_tell_group else None


def is_in_holdout(thread_id: str, share: float) -> bool:
    """By a hash, so that every run and every copy of the bot agrees."""
    digest = hashlib.sha256(f"holdout:{thread_id}".encode()).digest()
    return int.from_bytes(digest[:6]) < share * 2**48


def _rounds_made(asks: list[Ask]) -> list[int]:
    """A round that never showed on the site is made good at once, with other people. A second such round is not."""
    sent = {ask.round for ask in asks if ask.state == "sent"}
    lost = sorted({ask.round for ask in asks if ask.state == "unsure"} - sent)
    return sorted([*sent, *lost[1:]])
