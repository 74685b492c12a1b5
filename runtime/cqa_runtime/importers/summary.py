"""What an import kept, what it left out, and which accounts look like auto-replies."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from msgspec import Struct

from cqa_runtime.posts.threads import UNDATED, Thread
from cqa_runtime.support.console import printable

_FEWEST_THREADS = 5
_INSTANT = timedelta(minutes=2)
# Assistants that write a new reply each time give no other sign.
_NAMED_LIKE_A_BOT = re.compile(r"(?i:[-_ ](bot|agent|assistant))$|[a-z]Bot$").search


class Summary(Struct):
    questions: int = 0
    answers: int = 0
    ownerless_answers: int = 0
    answerers: int = 0
    left_out: dict[str, dict[str, int]] = {}  # By kind of post, then by reason.
    likely_bots: dict[str, str] = {}
    sites: list[str] = []
    notes: list[str] = []

    def lines(self) -> list[str]:
        lines = [
            f"Kept {self.questions} questions and {self.answers} answers by {self.answerers} people "
            f"({self.ownerless_answers} answers have no owner)."
        ]
        for kind, reasons in self.left_out.items():
            noun = "other records" if kind == "other" else kind
            lines += [f"Left out {count} {noun}: {reason}." for reason, count in reasons.items()]
        lines += [f"Likely a bot: {why}. Drop it with --bot {user}" for user, why in self.likely_bots.items()]
        lines += [f"Ids begin with {site}:" for site in self.sites]
        return list(map(printable, lines + self.notes))


@dataclass(slots=True)
class _Habits:
    name: str | None = None
    threads: int = 0
    first: int = 0
    instant: int = 0
    repeated: int = 0
    last_text: int = 0


class Tally:
    def __init__(self) -> None:
        self._summary = Summary()
        self._habits: defaultdict[str, _Habits] = defaultdict(_Habits)
        self._answered = self.undated = self.anonymous = 0

    def add(self, thread: Thread) -> None:
        summary = self._summary
        summary.questions += 1
        summary.answers += len(thread.answers)
        self.undated += thread.created is None
        self.anonymous += thread.asker is None
        helpers: set[str] = set()
        for answer in sorted(thread.answers, key=lambda answer: answer.created or UNDATED):
            if answer.user is None:
                summary.ownerless_answers += 1
                continue
            habits = self._habits[answer.user]
            if answer.user == thread.asker or answer.user in helpers:
                continue
            habits.name = answer.user_name
            habits.threads += 1
            habits.first += not helpers
            if answer.created and thread.created:
                habits.instant += thread.created < answer.created and answer.created - thread.created <= _INSTANT
            text = hash((answer.text or "")[-80:])
            habits.repeated += bool(answer.text) and text == habits.last_text
            habits.last_text = text
            helpers.add(answer.user)
        self._answered += bool(helpers)

    def summary(self) -> Summary:
        self._summary.answerers = len(self._habits)
        for user, habits in self._habits.items():
            if habits.threads >= _FEWEST_THREADS and (sign := self._sign_of_a_bot(user, habits)):
                self._summary.likely_bots[user] = f"{habits.name or user} {sign}"
        return self._summary

    def _sign_of_a_bot(self, user: str, habits: _Habits) -> str | None:
        if habits.instant > 0.7 * habits.threads:
            return f"replied within two minutes in {habits.instant} of {habits.threads} threads"
        if habits.repeated > 0.5 * habits.threads:
            return f"repeated its last reply in {habits.repeated} of {habits.threads} threads"
        if _NAMED_LIKE_A_BOT(habits.name or user):
            return f"is named like one, and replied in {habits.threads} threads"
        untimed = self.undated == self._summary.questions
        if untimed and habits.first > 0.7 * habits.threads and habits.threads > 0.5 * self._answered:
            return f"replied first in {habits.first} of {self._answered} answered threads, as might a lone maintainer"
        return None
