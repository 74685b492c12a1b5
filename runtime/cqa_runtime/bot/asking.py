"""Takes one waiting question through its next round."""

from dataclasses import dataclass

from cqa_runtime.bot.choosing import Choice, Chooser
from cqa_runtime.bot.follower import Follower
from cqa_runtime.bot.history import History
from cqa_runtime.bot.log import GROUP, Log
from cqa_runtime.bot.messages import group_text
from cqa_runtime.bot.schedule import Step, next_step
from cqa_runtime.bot.sending import Sender
from cqa_runtime.bot.settings import Settings
from cqa_runtime.sites.base import Site
from cqa_runtime.sites.client import RateLimited, SiteError
from cqa_runtime.sites.conversations import Conversation, Member
from cqa_runtime.support.console import log as console

_RATE_LIMITS_WAITED_OUT = 3
_LONGEST_WAIT_SECONDS = 300


@dataclass
class Asker:
    """Serves one poll."""

    site: Site
    settings: Settings
    follower: Follower
    history: History
    log: Log
    chooser: Chooser
    sender: Sender

    def room(self) -> int:
        """How many more messages this poll may send."""
        return self.settings.ask.messages_per_run - self.sender.attempts

    def attend(self, key: str) -> bool:
        """False if a round is due but there is nobody to ask."""
        self._look_for_unsure_messages(key)
        step = self._step(key)
        if step is None:
            return True
        candidates = self.chooser.candidates(key) if step.may_ask else []
        if not (candidates or step.may_tell_group):
            return False
        self.site.review_places()
        question = self._if_waiting(key)
        if question is None:
            return True
        ask = self.settings.ask
        most = min(ask.people, self.room()) if ask.by == "message" else ask.people
        choices = self.chooser.choose(question, candidates, most)
        if not (choices or step.may_tell_group):
            return False
        messages = [[choice] for choice in choices] if choices and ask.by == "message" else [choices]
        for place, recipients in enumerate(messages):
            if not self._send(question, step, recipients, opens_round=place == 0):
                break
        return True

    def _send(self, question: Conversation, step: Step, choices: list[Choice], opens_round: bool) -> bool:
        """To the group if there are no `choices`. The thread is read again after any wait, just before sending."""
        text = "" if choices else group_text(self.site, self.settings, question, self.site.client.clock.now())
        for waits_left in reversed(range(_RATE_LIMITS_WAITED_OUT + 1)):
            self.site.client.await_turn()
            current = self._if_waiting(question.key)
            if current is None or (current.place, current.public) != (question.place, question.public):
                return False
            if opens_round and self._step(current.key) != step:
                return False
            if not all(self.chooser.is_free(choice.member, current) for choice in choices):
                return False
            try:
                if choices:
                    self.sender.ask(current, choices, step.round)
                else:
                    self.sender.tell_group(current, text, step.round)
                break
            except RateLimited as limit:
                if not waits_left or limit.seconds > _LONGEST_WAIT_SECONDS:
                    raise
            except SiteError as error:
                if not self._has_arrived(question.key, choices):
                    raise
                console.warning("The message about %s arrived, although the site said: %s", question.url, error)
                self.sender.sent += 1
                break
        self.chooser.asked_in_run.update(choice.member.id for choice in choices)
        return True

    def _has_arrived(self, key: str, choices: list[Choice]) -> bool:
        self.follower.read(key)
        self._look_for_unsure_messages(key)
        sent_to = {ask.person for ask in self.log.asks_about(key) if ask.state == "sent"}
        return sent_to >= ({choice.member.id for choice in choices} or {GROUP.id})

    def _if_waiting(self, key: str) -> Conversation | None:
        question = self.follower.read(key)
        return question if self.history.waiting_since(key) else None

    def _step(self, key: str) -> Step | None:
        created, now = self.history.waiting_since(key), self.site.client.clock.now()
        return next_step(created, self.log.asks_about(key), now, self.settings.ask) if created else None

    def _look_for_unsure_messages(self, key: str) -> None:
        """An unsure reply shows in the question's own thread, but an unsure message has to be looked for."""
        unsure = [ask for ask in self.log.asks_about(key) if ask.state == "unsure" and ask.way == "message"]
        if unsure and (question := self.follower.read(key)):
            for member in (Member(ask.person, ask.handle or "") for ask in unsure if ask.person):
                for exchange in self.site.exchanges(member, question, messaging=self.sender.live):
                    self.follower.read(exchange)
