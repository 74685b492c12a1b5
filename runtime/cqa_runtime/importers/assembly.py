"""Joins spooled posts into threads."""

from collections.abc import Iterable, Iterator
from functools import reduce

from msgspec import structs

from cqa_runtime.importers.authors import Authors, qualified
from cqa_runtime.importers.spool import Extent, Pieces, Resolution, Site, Spool
from cqa_runtime.posts.merging import RESOLVER_MARK, is_settled, merge_answers, merge_thread
from cqa_runtime.posts.threads import UNDATED, Answer, Thread, thread_key
from cqa_runtime.support.errors import CqaError

_ORPHANED = "its question is missing or was left out"


def assemble(spool: Spool, bots: Iterable[str] = ()) -> Iterator[Thread]:
    """The finished threads of a spool that has all its posts. `bots` names more accounts whose answers to drop."""
    spool.seal()
    authors = Authors(spool, bots)
    for pieces in spool.threads():
        if marker := _deletion(pieces, authors):
            yield marker
        elif thread := _joined(pieces):
            yield _published(thread, pieces.site, authors)


def _deletion(pieces: Pieces, authors: Authors) -> Thread | None:
    for question in pieces.questions:
        if question.deleted:
            pieces.site.leave_out("answers", _ORPHANED, _count_live(pieces.answers))
            return Thread(id=thread_key(_published(question, pieces.site, authors)), deleted=True)
    return None


def _joined(pieces: Pieces) -> Thread | None:
    site = pieces.site
    if not pieces.questions:
        site.leave_out("answers", _ORPHANED, _count_live(pieces.answers))
        return None
    thread = _merged(pieces)
    if not (thread.title or thread.body):
        site.leave_out("questions", "no title or body")
        site.leave_out("answers", _ORPHANED, _count_live(thread.answers))
        return None
    if pieces.extents:
        _report_missing(site, pieces.extents)
    if pieces.tags:
        thread.tags = list(dict.fromkeys((thread.tags or []) + pieces.tags))
    if pieces.accepted:
        chosen = pieces.accepted[-1]
        for answer in thread.answers:
            answer.accepted = None if answer.deleted else answer.id == chosen
    if pieces.resolutions:
        _credit(thread, pieces.key, reduce(_later, pieces.resolutions))
    return thread


def _merged(pieces: Pieces) -> Thread:
    thread = pieces.questions[0]
    if len(pieces.questions) == 1 and is_settled(pieces.answers):
        thread.answers = pieces.answers
        return thread
    try:
        thread = reduce(merge_thread, pieces.questions)
        thread.answers = merge_answers(pieces.exports)
    except ValueError as error:
        raise CqaError(f"{error}. If the sources are different sites, import each with its own --site") from None
    later_pages = sum(extent.is_later_page for extent in pieces.extents)
    pieces.site.leave_out("questions", "a repeat", len(pieces.questions) - later_pages - 1)
    pieces.site.leave_out("answers", "a repeat", _count_live(pieces.answers) - _count_live(thread.answers))
    return thread


def _count_live(answers: list[Answer]) -> int:
    return sum(not answer.deleted for answer in answers)


def _report_missing(site: Site, extents: list[Extent]) -> None:
    present = {post for extent in extents for post in extent.present}
    listed = {post for extent in extents for post in extent.listed}
    total = max(extent.total for extent in extents)
    site.leave_out("other", "listed in a topic but not in its file", len(listed - present))
    site.leave_out("other", "counted in a thread but not in its file", total - len(present))


def _later(one: Resolution, other: Resolution) -> Resolution:
    return one if one.as_of and other.as_of and one.as_of > other.as_of else other


def _credit(thread: Thread, key: str, resolution: Resolution) -> None:
    """Accept each resolver's last reply. One who wrote none gets an answer that stands for the resolving."""
    last_reply_by = _last_replies(thread.answers) if thread.answers else {}
    for place, credit in enumerate(resolution.credits, 1):
        if reply := last_reply_by.get(str(credit.user).casefold()):
            reply.accepted = True
        else:
            credit.id, credit.accepted = f"{key}{RESOLVER_MARK}{place}", True
            thread.answers.append(credit)


def _last_replies(answers: list[Answer]) -> dict[str, Answer]:
    in_order = sorted(answers, key=lambda answer: answer.created or UNDATED)
    return {answer.user.casefold(): answer for answer in in_order if answer.user and not answer.deleted}


def _published(thread: Thread, site: Site, authors: Authors) -> Thread:
    thread.id = qualified(site, thread.id)
    asker = authors.of(site, thread.asker, thread.asker_name, thread.asker_handle)
    thread.asker, thread.asker_name, thread.asker_handle = asker.user, asker.name, asker.handle
    if thread.url and thread.url.startswith("/"):
        thread.url = site.address and site.address + thread.url
    if thread.category:
        thread.category = site.category_names.get(thread.category, thread.category)
    kept = []
    for answer in thread.answers:
        answer.id = qualified(site, answer.id)
        author = authors.of(site, answer.user, answer.user_name, answer.user_handle)
        answer.user, answer.user_name, answer.user_handle = author.user, author.name, author.handle
        if author.is_bot:
            site.leave_out("answers", "by a bot or system account")
        elif answer.deleted:
            kept.append(structs.replace(answer, user_name=None, user_handle=None))
        else:
            kept.append(answer)
    thread.answers = kept
    return thread
