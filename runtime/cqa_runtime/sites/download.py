"""Downloads a site's history for cqa-import."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cqa_runtime.importers.spool import Spool
from cqa_runtime.sites.base import Record, Scope, Site
from cqa_runtime.sites.choice import open_site
from cqa_runtime.sites.client import Client
from cqa_runtime.sites.conversations import fingerprint
from cqa_runtime.sites.crawler import Crawler, understood
from cqa_runtime.support.console import counted, log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import STDIO, PathLike

_FOR_ONE_WRITER = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"


@contextmanager
def downloaded(
    url: str,
    spool: Spool,
    out: PathLike,
    platform: str | None = None,
    only: Sequence[str] = (),
    client: Client | None = None,
) -> Iterator[None]:
    """Put a site's threads in the spool. Until the block has written them, a file beside `out` allows resuming."""
    site = open_site(url, platform, Scope(only), client=client)
    path = _resume_file(site, out)
    with _held(path) as database:
        database.execute("CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, content BLOB)")
        (kept,) = database.execute("SELECT count(*) FROM records").fetchone()
        log.info("Downloading %s%s.", site.address, f", going on after {counted(kept, 'thread')}" if kept else "")

        def keep(key: str, record: Record | None) -> None:
            content = record and zlib.compress(json.dumps(record).encode(), 1)
            database.execute("REPLACE INTO records VALUES (?, ?)", (key, content))

        crawler = Crawler(site, database, keep)
        with understood(site):
            crawler.download()
            site.spool(_records(database, crawler), spool)
        yield
    if crawler.failed:
        key, error = next(iter(crawler.failed.items()))
        raise CqaError(
            f"{out} lacks {counted(len(crawler.failed), 'thread')} that could not be read, such as {key}: {error}. "
            "Run the same command again to add just those"
        )
    path.unlink()


def _resume_file(site: Site, out: PathLike) -> Path:
    is_file = str(out) != STDIO and (Path(out).is_file() or not Path(out).exists())
    beside = Path(out) if is_file else Path("threads")
    return beside.with_name(f".{beside.name}.{fingerprint(site.address, sorted(site.scope.names)):08x}.download")


@contextmanager
def _held(path: Path) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_FOR_ONE_WRITER)
            yield database
    except sqlite3.DatabaseError as error:
        raise CqaError(f"{path} cannot be used: {error}. If no other import is running, delete it") from None


def _records(database: sqlite3.Connection, crawler: Crawler) -> Iterator[Record]:
    for key in crawler.listed():
        row = database.execute("SELECT content FROM records WHERE key = ? AND content NOT NULL", (key,)).fetchone()
        if row:
            yield json.loads(zlib.decompress(row[0]))
