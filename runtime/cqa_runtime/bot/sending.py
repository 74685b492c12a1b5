"""Sends each ask at most once: it is claimed in the log first, and a claim is given up only if nothing was sent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import indent

from cqa_runtime.bot.choosing import Choice
from cqa_runtime.bot.log import GROUP, Log
from cqa_runtime.bot.messages import ask_text
from cqa_runtime.bot.settings import Settings
from cqa_runtime.sites.base import Site
from cqa_runtime.sites.client import RateLimited, Refused, Unreachable
from cqa_runtime.sites.conversations import Conversation, Member, Note
from cqa_runtime.support.console import log as console
from cqa_runtime.support.console import printable


@dataclass
class Sender:
    """Serves one poll. Unless it is `live`, it only shows what it would send."""

    site: Site
    settings: Settings
    log: Log
    live: bool
    show: Callable[[str], None]
    attempts: int = 0  # Messages that were sent, or may have been.
    sent: int = 0

    def ask(self, question: Conversation, choices: list[Choice], number: int) -> None:
        """One message: a reply to all of `choices`, or a private message to the only one."""
        way, now = self.settings.ask.by, self.site.client.clock.now()
        members = [choice.member for choice in choices]
        note = Note(question.key, number, [member.id for member in members])
        text = ask_text(self.site, self.settings, question, choices, now)
        if not self.live:
            self.log.claim(note, members, way, now, rehearsal=True)
        else:
            with self._claimed(note, members, way):
                if way == "assign" and (assigned := self._assign(question, members)):
                    text = ask_text(self.site, self.settings, question, choices, now, assigned)
                    self._explain_assignment(question, text, note)
                elif way == "message":
                    self.log.settle(question.key, members, "sent", self.site.message(members[0], question, text, note))
                else:
                    self.site.reply(question, text, note)
        handles = " and ".join(member.handle for member in members)
        self._report(f"{'Asked' if self.live else 'Would ask'} {handles} about {question.url}, by {way}:", text)

    def tell_group(self, question: Conversation, text: str, number: int) -> None:
        note = Note(question.key, number, [])
        if not self.live:
            self.log.claim(note, [GROUP], "reply", self.site.client.clock.now(), rehearsal=True)
        else:
            with self._claimed(note, [GROUP], "reply"):
                self.site.reply(question, text, note)
        self._report(f"{'Told' if self.live else 'Would tell'} {self.settings.ask.group} about {question.url}:", text)

    @contextmanager
    def _claimed(self, note: Note, members: list[Member], way: str) -> Iterator[None]:
        self.log.claim(note, members, way, self.site.client.clock.now())
        self.attempts += 1
        try:
            yield
        except Refused as refusal:
            self.attempts -= 1
            if way == "message" and not isinstance(refusal, RateLimited | Unreachable):
                # They may not take messages, so the next attempt goes to someone else.
                self.log.settle(note.question, members, "refused")
            else:
                self.log.release(note.question, members)
            raise
        self.log.settle(note.question, members, "sent")

    def _assign(self, question: Conversation, members: list[Member]) -> list[Member]:
        try:
            assigned = self.site.assign(members, question)
        except (RateLimited, Unreachable):
            raise
        except Refused as refusal:
            console.warning("Could not assign %s, so they are asked in a reply: %s", question.url, refusal)
            return []
        self.log.settle(question.key, assigned, "sent")
        return assigned

    def _explain_assignment(self, question: Conversation, text: str, note: Note) -> None:
        """No later poll would come back to this, so it waits out one rate limit."""
        self.site.client.await_turn()
        try:
            self.site.reply(question, text, note)
        except RateLimited:
            self.site.client.await_turn()
            self.site.reply(question, text, note)

    def _report(self, heading: str, text: str) -> None:
        self.sent += 1
        self.attempts += not self.live
        lines = [heading, *indent(text, "    ").split("\n"), ""]
        self.show("\n".join(map(printable, lines)))
