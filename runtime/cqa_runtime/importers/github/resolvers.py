"""Who resolved an issue."""

from typing import Any

from cqa_runtime.importers.base import Record
from cqa_runtime.importers.github.nodes import is_bot, nodes_of, user_of
from cqa_runtime.importers.spool import Site

# The fields of GraphQL's Issue that `resolvers_of` reads.
RESOLVER_FIELDS = """
state stateReason closedAt
assignees(first: 10) { nodes { login } }
closedByPullRequestsReferences(first: 10, includeClosedPrs: true) { nodes { merged author { login __typename } } }
timelineItems(last: 1, itemTypes: [CLOSED_EVENT]) { nodes { ... on ClosedEvent { closer {
  __typename
  ... on PullRequest { author { login __typename } }
  ... on Commit { committed: author { user { login } } }
} } } }
"""

_RESOLVER_SIGNS = frozenset({"assignees", "closedByPullRequestsReferences", "timelineItems"})
_NOT_FIXED = {"NOT_PLANNED", "DUPLICATE"}


def resolvers_of(site: Site, issue: Record) -> list[str]:
    """Who wrote the fix, else the assignees. Whoever closed the issue may only have merged the fix."""
    if _RESOLVER_SIGNS.isdisjoint(issue):
        return []
    is_open = str(issue.get("state")).upper() == "OPEN" or issue.get("closed") is False
    if is_open or str(issue.get("stateReason")).upper() in _NOT_FIXED:
        return []
    for accounts in (_authors_of_closer(issue), _authors_of_merged_fixes(issue), nodes_of(issue.get("assignees"))):
        users = (user_of(site, account) for account in accounts if account and not is_bot(account))
        if people := list(dict.fromkeys(filter(None, users))):
            return people
    return []


def _authors_of_closer(issue: Record) -> list[Any]:
    closings = [event for event in nodes_of(issue.get("timelineItems")) if "closer" in event]
    closer = (closings[-1]["closer"] if closings else None) or {}
    author = closer.get("author") or closer.get("committed") or {}
    # A commit's author is a Git identity, which may belong to no account.
    is_commit = closer.get("__typename") == "Commit" or "user" in author
    return [author.get("user") if is_commit else author]


def _authors_of_merged_fixes(issue: Record) -> list[Any]:
    return [pull.get("author") for pull in nodes_of(issue.get("closedByPullRequestsReferences")) if _is_merged(pull)]


def _is_merged(pull: Record) -> bool:
    """Unless a query asks otherwise, GitHub leaves out the pull requests that were closed unmerged."""
    if "mergedAt" in pull:
        return bool(pull["mergedAt"])
    return bool(pull.get("merged", pull.get("state", "MERGED") == "MERGED"))
