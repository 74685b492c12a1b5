"""Keeps the history and the log in step with the site."""

from collections.abc import Iterator
from datetime import timedelta
from math import inf

from cqa_runtime.bot.commands import Command, commands_in
from cqa_runtime.bot.erasure import Erased
from cqa_runtime.bot.history import History, Standing
from cqa_runtime.bot.log import Log
from cqa_runtime.bot.settings import OLDEST_QUESTION, SiteSettings
from cqa_runtime.importers.assembly import assemble
from cqa_runtime.importers.spool import Spool
from cqa_runtime.posts.people import folded, own_id
from cqa_runtime.posts.threads import Thread
from cqa_runtime.sites.base import Record, Site
from cqa_runtime.sites.client import SiteError
from cqa_runtime.sites.conversations import Conversation, Post, fingerprint
from cqa_runtime.sites.crawler import Crawler
from cqa_runtime.support.errors import CqaError

# How long an ask bears on rounds and caps.
_ASK_MATTERS_FOR = timedelta(days=7)


class Follower:
    def __init__(self, site: Site, settings: SiteSettings, history: History, log: Log, erased: Erased) -> None:
        self._site, self._settings, self._history, self._log, self._erased = site, settings, history, log, erased
        self._bots = set(map(folded, settings.bots))
        self._claim_history()
        self._crawler = Crawler(site, history.database, self._keep)

    def catch_up(self) -> None:
        self._follow_settings()
        if self._log.has_read_own_posts():
            self._crawler.poll()
            return
        # The log is new, so whatever the bot did before must be learnt from the site.
        keys = self._history.to_revisit(self._site.client.clock.now())
        self._crawler.mark_stale(keys, [self._site.inbox, self._site.outbox])
        self._crawler.poll()
        if unread := self._crawler.unread().intersection(keys):
            raise SiteError(f"thread {min(unread)} cannot be read, and may hold someone's wish not to be asked")
        self._log.mark_own_posts_read()

    def read_sent_messages(self) -> None:
        if self._site.outbox:
            self._crawler.follow(self._site.outbox)

    def read(self, key: str) -> Conversation | None:
        """The thread or private exchange as it is this moment. The history and the log learn from it."""
        record = self._crawler.refresh(key)
        return self._site.conversation(record) if record else None

    def look_for_commands(self, key: str) -> None:
        """Raises only if it cannot be read and is known to have changed, as it may then hold a stop."""
        try:
            self._crawler.refresh(key)
        except SiteError:
            if key in self._crawler.unread():
                raise

    def reread_commands(self) -> None:
        """The site shows an old stop or pause under its author's present name."""
        for key in self._history.with_commands():
            self.look_for_commands(key)

    def _follow_settings(self) -> None:
        """Threads that were kept under other settings are read again, if they are recent or a bot wrote in them."""
        bots = sorted({*self._bots, folded(self._settings.account)})
        settings = fingerprint(bots, sorted(self._settings.only))
        if self._history.fact("settings") != settings:
            recent = self._history.keys_since(self._site.client.clock.now() - OLDEST_QUESTION)
            self._crawler.mark_stale(recent + [key for bot in bots for key in self._history.keys_with_handle(bot)])
            self._history.set_fact("settings", settings)

    def _claim_history(self) -> None:
        url = self._site.url
        this_site, owner = f"{url.host}{url.path.rstrip('/')}".lower(), self._history.fact("site")
        if owner is None:
            self._history.set_fact("site", this_site)
        elif owner != this_site:
            raise CqaError(f"the bot's state is that of {owner}, not {this_site}; give each site its own folder")

    def _keep(self, key: str, record: Record | None) -> None:
        if record is None:
            self._history.put(key, None)
            return
        conversation = self._site.conversation(record)
        commands = list(commands_in(conversation, self._settings.account))
        not_answers = {command.post.id for command in commands}
        not_answers |= {post.id for post in conversation.replies if self._is_automatic(post)}
        asker = conversation.opening.author
        replies = (post for post in conversation.replies if post.id not in not_answers)
        answers = [post for post in replies if post.author is None or post.author != asker]
        # The import comes first, as it settles the prefix by which erased people are recognised.
        thread = None if conversation.is_message else self._imported(record, not_answers)
        self._log.learn(conversation, commands, answers, self._erased.has)
        if conversation.is_message:
            return
        is_ours = conversation.named or not self._site.scope.names
        has_text = thread is not None and bool(thread.title or thread.body)
        standing = Standing.IGNORED
        is_question = conversation.opening.id not in not_answers and not self._is_automatic(conversation.opening)
        if is_ours and has_text and is_question:
            standing = Standing.WAITING if conversation.open and not answers else Standing.SETTLED
        self._history.put(key, thread, standing, _revisit_until(conversation, commands))

    def _is_automatic(self, post: Post) -> bool:
        return post.own or post.by_bot or any(folded(name) in self._bots for name in (post.author, post.handle) if name)

    def _imported(self, record: Record, not_answers: set[str]) -> Thread | None:
        prefix = self._prefix(record)
        with Spool() as spool:
            self._site.spool([record], spool)
            for site in spool.sites:
                site.label = prefix
            thread = next(assemble(spool), None)
        if thread is not None:
            thread.answers = [answer for answer in thread.answers if own_id(answer.id or "") not in not_answers]
            thread = self._erased.scrub(thread)
        return thread

    def _prefix(self, record: Record) -> str:
        """The importer's prefix for this site, settled once so that ids never change."""
        prefix: str | None = self._history.fact("prefix")
        if prefix is None:
            prefix = self._find_prefix(record) if self._settings.prefix is None else self._settings.prefix
            self._history.set_fact("prefix", prefix)
        return prefix

    def _find_prefix(self, record: Record) -> str:
        """Not every Discourse topic tells which forum it is from."""
        for sample in self._samples(record):
            with Spool() as spool:
                self._site.spool([sample], spool)
            if spool.sites[0].named:
                break
        return spool.sites[0].label

    def _samples(self, record: Record) -> Iterator[Record]:
        yield record
        for sighting in self._site.page(self._site.feeds()[0], None).sightings:
            try:
                if sighting.wanted and (other := self._site.read(sighting.key)):
                    yield other
            except SiteError:
                continue


def _revisit_until(conversation: Conversation, commands: list[Command]) -> float | None:
    if any(command.verb != "pass" for command in commands):
        return inf
    asked = [post.created for post in conversation.replies if post.note]
    return (max(asked) + _ASK_MATTERS_FOR).timestamp() if asked else None
