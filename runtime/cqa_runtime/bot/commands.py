"""The replies with which people control the bot."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cqa_runtime.bot.durations import leading_duration
from cqa_runtime.posts.dates import DAY
from cqa_runtime.sites.conversations import Conversation, Post

_USUAL_PAUSE = timedelta(weeks=2)
_MOST_WORDS_AFTER = 10
_GREETING = re.compile(r"^(?:hi|hello|hey)(?: there| bot)?\b[\s,.!:]*")
_OPENERS = r"(?:(?:please|pls|sorry|thanks|thank you|no|ok|okay|i'll|i will|i)\W+)*"
_VERB = re.compile(_OPENERS + r"/?(pass|pause|stop|start)\b(?![-/]|[.:]\w)(.*)")
_ABOUT_THE_BOT = re.compile(r"\s+(?:asking|pinging|mentioning|tagging|messaging|notifying|assigning) me\b")
_COURTESIES = re.compile(
    r"(?:\s+(?:please|pls|thanks|thank you|sorry|asking|pinging|me|again|now|for now|for a (?:while|bit)"
    r"|on this(?: one)?|this time|@\S+))*"
)
_UNTIL = re.compile(r"\s+(?:until|till)\s+(\d{4}-\d\d-\d\d)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY_OF_MONTH = r"(\d\d?)(?:st|nd|rd|th)?\b"
_UNTIL_MONTH = re.compile(
    rf"\s+(?:until|till)\s+(?:{_DAY_OF_MONTH}\s+)?({'|'.join(_MONTHS)})[a-z]*(?:\s+{_DAY_OF_MONTH})?(?:,?\s+(20\d\d))?"
)
_END_OF_CLAUSE = re.compile(r"\s*(?:$|[.,;!…(]|-\s|:\w+:|[^\w\s\x00-\x7f])")
_DECORATION = re.compile('[`*"“”]|(?<!\\w)_|_(?!\\w)')


class Command(NamedTuple):
    verb: str
    post: Post
    question: str | None  # The key of the question that the bot last wrote about before it.
    until: datetime | None = None


def commands_in(conversation: Conversation, account: str) -> Iterator[Command]:
    """A post is for the bot if it is private, names the bot, or comes after one of the bot's asks."""
    question = None
    for post in [conversation.opening, *conversation.replies]:
        if post.note:
            question = post.note.question
        if post.own or post.by_bot or post.author is None:
            continue
        line, is_addressed = _first_line(post.text, account)
        may_command = conversation.is_message or is_addressed or question is not None
        if may_command and (parsed := _parse(line, post.created, is_addressed or conversation.is_message)):
            yield Command(parsed[0], post, question, parsed[1])


def _first_line(text: str, account: str) -> tuple[str, bool]:
    """Also whether it named the bot. Later lines are ignored, as they hold the signature of a reply by e-mail."""
    name = re.escape(account.lower().removesuffix("[bot]"))
    rest, mentions = re.subn(rf"@{name}(?:\[bot\])?(?![\w-])[:,]?", "", text[:500].lower().replace("’", "'"))
    plain = _GREETING.sub("", _DECORATION.sub("", rest).strip())
    return plain.partition("\n")[0].strip(), mentions > 0


def _parse(line: str, written: datetime, is_addressed: bool) -> tuple[str, datetime | None] | None:
    """ "Stop, thanks" is a command, and "Stop the server first" is an answer."""
    found = _VERB.fullmatch(line)
    if found is None:
        return None
    verb, rest = found.groups()
    is_addressed |= bool(_ABOUT_THE_BOT.match(rest))
    rest, until = _after_courtesies(rest), None
    if verb == "pause":
        until, rest = _end_of_pause(rest, written)
        rest = _after_courtesies(rest)
    stands_alone = _END_OF_CLAUSE.match(rest) and len(rest.split()) <= _MOST_WORDS_AFTER
    # When in doubt about someone who speaks to the bot, it errs towards leaving them alone.
    return (verb, until) if stands_alone or (is_addressed and verb != "start") else None


def _after_courtesies(text: str) -> str:
    return _COURTESIES.sub("", text, count=1)


def _end_of_pause(text: str, written: datetime) -> tuple[datetime, str]:
    if date := _UNTIL.match(text):
        try:
            return datetime.fromisoformat(date[1]).replace(tzinfo=UTC) + DAY, text[date.end() :]
        except (ValueError, OverflowError):
            return written + _USUAL_PAUSE, text[date.end() :]
    if (date := _UNTIL_MONTH.match(text)) and (end := _next_date(date, written)):
        return end, text[date.end() :]
    length, rest = leading_duration(text.removeprefix(" for"))
    return (written + _USUAL_PAUSE, text) if length is None else (written + length, rest)


def _next_date(found: re.Match[str], written: datetime) -> datetime | None:
    """The end of "14 August" or "Aug 14th", or of the first day of "August"."""
    day_before, month, day_after, year = found.groups()
    years = [int(year)] if year else [written.year, written.year + 1]
    day = int(day_before or day_after or 1)
    ends = (datetime(each, _MONTHS.index(month) + 1, 1, tzinfo=UTC) + day * DAY for each in years)
    return next((end for end in ends if end > written), None)
