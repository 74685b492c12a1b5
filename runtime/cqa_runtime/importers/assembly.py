"""Joins spooled posts into threads, and settles who wrote them."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from msgspec import structs

from cqa_runtime.importers.spool import Pieces, Site, Spool, Standing
from cqa_runtime.posts.merging import merge_thread
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import CqaError

_EMAIL = re.compile(r"([^\s@<>]+)@[^\s@<>]+\.\w+")


def assemble(spool: Spool, bots: Iterable[str]) -> Iterator[Thread]:
    identities = _Identities(spool, bots)
    for pieces in spool.threads():
        thread = _join(pieces, spool)
        if thread is None:
            continue
        site = pieces.site
        thread.id = _qualified(site, thread.id)
        thread.asker, thread.asker_name, _ = identities.resolve(site, thread.asker, thread.asker_name)
        kept = []
        for answer in thread.answers:
            answer.id = _qualified(site, answer.id)
            answer.user, answer.user_name, standing = identities.resolve(site, answer.user, answer.user_name)
            if standing == "bot":
                spool.leave_out("answers", "by a bot or system account")
            else:
                kept.append(answer)
        thread.answers = kept
        yield thread
    spool.notes.extend(f"--bot {name} matches nobody." for name in sorted(identities.bots - identities.matched))


def _join(pieces: Pieces, spool: Spool) -> Thread | None:
    if not pieces.questions:
        spool.leave_out("answers", "its question is missing or was left out", len(pieces.answers))
        return None
    thread = None
    try:
        for question in pieces.questions:
            thread = merge_thread(thread, question)
        assert thread is not None
        # One at a time, so that a repeated answer with no id meets its twin.
        repeats = len(pieces.questions) > 1 and not all(answer.id for answer in pieces.answers)
        for answers in ([answer] for answer in pieces.answers) if repeats else [pieces.answers]:
            thread = merge_thread(thread if thread.answers else None, structs.replace(thread, answers=answers))
    except ValueError as error:
        raise CqaError(f"{error}. If the sources are different sites, import each with its own --site") from None
    spool.leave_out("questions", "a repeat", len(pieces.questions) - 1)
    spool.leave_out("answers", "a repeat", len(pieces.answers) - len(thread.answers))
    if not (thread.title or thread.body):
        spool.leave_out("questions", "no title or body")
        spool.leave_out("answers", "its question is missing or was left out", len(thread.answers))
        return None
    if pieces.tags:
        thread.tags = list(dict.fromkeys((thread.tags or []) + pieces.tags))
    if pieces.accepted:
        for answer in thread.answers:
            answer.accepted = answer.id == pieces.accepted[-1]
    return thread


def _qualified(site: Site, name: str | None) -> str | None:
    return f"{site.label}:{name}" if name and site.label else name


class _Identities:
    def __init__(self, spool: Spool, bots: Iterable[str]) -> None:
        self._spool = spool
        self.bots = {bot.casefold() for bot in bots}
        self.matched: set[str] = set()

    def resolve(self, site: Site, user: str | None, name: str | None) -> tuple[str | None, str | None, Standing]:
        """The id and name to publish. Bots and deleted accounts have neither, and no address is kept."""
        if not user:
            return None, None, "deleted"
        listed, standing = self._spool.person(site.number, user)
        name, public = listed or name, user
        if "@" in user and (address := _EMAIL.search(user)):
            public, name = hashlib.sha256(address[0].casefold().encode()).hexdigest()[:16], name or user
        if name and "@" in name:
            name = _EMAIL.sub(r"\1", name)
        qualified = _qualified(site, public)
        if self.bots and (hits := self.bots & {str(alias).casefold() for alias in (user, name, qualified)}):
            self.matched |= hits
            standing = "bot"
        return (qualified, name, standing) if standing == "person" else (None, None, standing)
