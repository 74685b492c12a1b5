"""Follows a site's feeds, and reads the threads that are new, changed or gone."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from math import inf
from typing import NamedTuple

import msgspec

from cqa_runtime.sites.base import Page, Record, Sighting, Site
from cqa_runtime.sites.client import SiteError
from cqa_runtime.support.console import counted, log

Keep = Callable[[str, Record | None], None]

REQUESTS_WHEN_IDLE = 5
_MOST_FAILURES_RUNNING = 5
_REPORT_EVERY = timedelta(seconds=10)
_THREADS_PER_REPORT = 10
_TABLES = """
CREATE TABLE IF NOT EXISTS listed (
    key TEXT PRIMARY KEY, feed TEXT, at REAL, stamp INTEGER, wanted INTEGER DEFAULT 1,
    seen INTEGER DEFAULT 0,  -- The last descent in which a feed showed it.
    stale INTEGER DEFAULT 1, read_at REAL DEFAULT 0, marks BLOB DEFAULT '[]'
);
CREATE INDEX IF NOT EXISTS by_time ON listed (feed, at);
CREATE INDEX IF NOT EXISTS to_read ON listed (stale) WHERE stale;
CREATE TABLE IF NOT EXISTS progress (name TEXT PRIMARY KEY, value BLOB);
"""


@contextmanager
def understood(site: Site) -> Iterator[None]:
    """Report a response that lacks a field, or has one of the wrong shape, as the site's failure."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise SiteError(f"{site.address} gave an answer that is not {site.platform}'s: {error!r}") from error


class _Sweep(NamedTuple):
    """Carries a descent on through the pages that polls do not reach, one page at a time."""

    cursor: str
    descent: int


class _Progress(msgspec.Struct):
    newest: dict[str, float] = {}  # For each feed that was once read to its end, the latest time seen in it.
    descents: int = 0  # How often a feed has been read from its top.
    sweeps: dict[str, _Sweep] = {}
    older_posts: str | None = None  # The cursor of the next page of posts to check for edits.
    polls: int = 0
    layout: int = 0
    remembered: dict[str, str] = {}


