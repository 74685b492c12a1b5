"""What an import kept, what it left out, and which accounts look like auto-replies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from cqa_runtime.importers.spool import Spool
from cqa_runtime.posts.merging import is_resolution
from cqa_runtime.posts.threads import UNDATED, Answer, Thread
from cqa_runtime.support.console import printable

_FEWEST_THREADS = 5
_INSTANT = timedelta(minutes=2)
# Assistants that write a new reply each time give no other sign.
_NAMED_LIKE_A_BOT = re.compile(r"(?i:[-_ ](bot|agent|assistant))$|[a-z]Bot$").search
_NAMED_LIKE_A_QUEUE = re.compile(
    r"(?:^|[-_ ])(?:team|queue|group|support|(?:help|service) ?desk)$", re.IGNORECASE
).search


class Summary(Struct):
    """What an import wrote. Markers of deleted posts count only as `deletions`."""

    questions: int = 0
    answers: int = 0
    ownerless_answers: int = 0
    answerers: int = 0
    deletions: int = 0
    left_out: dict[str, dict[str, int]] = {}  # By kind of post, then by reason.
    likely_bots: dict[str, str] = {}
    sites: list[str] = []
    notes: list[str] = []

    def lines(self) -> list[str]:
        lines = [
            f"Kept {self.questions} questions and {self.answers} answers by {self.answerers} people "
            f"({self.ownerless_answers} answers have no owner)."
        ]
        if self.deletions:
            lines.append(f"Marked {self.deletions} posts as deleted, so that cqa-update removes them from a model.")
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
    instant: int = 0
    repeated: int = 0
    last_text: int = 0

    def add(self, thread: Thread, answer: Answer) -> None:
        self.name = answer.user_handle or answer.user_name
        self.threads += 1
        if is_resolution(answer):
            return  # People log a call and close it at once, with a set phrase.
        if answer.created and thread.created:
            self.instant += thread.created < answer.created and answer.created - thread.created <= _INSTANT
        text = hash((answer.text or "")[-80:])
        self.repeated += bool(answer.text) and text == self.last_text
        self.last_text = text

    def sign_of_a_bot(self, user: str) -> str | None:
        if self.instant > 0.7 * self.threads:
            return f"replied within two minutes in {self.instant} of {self.threads} threads"
        if self.repeated > 0.5 * self.threads:
            return f"repeated its last reply in {self.repeated} of {self.threads} threads"
        if _NAMED_LIKE_A_BOT(self.name or user):
            return f"is named like one, and replied in {self.threads} threads"
        if _NAMED_LIKE_A_QUEUE(self.name or user):
            return f"is named like a team's shared account, and replied in {self.threads} threads"
        return None


class Tally:
    def __init__(self) -> None:
        self._summary = Summary()
        self._habits: defaultdict[str, _Habits] = defaultdict(_Habits)
        self._undated = self._anonymous = 0

    def add(self, thread: Thread) -> None:
        summary = self._summary
        if thread.deleted:
            summary.deletions += 1
            return
        summary.questions += 1
        self._undated += thread.created is None
        self._anonymous += thread.asker is None
        met = {thread.asker}
        for answer in sorted(thread.answers, key=_written_at) if len(thread.answers) > 1 else thread.answers:
            if answer.deleted:
                summary.deletions += 1
                continue
            summary.answers += 1
            if answer.user is None:
                summary.ownerless_answers += 1
                continue
            habits = self._habits[answer.user]
            if answer.user not in met:
                met.add(answer.user)
                habits.add(thread, answer)

    def summary(self, spool: Spool) -> Summary:
        summary = self._summary
        summary.answerers = len(self._habits)
        for user, habits in self._habits.items():
            if habits.threads >= _FEWEST_THREADS and (sign := habits.sign_of_a_bot(user)):
                summary.likely_bots[user] = f"{habits.name or user} {sign}"
        for (kind, reason), count in sorted(spool.left_out.items()):
            summary.left_out.setdefault(kind, {})[reason] = count
        summary.sites = sorted({site.label for site in spool.sites} - {""})
        summary.notes = [*spool.notes, *(self._lacks() if summary.questions else ())]
        if not all(site.named for site in spool.sites):
            summary.notes.append(
                "The export does not name its site; if you will combine it with another site, give --site NAME."
            )
        return summary

    def _lacks(self) -> Iterator[str]:
        if not self._summary.answers:
            yield "The sources hold no answers, which training needs; add the file that has them."
        elif not self._summary.answerers:
            yield "No answer has an owner, so these threads make nobody an expert."
        if self._undated == self._summary.questions:
            yield "The questions have no dates."
        if self._anonymous == self._summary.questions:
            yield "The questions have no askers, so askers' own replies count as answers."


def _written_at(answer: Answer) -> datetime:
    return answer.created or UNDATED
