"""A made-up cooking community on one platform, with a bot's folder beside it."""

import json
from datetime import UTC, datetime, timedelta

import httpx

from cqa_runtime.bot.polling import Bot
from cqa_runtime.bot.settings import read_settings
from cqa_runtime.sites.client import Client
from examples.community import START, make_threads

from .base import TOKEN
from .community import BOT, Community, SimulatedClock
from .discourse import Discourse
from .github import GitHub
from .slack import Slack, timestamp

STAND_INS = {kind.platform: kind for kind in (Discourse, GitHub, Slack)}
NOW = datetime(2025, 8, 1, 12, tzinfo=UTC)
THREADS, DAYS = 70, 30
BREAD = "Why does my rye dough stay flat?"


def past_threads():
    return make_threads(THREADS, days=DAYS)


class Operator:
    """Runs the bot in `home` against the site at `url`."""

    def __init__(self, home, platform, url, clock, transport=None, token=TOKEN):
        self.home, self.platform, self.url, self.clock = home, platform, url, clock
        self.transport, self.token, self.shown = transport, token, []
        home.mkdir(exist_ok=True)
        self.configure()

    def configure(self, only=(), account=BOT, **ask):
        site = {"platform": self.platform, "url": self.url, "account": account, "only": list(only)}
        tables = {"site": site, "ask": ask}
        lines = [
            f"[{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())
            for name, table in tables.items()
        ]
        (self.home / "bot.toml").write_text("".join(lines))

    def client(self):
        return Client(self.token, self.clock, self.transport)

    def settings(self):
        return read_settings(self.home / "bot.toml")

    def bot(self, live=True):
        return Bot(self.settings(), live, self.client(), self.shown.append)

    def poll(self, live=True, **later):
        """As `cqa-bot run --once` would, some time later."""
        self.clock.advance(**later)
        with self.bot(live) as bot:
            return bot.poll()

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())


class World(Operator):
    def __init__(self, home, platform, now=NOW):
        clock = SimulatedClock(now)
        self.community = Community(clock)
        self.community.add_history(past_threads(), shift=now - START - timedelta(days=DAYS + 5))
        self.site = STAND_INS[platform](self.community)
        super().__init__(home, platform, self.site.url, clock, httpx.MockTransport(self.site))

    def ask(self, title=BREAD, author="newcomer", hours_ago=5, **details):
        return self.community.ask(author, title, at=self.clock.now() - timedelta(hours=hours_ago), **details)

    def reply(self, thread, author, text, **details):
        self.clock.advance(seconds=2)
        return self.community.reply(thread, author, text, **details)

    def asks(self, thread):
        """The bot's posts about a thread: in it, or in private with a link to it."""
        posts = self.community.bot_posts()
        link = (
            f"/p{timestamp(thread.posts[0]).replace('.', '')}|" if self.platform == "slack" else f"/t/{thread.number})"
        )
        return [p for p in posts if p.thread is thread or (p.thread.recipient and link in p.text.split("\n")[0])]

    def notified(self, thread):
        """Everyone whom the site would have notified, once for each time."""
        assigned = [person.handle for person in thread.assignees]
        return assigned + [handle for post in self.asks(thread) for handle in self.site.notified(post)]

    def is_checking_a_person(self, request):
        return request.url.path.startswith(("/u/", "/api/dnd.info")) or b"status {" in request.content

    def threads_answered_by(self, handle):
        threads = self.community.threads.values()
        return [thread for thread in threads if any(post.author.handle == handle for post in thread.posts[1:])]
