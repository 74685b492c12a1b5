"""Fills in the templates."""

from collections.abc import Container, Sequence
from datetime import datetime
from string import Template

from cqa_runtime.bot.choosing import Choice
from cqa_runtime.bot.durations import spoken
from cqa_runtime.bot.settings import Settings
from cqa_runtime.sites.base import Site
from cqa_runtime.sites.conversations import Conversation, Member
from cqa_runtime.sites.markup import Markdown

_CONTROLS = (
    "Reply `pass` to leave this one to others, `pause 2 weeks` for a break, "
    "or `stop` to be asked no more (`start` undoes that)."
)


def ask_text(
    site: Site,
    settings: Settings,
    question: Conversation,
    choices: Sequence[Choice],
    now: datetime,
    assigned: Container[Member] = (),
) -> str:
    """Those who were `assigned` have been notified already, so they are named and not mentioned."""
    markup = site.markup
    lines = []
    for choice in choices:
        name = markup.quoted(choice.member.handle) if choice.member in assigned else markup.mention(choice.member)
        lines.append(f"- {name}: {_reason(choice, markup)}.")
    is_elsewhere = settings.ask.by == "message"
    return Template(settings.message.ask).substitute(
        question=markup.link(question.title, question.url) if is_elsewhere else "This question",
        waited=spoken(now - question.opening.created),
        people="\n".join(lines),
        controls=f"{_CONTROLS} {site.note_on_replies}".rstrip(),
    )


def group_text(site: Site, settings: Settings, question: Conversation, now: datetime) -> str:
    return Template(settings.message.group).substitute(
        group=site.group_mention(settings.ask.group or ""),
        question="this question",
        waited=spoken(now - question.opening.created),
    )


def _reason(choice: Choice, markup: Markdown) -> str:
    reasons = [f"you are listed for {markup.quoted(choice.listed_for)}"] if choice.listed_for else []
    if choice.citations:
        links = " and ".join(markup.link(citation.title, citation.url) for citation in choice.citations)
        reasons.append(f"you answered {links}" if choice.are_similar else f"your latest answers include {links}")
    return ", and ".join(reasons) or "you have answered questions here before"
