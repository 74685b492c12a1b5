"""Gives the REST API's issues and comments the shape that GraphQL and `gh` use."""

from cqa_runtime.importers.base import Record

_REACTIONS = {"+1": "THUMBS_UP", "-1": "THUMBS_DOWN", "heart": "HEART", "hooray": "HOORAY", "rocket": "ROCKET"}


def is_rest(record: Record) -> bool:
    return "html_url" in record or "created_at" in record or ("user" in record and "author" not in record)


def issue_node(issue: Record) -> Record:
    comments = issue.get("comments") or 0
    return {
        **issue,
        **comment_node(issue),
        # The API only counts an issue's comments, but some backup tools put them in its place.
        "comments": {"totalCount": comments} if isinstance(comments, int) else list(map(comment_node, comments)),
        "assignees": issue.get("assignees") or [issue.get("assignee")],
        "stateReason": issue.get("state_reason"),
        "closedAt": issue.get("closed_at"),
    }


def comment_node(comment: Record) -> Record:
    if not is_rest(comment):
        return comment
    node = {
        "id": comment.get("node_id") or comment.get("id"),
        "url": comment.get("html_url") or comment.get("issue_url") or comment.get("url"),
        "body": comment.get("body"),
        "createdAt": comment.get("created_at"),
        "author": comment.get("user", comment.get("author")),
        "isMinimized": bool(comment.get("minimized")),
    }
    if isinstance(counts := comment.get("reactions"), dict):
        node["reactionGroups"] = [
            {"content": content, "users": {"totalCount": counts.get(name, 0)}} for name, content in _REACTIONS.items()
        ]
    return node
