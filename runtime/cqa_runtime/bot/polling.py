"""The bot's loop."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout

from cqa_runtime.bot.asking import Asker
from cqa_runtime.bot.choosing import Chooser
from cqa_runtime.bot.erasure import Erased
from cqa_runtime.bot.follower import Follower
from cqa_runtime.bot.history import History
from cqa_runtime.bot.log import Ask, Log, Trial
from cqa_runtime.bot.models import Models
from cqa_runtime.bot.people_file import Entries, PeopleFile
from cqa_runtime.bot.schedule import is_in_holdout, next_step
from cqa_runtime.bot.sending import Sender
from cqa_runtime.bot.settings import OLDEST_QUESTION, Settings
from cqa_runtime.sites.base import Scope
from cqa_runtime.sites.choice import open_site
from cqa_runtime.sites.client import TOKEN_VARIABLE, Client, RateLimited, SiteError
from cqa_runtime.sites.conversations import fingerprint
from cqa_runtime.sites.crawler import understood
from cqa_runtime.support.console import counted
from cqa_runtime.support.console import log as console
from cqa_runtime.support.errors import CqaError

# How long a question rests after nobody could be asked about it.
_REST = timedelta(minutes=30)


class Poll(NamedTuple):
    """What one poll did. The counts are of questions, except for `sent`."""

    waiting: int = 0
    held_out: int = 0
    sent: int = 0
    with_nobody: int = 0
    failed: int = 0
    put_off: int = 0  # By the limit on messages, or the site's own.

    def sentence(self, live: bool) -> str:
        sent = f"{'sent' if live else 'would send'} {counted(self.sent, 'message')}"
        rest = {
            "left alone for the holdout": self.held_out,
            "with nobody free to ask": self.with_nobody,
            "put off by a limit on messages": self.put_off,
            "failed": self.failed,
        }
        details = "".join(f"; {count} {what}" for what, count in rest.items() if count)
        return f"{counted(self.waiting, 'recent question')} without an answer: {sent}{details}."


class Bot:
    """Use it in a `with` block. Unless it is `live`, it gives `show` the messages that it would send."""

    def __init__(
        self, settings: Settings, live: bool = False, client: Client | None = None, show: Callable[[str], None] = print
    ) -> None:
        self._settings, self._live, self._show = settings, live, show
        place, files = settings.site, settings.files
        scope = Scope(place.only, others=place.learn_from_all, inbox=True)
        self._site = open_site(place.url, place.platform, scope, place.account, client)
        self._clock = self._site.client.clock
        if live and not self._site.client.token:
            raise CqaError(f"--live needs the bot's token in {TOKEN_VARIABLE}")
        with self._alone():
            self.history, self.log = History(files.state), Log(files.state)
            self._erased = Erased(files.model, self.history, self.log)
            self._follower = Follower(self._site, place, self.history, self.log, self._erased)
        self._people_file = PeopleFile(files.people, self.log)
        self._models = Models(settings, self.history, self._people_file)
        self._resting: dict[str, datetime] = {}
        self._is_account_checked = self._has_said_no_model = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.history.close()
        self.log.close()

    def run(self) -> None:
        """Poll until interrupted. After the first poll, a failure only costs that poll."""
        console.info("%s", self.poll().sentence(self._live))
        while True:
            self._clock.sleep(self._settings.run.poll.total_seconds())
            try:
                poll = self.poll()
                if poll.sent or poll.failed or poll.put_off:
                    console.info("%s", poll.sentence(self._live))
            except (CqaError, OSError) as error:
                console.error("This poll failed, and the next will try again: %s", error)

    def poll(self) -> Poll:
        with self._alone():
            try:
                return self._poll()
            except sqlite3.DatabaseError as error:
                raise CqaError(f"the files in {self._settings.files.state} cannot be used: {error}") from None

    def _poll(self) -> Poll:
        self._erased.catch_up()
        with understood(self._site):
            self._follower.catch_up()
        if self._settings.site.only and not self.history.has_questions():
            console.warning("No thread is in %s; check `only`.", " or ".join(self._settings.site.only))
        now = self._clock.now()
        waiting = dict(self.history.waiting(now - OLDEST_QUESTION))
        held = {key for key, created in waiting.items() if self._is_held_out(key, created, now)}
        self._resting = {key: until for key, until in self._resting.items() if until > now}
        due = [key for key, created in waiting.items() if key not in held and self._is_due(key, created, now)]
        if self._models.can_exist():
            self._models.maintain(now, is_needed=bool(due))
            poll = self._attend(due) if due else Poll()
            self._models.retrain_if_due(now)
        else:
            if not self._has_said_no_model:
                console.warning("No question here has an answer yet. The bot can ask people once there is one.")
            poll, self._has_said_no_model = Poll(with_nobody=len(due)), True
        return poll._replace(waiting=len(waiting), held_out=len(held))

    def _is_held_out(self, key: str, created: datetime, now: datetime) -> bool:
        """A question joins its group once it has waited, and stays in it even if `holdout` is changed."""
        ask, held = self._settings.ask, self.log.is_held(key)
        if held is not None or now < created + ask.wait:
            return bool(held)
        thread = self.history.thread(key)
        assert thread and thread.id
        held = is_in_holdout(thread.id, ask.holdout) and not self.log.asks_about(key)
        if self._live:
            self.log.enter(Trial(key, created, now, ask.holdout, held, None))
        return held

    def _is_due(self, key: str, created: datetime, now: datetime) -> bool:
        if key in self._resting:
            return False
        if not self._site.lists_messages:
            self._look_for_passes(self.log.asks_about(key))
        return next_step(created, self.log.asks_about(key), now, self._settings.ask) is not None

    def _look_for_passes(self, asks: list[Ask]) -> None:
        for ask in asks:
            if ask.way == "message" and ask.place and ask.round == asks[-1].round and not ask.passed:
                with suppress(SiteError):  # A pass that is missed only delays the next round.
                    self._follower.read(ask.place)

    def _attend(self, due: list[str]) -> Poll:
        site, settings, follower = self._site, self._settings, self._follower
        with understood(site):
            self._check_account()
            if settings.ask.by == "message":
                follower.read_sent_messages()
        people = self._people_file.read()
        dispatcher, entries = self._models.dispatcher(len(due), people), Entries(people, self.log)
        chooser = Chooser(site, settings.ask, follower, self.history, self.log, dispatcher, entries, self._live)
        sender = Sender(site, settings, self.log, self._live, self._show)
        asker = Asker(site, settings, follower, self.history, self.log, chooser, sender)
        left, with_nobody, failed = list(due), 0, 0
        while left and asker.room() > 0:
            try:
                with understood(site):
                    found_someone = asker.attend(left[0])
            except RateLimited as limit:
                console.warning("Sending stops for this poll, as %s.", limit)
                break
            except SiteError as error:
                console.warning("Could not ask about thread %s: %s", left[0], error)
                failed += 1
            else:
                if not found_someone:
                    self._resting[left[0]] = self._clock.now() + _REST
                    with_nobody += 1
            del left[0]
        return Poll(sent=sender.sent, with_nobody=with_nobody, failed=failed, put_off=len(left))

    def _check_account(self) -> None:
        """A bot that posted under another name would take its own asks for answers."""
        if self._live and not self._is_account_checked:
            name = self._site.whoami()
            if name and not self._site.is_account(name):
                raise CqaError(f"the token is {name}'s, but `account` is {self._settings.site.account}; change one")
            self._is_account_checked = True

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Bots take turns if they share a folder, or if they are live for one site on one machine."""
        paths = [self._settings.files.state / "lock"]
        if self._live:
            site = fingerprint(str(self._site.url).lower().rstrip("/"))
            paths.append(Path(tempfile.gettempdir()) / f"cqa-bot-{site:08x}.lock")
        with ExitStack() as held:
            for lock in map(FileLock, paths):
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    console.info("Waiting for another cqa-bot to finish its poll.")
                    held.enter_context(lock)
            yield
