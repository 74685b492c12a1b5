"""Chooses whom to ask about a question, and finds the past answers that say why."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from cqa_runtime.bot.follower import Follower
from cqa_runtime.bot.history import History
from cqa_runtime.bot.log import Log
from cqa_runtime.bot.people_file import Entries
from cqa_runtime.bot.settings import AskSettings
from cqa_runtime.live.dispatcher import Dispatcher
from cqa_runtime.live.people import Person
from cqa_runtime.live.policy import Policy
from cqa_runtime.posts.dates import start_of_day
from cqa_runtime.posts.people import own_id, prefix_of
from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.results import Expert
from cqa_runtime.sites.base import Site
from cqa_runtime.sites.client import SiteError
from cqa_runtime.sites.conversations import Conversation, Member
from cqa_runtime.support.console import log as console

_WEEK = timedelta(days=7)
# Further down the ranking, an ask would be a guess.
_DEEPEST_RANK = 20
_CITATIONS = 2
_THREADS_TRIED = 4
_PLACES_REREAD = 3
_MOST_FAILED_CHECKS = 5
_HANDLE = re.compile(r"\w[\w.-]*")


class Citation(NamedTuple):
    title: str
    url: str  # Of the person's answer.


class Choice(NamedTuple):
    member: Member
    citations: list[Citation]
    are_similar: bool  # Whether the cited threads are like the question, rather than merely recent.
    listed_for: str | None


@dataclass
class Chooser:
    """Serves one poll."""

    site: Site
    settings: AskSettings
    follower: Follower
    history: History
    log: Log
    dispatcher: Dispatcher
    entries: Entries
    live: bool

    def __post_init__(self) -> None:
        self.asked_in_run: Counter[str] = Counter()
        self._has_followed_renames = False

    def candidates(self, key: str) -> list[Expert]:
        """Those who may be asked as far as the model, the people file and the caps go. This takes no request."""
        thread, created = self.history.thread(key), self.history.waiting_since(key)
        assert thread and created
        asked = {ask.person for ask in self.log.asks_about(key)}
        ranking = self._ranking(thread, created, len(asked))
        prefix = prefix_of(thread.id or "")
        members = (expert for expert in ranking if prefix_of(expert.user) == prefix or expert.listed_for)
        others = (expert for expert in members if expert.user != thread.asker and own_id(expert.user) not in asked)
        return [expert for expert in others if self._has_room(expert.user, own_id(expert.user))]

    def choose(self, question: Conversation, candidates: list[Expert], most: int) -> list[Choice]:
        """The first of the candidates whom the site and their own replies allow."""
        choices = list(islice(self._choices(question, candidates, self.settings.by), most))
        if not choices and self.settings.by == "assign":  # Those who cannot be assigned can still be mentioned.
            choices = list(islice(self._choices(question, candidates, "reply"), most))
        return choices

    def is_free(self, member: Member, question: Conversation) -> bool:
        """Whether the log, as it is now, allows asking them."""
        was_asked = any(ask.person == member.id for ask in self.log.asks_about(question.key))
        is_assigned = member.handle.casefold() in map(str.casefold, question.assignees)
        return not (was_asked or is_assigned) and self.log.is_willing(member.id, self.site.client.clock.now())

    def _choices(self, question: Conversation, candidates: list[Expert], way: str) -> Iterator[Choice]:
        failures, has_chosen = [], False
        for expert in candidates:
            try:
                member = self._member(expert)
                if member and self._may_be_asked(expert.user, member, question, way):
                    has_chosen = True
                    yield self._with_reasons(expert, member, question)
            except SiteError as error:
                console.warning("Passed over someone for %s, as they could not be checked: %s", question.url, error)
                failures.append(error)
                if len(failures) == _MOST_FAILED_CHECKS:
                    break
        if failures and not has_chosen:  # This must not pass for there being nobody left to ask.
            raise failures[0]

    def _member(self, expert: Expert) -> Member | None:
        if expert.handle or not expert.listed_for:
            return Member(own_id(expert.user), expert.handle or own_id(expert.user))
        name = own_id(expert.user).removeprefix("@")
        return self.site.member_named(name) if _HANDLE.fullmatch(name) else None

    def _ranking(self, thread: Thread, created: datetime, asked: int) -> list[Expert]:
        now = self.site.client.clock.now()
        question = structs.replace(thread, answers=[], waited=(now - created) / timedelta(hours=1))
        policy = Policy(
            top_k=_DEEPEST_RANK + asked,
            preview=True,
            explain=True,
            min_confidence=self.settings.min_confidence,
            day=now.date(),
        )
        return self.dispatcher.route(question, policy).experts

    def _may_be_asked(self, user: str, member: Member, question: Conversation, way: str) -> bool:
        if member.id == question.opening.author or self.site.is_account(member.handle):
            return False
        exchanges = self.site.exchanges(member, question, messaging=self.live and way == "message")
        for key in exchanges:
            self.follower.read(key)
        # A reply to an old ask may not show in any feed.
        for key in {ask.place for ask in self.log.asks_of(member.id)[-_PLACES_REREAD:] if ask.place} - {*exchanges}:
            self.follower.look_for_commands(key)
        if self.site.ids_change and not self._has_followed_renames and not self.log.asks_of(member.id):
            self.follower.reread_commands()  # They may have said stop under another name.
            self._has_followed_renames = True
        is_free = self.is_free(member, question) and self._has_room(user, member.id, self.site.present_names(member))
        return is_free and self.site.reachable(member, question, way)

    def _has_room(self, user: str, member_id: str, names: Iterable[str] = ()) -> bool:
        now = self.site.client.clock.now()
        entries = [self.dispatcher.rules.people.get(user, Person()), *self.entries.of(member_id, names)]
        if not all(entry.available(now.date()) for entry in entries):
            return False
        times = [ask.at for ask in self.log.asks_of(member_id)]
        own_weekly_caps = [entry.weekly_cap for entry in entries if entry.weekly_cap is not None]
        usage = (
            (own_weekly_caps or [self.settings.weekly_cap], sum(at >= now - _WEEK for at in times)),
            ([entry.daily_cap for entry in entries], sum(at >= start_of_day(now) for at in times)),
            ([entry.cap for entry in entries], self.asked_in_run[member_id]),
        )
        return all(cap is None or used < cap for caps, used in usage for cap in caps)

    def _with_reasons(self, expert: Expert, member: Member, question: Conversation) -> Choice:
        similar = [self.history.key_of(past.id) for past in expert.reasons.similar] if expert.reasons else []
        if citations := self._citations([key for key in similar if key], member, question):
            return Choice(member, citations, True, expert.listed_for)
        recent = self.history.lately_answered_by(expert.user, _THREADS_TRIED)
        return Choice(member, self._citations(recent, member, question), False, expert.listed_for)

    def _citations(self, keys: list[str], member: Member, question: Conversation) -> list[Citation]:
        found = (self._citation(key, member, question) for key in keys if key != question.key)
        return list(islice(filter(None, found), _CITATIONS))

    def _citation(self, key: str, member: Member, question: Conversation) -> Citation | None:
        """The thread is read again, as it may since have been deleted, edited or moved out of sight."""
        try:
            cited = self.follower.read(key)
        except SiteError:
            return None
        stored = self.history.thread(key)
        if cited is None or stored is None or not stored.title or not self.site.may_cite(cited, question):
            return None
        theirs = {own_id(a.id or "") for a in stored.answers if a.user and own_id(a.user) == member.id}
        links = [post.url for post in cited.replies if post.id in theirs and post.url]
        return Citation(cited.title, links[0] if links else cited.url) if theirs else None
