import json
import re
from pathlib import Path

import pytest

from cqa_runtime import CqaError
from cqa_runtime.formats.threads import read_merged
from cqa_runtime.importers.github.records import is_me_too
from cqa_runtime.importers.github.resolvers import RESOLVER_FIELDS
from cqa_runtime.posts.threads import right_user


def test_github_issues(imported, saved, tmp_path):
    reactions = [
        {"content": "THUMBS_UP", "users": {"totalCount": 3}},
        {"content": "THUMBS_DOWN", "users": {"totalCount": 1}},
    ]
    comments = [
        {"id": "c1", "author": {"login": "Sam"}, "body": "try this", "reactionGroups": reactions},
        {"id": "c2", "author": {"login": "github-actions"}},
        {"id": "c3", "author": None},
        {"id": "c4", "author": {"login": "spam"}, "isMinimized": True},
    ]
    issue = {"number": 1, "title": "Bug", "author": {"login": "kim"}, "labels": [{"name": "ui"}], "comments": comments}
    records = [issue | {"url": f"https://github.com/o/{place}/1"} for place in ("a/issues", "b/issues", "a/pull")]
    (tmp_path / "lines").write_text("".join(map(json.dumps, records)))
    threads, summary = imported(saved("array", records))
    assert [t["id"] for t in threads] == ["github.com:o/a#1", "github.com:o/b#1"] and imported(tmp_path / "lines")[
        0
    ] == threads
    assert [(a["user"], a.get("votes")) for a in threads[0]["answers"][:2]] == [("github.com:sam", 2), (None, None)]
    assert threads[0]["answers"][2:] == [{"id": "github.com:c4", "deleted": True, "user": None}]
    assert summary.left_out["questions"] == {"a pull request": 1} and summary.answerers == 1


def test_github_discussions(imported, saved, tmp_path):
    replies = {
        "nodes": [{"id": "r1", "author": {"login": "kim"}}, {"id": "r2", "author": {"login": "lee"}, "isAnswer": True}]
    }
    comments = [
        {"id": "c1", "author": {"login": "sam"}, "upvoteCount": 4, "replies": replies},
        {"id": "c2", "author": {"login": "x", "__typename": "Bot"}},
    ]
    node = {
        "title": "How?",
        "url": "https://github.com/o/a/discussions/7",
        "category": {"name": "Q&A"},
        "comments": {"edges": [{"node": c} for c in comments]},
    }
    (thread,), _ = imported(saved("d.json", {"data": {"repository": {"discussions": {"nodes": [node]}}}}))
    assert thread["tags"] == ["Q&A"]
    assert [(a["user"], a.get("votes"), a.get("accepted")) for a in thread["answers"]] == [
        ("github.com:sam", 4, None),
        ("github.com:lee", None, True),
    ]


def user(login, **fields):
    return {"login": login} | fields


def comment(number, login, body="Try the other port.", **fields):
    created = f"2024-01-02T10:{number % 60:02}:00Z"
    return {"id": f"IC_{number}", "author": user(login), "body": body, "createdAt": created} | fields


def issue(number=1, **fields):
    url = f"https://github.com/Oven/heat/issues/{number}"
    return {
        "url": url,
        "title": "Cold",
        "author": user("Kim"),
        "createdAt": "2024-01-01T10:00:00Z",
        "comments": [],
    } | fields


def closed_by(closer):
    return {"timelineItems": {"nodes": [{"closer": {"author": user("reverted")}}, {"closer": closer}]}}


def pulls(*nodes):
    return {"closedByPullRequestsReferences": {"nodes": list(nodes)}}


def page(nodes, has_next):
    return {"data": {"repository": {"issues": {"pageInfo": {"hasNextPage": has_next}, "nodes": nodes}}}}


@pytest.mark.parametrize(
    "fields, expert",
    [
        ({}, "ana"),
        ({"state": "CLOSED", "stateReason": "COMPLETED"}, "ana"),
        (closed_by({"author": user("Fixer")}), "fixer"),
        (closed_by({"__typename": "Commit", "committed": {"user": user("fixer")}}), "fixer"),
        (closed_by({"__typename": "Commit", "author": {"name": "No Account"}}), "ana"),
        (closed_by({"author": user("helper", __typename="Bot")}), "ana"),
        (closed_by(None), "ana"),
        (pulls({"merged": False, "author": user("tried")}, {"merged": True, "author": user("fixer")}), "fixer"),
        ({"state": "OPEN"}, "sam"),
        ({"state": "CLOSED", "stateReason": "NOT_PLANNED"}, "sam"),
        ({"state": "CLOSED", "stateReason": "DUPLICATE"}, "sam"),
    ],
)
def test_whoever_resolved_it_is_the_best_answerer(imported, saved, tmp_path, fields, expert):
    comments = [comment(1, "fan", "+1"), comment(2, "echo", "Same here! 👍"), comment(3, "sam", upvoteCount=9)]
    _, summary = imported(saved("i.json", [issue(assignees=[user("Ana")], comments=comments, **fields)]))
    (thread,) = read_merged([tmp_path / "out.jsonl"]).values()
    assert right_user(thread) == f"github.com:{expert}"
    assert {answer.user_handle.lower() for answer in thread.answers} == {"sam", expert}
    assert summary.left_out == {"answers": {'only "+1" or the like': 2}}