class Crawler:
    """Calls `keep` with each thread's key and record, or None once it is gone.

    A thread is marked stale before it is read, and the mark is cleared in the transaction that keeps it. So a kill or
    a failure loses nothing, and the next poll goes on from there.
    """

    def __init__(self, site: Site, database: sqlite3.Connection, keep: Keep) -> None:
        self._site, self._database, self._keep = site, database, keep
        database.executescript(_TABLES)
        self.failed: dict[str, SiteError] = {}
        self._failures_running = self._downloaded = 0
        self._next_report = site.client.clock.now()
        self._load()

    def download(self) -> None:
        """Go through every feed to its end."""
        self._progress.newest.clear()
        self._follow_all()

    def poll(self) -> None:
        """Catch up with the top of each feed, then spend what is left of an idle poll's requests on older threads."""
        self._load()  # Another process may have polled meanwhile.
        client = self._site.client
        budget = client.requests + REQUESTS_WHEN_IDLE
        feeds = self._follow_all()
        chores = [self._sweep, self._look_for_old_edits]
        self._progress.polls += 1
        turn, chore = divmod(self._progress.polls, len(chores))
        try:
            with understood(self._site):
                self._check_posts(None)
                chores.pop(chore)(feeds, turn)
                if client.requests < budget:
                    chores.pop()(feeds, turn)
        except SiteError as error:
            log.warning("Could not look for edits and deletions this time: %s", error)
        self._save()

    def follow(self, feed: str) -> None:
        """Read a feed down to where the last poll began, or all of it the first time."""
        known_until = self._progress.newest.get(feed)
        enough = -inf if known_until is None else known_until - self._site.rescan.total_seconds()
        newest, pages = self._descend(feed, enough)
        if known_until is None and pages > 1:
            # Threads move between pages during a long download, so some were passed over.
            newest, _ = self._descend(feed, enough)
        self._progress.newest[feed] = max(newest, known_until or 0)
        self._save()

    def refresh(self, key: str, preview: Record | None = None) -> Record | None:
        """Read and keep one thread now."""
        with understood(self._site):
            record = self._site.read(key, preview)
            self._store(key, record)
        return record

    def mark_stale(self, keys: list[str], feeds: Iterable[str | None] = ()) -> None:
        """Have the next poll read these threads again, and all of these feeds."""
        with self._database:
            self._database.executemany("UPDATE listed SET stale = 1 WHERE key = ?", zip(keys))
            self._database.executemany("UPDATE listed SET stale = 1 WHERE feed = ?", zip(feeds))

    def unread(self) -> set[str]:
        """The threads that have changed and could not be read."""
        return {key for (key,) in self._database.execute("SELECT key FROM listed WHERE stale")}

    def listed(self) -> Iterator[str]:
        """The keys in scope, oldest activity first."""
        return (key for (key,) in self._database.execute("SELECT key FROM listed WHERE wanted ORDER BY at, key"))

    def _follow_all(self) -> list[str]:
        self.failed, self._failures_running, self._downloaded = {}, 0, 0
        feeds = self._site.feeds()
        for feed in set(self._progress.newest) - {*feeds, self._site.outbox}:
            self._drop(feed)
        if (layout := self._site.layout()) != self._progress.layout:
            # Threads of any age may have come into scope or left it.
            self._progress.layout, self._progress.newest = layout, dict.fromkeys(self._progress.newest, 0.0)
        for feed in feeds:
            self.follow(feed)
        for (key,) in self._database.execute("SELECT key FROM listed WHERE stale ORDER BY random()").fetchall():
            if key not in self.failed and self._failures_running < _MOST_FAILURES_RUNNING:
                self._try(key)
        self._failures_running = 0
        return feeds

    def _drop(self, feed: str) -> None:
        for (key,) in self._database.execute("SELECT key FROM listed WHERE feed = ?", (feed,)).fetchall():
            self._store(key, None)
        self._database.execute("DELETE FROM listed WHERE feed = ?", (feed,))
        del self._progress.newest[feed]
        self._save()

    def _descend(self, feed: str, enough: float) -> tuple[float, int]:
        """Returns the latest time seen, and the number of pages."""
        self._progress.descents += 1
        descent, cursor, newest, pages, earlier_keys = self._progress.descents, None, 0.0, 0, None
        while True:
            page, pages = self._site.page(feed, cursor), pages + 1
            keys = [sighting.key for sighting in page.sightings]
            changed = self._take(feed, page)
            newest = max([newest, *(sighting.at.timestamp() for sighting in page.sightings)])
            if page.following is None or (keys and keys == earlier_keys):
                self._progress.sweeps.pop(feed, None)
                self._find_missing(feed, descent, -inf)
                return newest, pages
            cursor, earlier_keys = page.following, keys
            if _reach(page) <= enough and not changed.intersection(keys[-1:]):
                self._progress.sweeps.setdefault(feed, _Sweep(cursor, descent))
                self._find_missing(feed, descent, _reach(page))
                return newest, pages

    def _take(self, feed: str, page: Page) -> set[str]:
        """Read the threads of a page that have changed, and return their keys."""
        changed = [sighting for sighting in page.sightings if self._note(feed, sighting)]
        seen = [(self._progress.descents, sighting.key) for sighting in page.sightings]
        self._database.executemany("UPDATE listed SET seen = ? WHERE key = ?", seen)
        self._save()
        for sighting in changed:
            if sighting.wanted:
                self._try(sighting.key, sighting.preview)
            else:
                self._store(sighting.key, None)
        return {sighting.key for sighting in changed}

    def _note(self, feed: str, sighting: Sighting) -> bool:
        query = "SELECT stamp, wanted, at FROM listed WHERE key = ?"
        before = self._database.execute(query, (sighting.key,)).fetchone()
        now = (sighting.stamp, sighting.wanted, sighting.at.timestamp())
        if before == now:
            return False
        self._database.execute("INSERT OR IGNORE INTO listed (key) VALUES (?)", (sighting.key,))
        change = "UPDATE listed SET stamp = ?, wanted = ?, at = ?, feed = ?, stale = 1 WHERE key = ?"
        self._database.execute(change, (*now, feed, sighting.key))
        return True

    def _find_missing(self, feed: str, descent: int, reach: float) -> None:
        """A thread that the feed should have shown since this descent began has been deleted, hidden or moved."""
        query = "SELECT key FROM listed WHERE feed = ? AND at > ? AND seen < ? AND wanted"
        for (key,) in self._database.execute(query, (feed, reach, descent)).fetchall():
            with self._database:
                self._database.execute("UPDATE listed SET at = NULL, stale = 1 WHERE key = ?", (key,))
            self._try(key)

    def _sweep(self, feeds: list[str], turn: int) -> None:
        sweeps = self._progress.sweeps
        if unswept := [feed for feed in feeds if feed in sweeps]:
            feed = unswept[turn % len(unswept)]
            sweep = sweeps.pop(feed)
            page = self._site.page(feed, sweep.cursor)
            self._take(feed, page)
            self._find_missing(feed, sweep.descent, _reach(page) if page.following else -inf)
            if page.following:
                sweeps[feed] = sweep._replace(cursor=page.following)

    def _look_for_old_edits(self, feeds: list[str], turn: int) -> None:
        if self._progress.older_posts:
            self._check_posts(self._progress.older_posts)
        elif blind := [feed for feed in feeds if self._site.hides_edits(feed)]:
            query = "SELECT key FROM listed WHERE feed = ? AND wanted AND at ORDER BY read_at LIMIT 1"
            for (key,) in self._database.execute(query, (blind[turn % len(blind)],)).fetchall():
                now = self._site.client.clock.now().timestamp()
                with self._database:
                    self._database.execute("UPDATE listed SET read_at = ? WHERE key = ?", (now, key))
                record = self._site.read(key)
                if record is None or set(self._site.marks(record)) != self._marks(key):
                    self._store(key, record)

    def _check_posts(self, cursor: str | None) -> None:
        page = self._site.latest_posts(cursor)
        if cursor or not self._progress.older_posts:
            self._progress.older_posts = page.following
        unknown: dict[str, set[int]] = {}
        for key, mark in page.marks:
            if mark not in self._marks(key):
                unknown.setdefault(key, set()).add(mark)
        for key, marks in unknown.items():
            if key not in self.failed and self._try(key):
                # A post that reads differently in its thread must not cost a request in every poll.
                known = msgspec.json.encode(marks | self._marks(key))
                self._database.execute("UPDATE listed SET marks = ? WHERE key = ?", (known, key))

    def _marks(self, key: str) -> set[int]:
        row = self._database.execute("SELECT marks FROM listed WHERE key = ?", (key,)).fetchone()
        return msgspec.json.decode(row[0], type=set[int]) if row else set()

    def _try(self, key: str, preview: Record | None = None) -> bool:
        """One failing thread does not stop the rest, but a failing site does."""
        try:
            self.refresh(key, preview)
        except SiteError as error:
            self.failed[key] = error
            self._failures_running += 1
            if self._failures_running > _MOST_FAILURES_RUNNING:
                raise
            log.warning("Could not read thread %s: %s", key, error)
            return False
        self._failures_running = 0
        self._downloaded += 1
        self._report()
        return True

    def _store(self, key: str, record: Record | None) -> None:
        with self._database:
            self._keep(key, record)
            marks = msgspec.json.encode(self._site.marks(record) if record else [])
            self._database.execute("INSERT OR IGNORE INTO listed (key) VALUES (?)", (key,))
            change = "UPDATE listed SET stale = 0, read_at = ?, marks = ? WHERE key = ?"
            self._database.execute(change, (self._site.client.clock.now().timestamp(), marks, key))

    def _report(self) -> None:
        now = self._site.client.clock.now()
        if self._downloaded % _THREADS_PER_REPORT == 0 and now >= self._next_report:
            log.info("Downloaded %s so far.", counted(self._downloaded, "thread"))
            self._next_report = now + _REPORT_EVERY

    def _load(self) -> None:
        saved = self._database.execute("SELECT value FROM progress WHERE name = 'crawler'").fetchone()
        self._progress = msgspec.json.decode(saved[0], type=_Progress) if saved else _Progress()
        self._site.remembered = self._progress.remembered

    def _save(self) -> None:
        """Commits."""
        progress = msgspec.json.encode(self._progress)
        with self._database:
            self._database.execute("REPLACE INTO progress VALUES ('crawler', ?)", (progress,))


def _reach(page: Page) -> float:
    """The time down to which the listing is complete with this page."""
    return min((sighting.at.timestamp() for sighting in page.sightings if not sighting.pinned), default=inf)
