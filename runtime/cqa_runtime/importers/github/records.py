"""Turns one issue, discussion or comment into posts."""

import re
from datetime import datetime

from cqa_runtime.formats.dates import DateReader
from cqa_runtime.importers.base import Record, optional_text, required_text
from cqa_runtime.importers.github import rest
from cqa_runtime.importers.github.nodes import Address, address_of, nodes_of, user_of
from cqa_runtime.importers.github.resolvers import resolvers_of
from cqa_runtime.importers.spool import Extent, Resolution, Site
from cqa_runtime.posts.threads import Answer, Thread, thread_key

_VOTE_OF = {"THUMBS_UP": 1, "HEART": 1, "HOORAY": 1, "ROCKET": 1, "THUMBS_DOWN": -1}
_ME_TOO = re.compile(
    r"[+➕]\s?1\d*|👍|:thumbsup:|同问|同样的?问题|\b(?:me too|bump|following|subscribing|any (?:updates?|news|progress)"
    r"|same(?: issue| problem| error| bug)?)\b"
)
_FILLER = re.compile(
    r"\b(?:i|we|m|am|have|having|see|seeing|get|getting|need|want|would|love|the|this|that|it|here|for|from|on|to|me|us"
    r"|too|also|as well|please|thanks)\b"
)
_LONGEST_ME_TOO = 80
_dates = DateReader()


def add_record(site: Site, record: Record, repository: str = "") -> None:
    """An issue or discussion from any of GitHub's APIs, or an issue's comment from the REST API.

    `repository` serves for a record that has a number but no url.
    """
    if "title" not in record:
        return _add_lone_comment(site, rest.comment_node(record))
    node = rest.issue_node(record) if rest.is_rest(record) else record
    address = address_of(node)
    if node.get("pull_request") is not None or (address and address.kind.startswith("pull")):
        site.leave_out("questions", "a pull request")
        site.leave_out("answers", "on a pull request", len(nodes_of(node.get("comments"))))
        return
    question = _question(site, node, address, repository)
    key = thread_key(question)
    site.question(key, question)
    _add_comments(site, key, node)
    if resolvers := resolvers_of(site, node):
        closed = _date(node, "closedAt")
        credits = [Answer(user=user, created=closed) for user in resolvers]
        site.resolved(key, Resolution(credits, _date(node, "updatedAt") or closed))


def is_me_too(text: str) -> bool:
    """Whether a comment says no more than "+1", "same here" or "any update?"."""
    if len(text) > _LONGEST_ME_TOO:
        return False
    remainder, found = _ME_TOO.subn(" ", text.lower())
    return bool(found) and not any(map(str.isalnum, _FILLER.sub("", remainder)))


def _question(site: Site, node: Record, address: Address | None, repository: str) -> Thread:
    number = optional_text(node.get("number"))
    if address is None and number and repository:
        address = Address("https", site.label, repository, "discussions" if "category" in node else "issues", number)
    category = _name(node["category"]) if node.get("category") else None
    tags = [*map(_name, nodes_of(node.get("labels"))), *([category] if category else [])]
    return Thread(
        id=address.key if address else f"#{number}" if number else optional_text(node.get("id")),
        title=optional_text(node["title"]),
        body=_text(node),
        tags=tags or None,
        asker=user_of(site, node.get("author")),
        created=_date(node, "createdAt"),
        url=address.url if address else None,
        category=category,
    )


def _add_comments(site: Site, key: str, node: Record) -> None:
    listing, chosen = node.get("comments"), node.get("answer") or None
    comments = nodes_of(listing)
    if isinstance(listing, dict):
        has_more = bool((listing.get("pageInfo") or {}).get("hasNextPage"))
        total = max(int(listing.get("totalCount") or 0), len(comments) + has_more)
        site.extent(key, Extent([str(comment.get("id") or place) for place, comment in enumerate(comments)], [], total))
    is_chosen_met = False
    for comment in comments:
        for post in [comment, *nodes_of(comment["replies"])] if "replies" in comment else [comment]:
            accepted = bool(post.get("isAnswer") or (chosen and _is_same(post, chosen)))
            is_chosen_met |= accepted
            if post is comment or accepted or _is_withdrawn(post):
                _add_comment(site, key, post, accepted if chosen or "isAnswer" in post else None)
            else:
                site.leave_out("other", "a reply to a comment")
    if chosen and not is_chosen_met and "author" in chosen:
        _add_comment(site, key, chosen, True)


def _add_lone_comment(site: Site, comment: Record) -> None:
    address = address_of(comment)
    if address is None:
        raise ValueError("the comment has no html_url or issue_url to say which issue it is on")
    if address.kind.startswith("pull"):
        return site.leave_out("answers", "on a pull request")
    site.extent(address.key, Extent([required_text(comment, "id")]))
    _add_comment(site, address.key, comment, None)


def _add_comment(site: Site, key: str, comment: Record, accepted: bool | None) -> None:
    text, own_id = _text(comment), optional_text(comment.get("id"))
    user, created = user_of(site, comment.get("author")), _date(comment, "createdAt")
    if _is_withdrawn(comment):
        site.leave_out("answers", "hidden or deleted")
        site.answer(key, Answer(id=own_id, user=user, created=created, deleted=True))
    elif not accepted and text and is_me_too(text):
        site.leave_out("answers", 'only "+1" or the like')
    else:
        site.answer(
            key, Answer(id=own_id, user=user, text=text, votes=_votes(comment), accepted=accepted, created=created)
        )


def _is_withdrawn(comment: Record) -> bool:
    return bool(comment.get("isMinimized") or comment.get("deletedAt"))


def _is_same(comment: Record, chosen: Record) -> bool:
    """By id or url, else by all else that both give."""
    for name in ("id", "url"):
        if comment.get(name) and chosen.get(name):
            return bool(comment[name] == chosen[name])
    shared = {"author", "createdAt", "body", "bodyText"} & comment.keys() & chosen.keys()
    return bool(shared) and all(comment[name] == chosen[name] for name in shared)


def _name(label: Record | str) -> str:
    return required_text(label if isinstance(label, dict) else {"name": label}, "name")


def _text(post: Record) -> str | None:
    return optional_text(post.get("body") or post.get("bodyText"))


def _date(post: Record, name: str) -> datetime | None:
    return _dates(post[name]) if post.get(name) else None


def _votes(post: Record) -> float | None:
    if "reactionGroups" not in post and "upvoteCount" not in post:
        return None
    votes = post.get("upvoteCount") or 0
    for group in post.get("reactionGroups") or []:
        reactors = group.get("users") or group.get("reactors") or {}
        votes += _VOTE_OF.get(group["content"], 0) * reactors.get("totalCount", 0)
    return float(votes)