@pytest.mark.parametrize(
    "text", ["+1", "+100!", "👍" * 60, "I'm having the same issue", "Any update on this? Thanks", "同问"]
)
def test_a_comment_that_only_joins_in_is_no_answer(text):
    assert is_me_too(text)


@pytest.mark.parametrize(
    "text", ["+1 day is the bug", "Same as #12", "Bump the version", "👍" * 60 + "x", "Thanks", "?"]
)
def test_a_short_answer_is_one(text):
    assert not is_me_too(text)


def test_a_resolver_who_commented_counts_once(imported, saved):
    comments = [comment(1, "Ana"), comment(2, "Ana", "Fixed in 2.1.")]
    (thread,), _ = imported(saved("i.json", [issue(assignees=[user("Ana")], comments=comments)]))
    assert [answer.get("accepted") for answer in thread["answers"]] == [None, True]
    assert (thread["url"], thread["asker_handle"]) == ("https://github.com/Oven/heat/issues/1", "Kim")


def test_rest_gives_the_same_threads_as_gh(imported, saved):
    api, web = "https://api.github.com/repos/Oven/heat/issues", "https://github.com/Oven/heat"
    thumbs = [{"content": "THUMBS_UP", "users": {"totalCount": 2}}]
    closed = {"assignees": [user("ana")], "closedAt": "2024-01-03T00:00:00Z", "labels": [{"name": "ui"}]}
    expected, _ = imported(saved("gh.json", [issue(comments=[comment(1, "sam", reactionGroups=thumbs)], **closed)]))
    common = {"title": "Cold", "user": user("Kim"), "created_at": "2024-01-01T10:00:00Z", "comments": 1}
    issues = [
        common | closed | {"html_url": f"{web}/issues/1", "state": "closed", "closed_at": closed["closedAt"]},
        common | {"url": f"{api}/2", "pull_request": {}},
    ]
    reply = {"user": user("sam"), "body": "Try the other port.", "created_at": "2024-01-02T10:01:00Z"}
    comments = [
        reply | {"id": 7, "node_id": "IC_1", "issue_url": f"{api}/1", "reactions": {"+1": 2, "eyes": 5}},
        reply | {"id": 8, "issue_url": f"{api}/2", "html_url": f"{web}/pull/2#issuecomment-8"},
        reply | {"id": 9, "issue_url": f"{api}/1", "user": user("tidy", type="Bot")},
    ]
    threads, summary = imported(saved("comments.json", comments), saved("issues.json", issues))
    assert threads == expected and summary.left_out["questions"] == {"a pull request": 1}
    assert "other" not in summary.left_out
    assert imported(saved("issues.json", issues))[1].left_out["other"] == {"counted in a thread but not in its file": 1}


def test_authors_with_no_login_are_read_from_their_profile_or_refused(imported, saved):
    reply = {"author": {"name": "Sam L", "url": "https://github.com/sam"}, "body": "Preheat."}
    (thread,), _ = imported(saved("d.json", [issue(answer=reply, comments=[reply | {"body": "Hm."}, reply])]))
    assert [(a["user"], a["accepted"]) for a in thread["answers"]] == [
        ("github.com:sam", False),
        ("github.com:sam", True),
    ]
    for nameless in ({"author": {"name": "Sam L"}}, {"body": "Preheat."}):
        with pytest.raises(CqaError, match=r"author \{ login \}"):
            imported(saved("d.json", [issue(comments=[nameless])]))


def test_a_chosen_answer_that_is_not_among_the_comments_is_kept(imported, saved):
    (thread,), _ = imported(saved("d.json", [issue(answer=comment(2, "lee"), comments=[comment(1, "sam")])]))
    assert [(a["user_handle"], a["accepted"]) for a in thread["answers"]] == [("sam", False), ("lee", True)]


@pytest.mark.parametrize(
    "files, sign",
    [
        ([page([issue(1)], True)], "hasNextPage"),
        ([page([issue(1)], True), {"errors": [{"message": "rate limit exceeded"}]}], "rate limit exceeded"),
        ([page([issue(1)], False) | {"errors": [{"message": "timed out"}]}], "timed out"),
        ([[issue(comments=[comment(n, "sam") for n in range(100)])]], "exactly 100 comments"),
        ([page([issue(2)], False), page([issue(1)], True)], None),
        ([page([issue(1)], True), page([], False)], None),
    ],
)
def test_an_export_that_stops_short_is_reported(imported, saved, files, sign):
    _, summary = imported(*(saved(f"{number}.json", content) for number, content in enumerate(files)))
    reported = " ".join(note for note in summary.notes if "incomplete" in note)
    assert sign in reported if sign else not reported


def test_a_thread_with_more_pages_of_comments_is_reported(imported, saved):
    comments = {"pageInfo": {"hasNextPage": True}, "nodes": [comment(1, "sam")]}
    assert imported(saved("i.json", [issue(comments=comments)]))[1].left_out["other"]


def test_the_documented_query_asks_for_what_the_importer_reads():
    docs = (Path(__file__).parents[2] / "docs/importing.md").read_text(encoding="utf-8")
    assert re.sub(r"\s", "", RESOLVER_FIELDS) in re.sub(r"\s", "", docs)
