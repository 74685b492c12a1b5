"""Writes messages in which users' text stays text, and reads the notes hidden in them."""

import html
import re
import unicodedata
from urllib.parse import quote

import msgspec

from cqa_runtime.sites.conversations import Member, Note

_LONGEST_QUOTE = 120
_NOTE = re.compile(r"^<!-- cqa (\{.*\}) -->\s*\Z", re.MULTILINE)
_QUOTED_LINE = re.compile(r"^[ \t]*(>|&gt;).*$", re.MULTILINE)
_JOINERS = "\u200c\u200d"


class Markdown:
    """As Discourse and GitHub render it. Inside a code span, nothing mentions, links or formats."""

    def quoted(self, text: str) -> str:
        line = _one_line(text)
        fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
        padding = " " if "`" in line else ""
        return f"{fence}{padding}{line}{padding}{fence}"

    def link(self, title: str, url: str) -> str:
        return f"[{self.quoted(title)}]({_safe_address(url)})"

    def mention(self, member: Member) -> str:
        return f"@{member.handle}"


class Mrkdwn(Markdown):
    """As Slack renders it. A code span has no way to hold a backtick, and does not disarm <!channel>."""

    def quoted(self, text: str) -> str:
        return "`" + html.escape(_one_line(text).replace("`", "'"), quote=False) + "`"

    def link(self, title: str, url: str) -> str:
        return f"<{_safe_address(url)}|{self.quoted(title)}>"

    def mention(self, member: Member) -> str:
        return f"<@{member.id}>"


def with_note(text: str, note: Note) -> str:
    return f"{text}\n\n<!-- cqa {msgspec.json.encode(note).decode()} -->"


def note_in(text: str) -> Note | None:
    """Only the last line counts, where users' text never stands."""
    found = _NOTE.search(text)
    try:
        return msgspec.json.decode(found[1], type=Note) if found else None
    except msgspec.DecodeError:
        return None


def without_quotes(text: str) -> str:
    return _QUOTED_LINE.sub("", text).strip()


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    if len(line) > _LONGEST_QUOTE:
        line = line[: _LONGEST_QUOTE - 1] + "…"
    shown = (sign for sign in line if sign in _JOINERS or unicodedata.category(sign) not in ("Cc", "Cf", "Cs"))
    return "".join(shown).strip() or "…"


def _safe_address(url: str) -> str:
    return quote(url, safe=":/?#=&%")
