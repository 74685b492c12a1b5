import json
import zipfile

import pytest

from cqa_runtime import CqaError
from cqa_runtime.importers.base import SourceOptions


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1))
    return path


def post(number, user, **fields):
    return {
        "id": 100 + number,
        "post_number": number,
        "post_type": 1,
        "user_id": user,
        "username": f"n{user}",
        "cooked": f"<p>{number}</p>",
        "created_at": "2024-01-01T10:00:00.000Z",
    } | fields


def test_discourse(imported, tmp_path):
    posts = [
        post(1, 5, avatar_template="/user_avatar/forum.example/n5/{size}/1.png"),
        post(2, 6, score=99, actions_summary=[{"id": 2, "count": 3}, {"id": 4, "count": 9}]),
        post(4, 7),
        post(5, 7, post_type=4, cooked="secret"),
        post(6, 7, post_type=3),
        post(7, 7, hidden=True),
        post(8, -1),
    ]
    write(
        tmp_path / "d/1.json",
        {
            "id": 1,
            "title": "Rye",
            "tags": ["bread"],
            "accepted_answer": {"post_number": 4},
            "post_stream": {"posts": posts},
        },
    )
    write(
        tmp_path / "d/2.json",
        {"id": 2, "title": "secret", "archetype": "private_message", "post_stream": {"posts": posts[1:3]}},
    )
    write(
        tmp_path / "d/3.json",
        {"id": 3, "title": "Long", "user_id": 5, "post_stream": {"posts": [post(30, 6)], "stream": [1, 2, 130]}},
    )
    (whole, partial), summary = imported(tmp_path / "d")
    assert [(a["user"], a["user_name"], a["votes"], a["accepted"]) for a in whole["answers"]] == [
        ("forum.example:6", "n6", 3, False),
        ("forum.example:7", "n7", 0, True),
    ]
    assert (partial["id"], partial["asker"], partial["title"]) == ("forum.example:3", "forum.example:5", "Long")
    assert "secret" not in json.dumps([whole, partial]) and summary.left_out["questions"] == {"a private message": 1}
    assert summary.left_out["other"] == {
        "a moderator's note or action": 1,
        "a whisper": 1,
        "listed in a topic but not in its file": 2,
    }


def test_github_issues(imported, tmp_path):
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
    threads, summary = imported(write(tmp_path / "array", records))
    assert [t["id"] for t in threads] == ["github.com:o/a#1", "github.com:o/b#1"] and imported(tmp_path / "lines")[
        0
    ] == threads
    assert [(a["user"], a.get("votes")) for a in threads[0]["answers"]] == [("github.com:sam", 2), (None, None)]
    assert summary.left_out["questions"] == {"a pull request": 1} and summary.answerers == 1


def test_github_discussions(imported, tmp_path):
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
    (thread,), _ = imported(write(tmp_path / "d.json", {"data": {"repository": {"discussions": {"nodes": [node]}}}}))
    assert thread["tags"] == ["Q&A"]
    assert [(a["user"], a.get("votes"), a.get("accepted")) for a in thread["answers"]] == [
        ("github.com:sam", 4, None),
        ("github.com:lee", None, True),
    ]


@pytest.fixture
def workspace(tmp_path):
    start = {"ts": "1700000000.000100", "thread_ts": "1700000000.000100"}

    def reply(second, user, **fields):
        return start | {"ts": f"170009000{second}.000000", "user": user, "text": "ok"} | fields

    users = [
        {"id": "U2", "real_name": "Sam", "profile": {"display_name": "", "email": "sam@mail.example"}},
        {"id": "U3", "deleted": True},
        {"id": "U4", "is_bot": True},
    ]
    files = {
        "users.json": users,
        "channels.json": [{"id": "C1", "name": "help"}],
        "groups.json": [{"id": "G1", "name": "staff"}],
        "dms.json": [{"id": "D1"}],
        "help/2023-11-14.json": [
            start | {"user": "U1", "text": "<@U2> see <https://a.example|rye &amp; oats>\nMore"},
            {"ts": "1", "subtype": "channel_join"},
        ],
        "help/2023-11-15.json": [
            reply(1, "U2", subtype="thread_broadcast", reactions=[{"name": "+1", "count": 2}]),
            reply(2, "U3"),
            reply(3, "U4"),
        ],
        "help/canvas.json": [{"id": "F1"}],
        "staff/2023-11-14.json": [start | {"user": "U1", "text": "secret"}],
        "D1/2023-11-14.json": [start | {"user": "U1", "text": "secret"}],
    }
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("../escaped.json", "[]")
        for name, content in files.items():
            archive.write(write(tmp_path / "slack" / name, content), f"My export/{name}")
    return tmp_path / "slack"


def test_slack(imported, workspace, tmp_path):
    (thread,), summary = imported(workspace)
    assert (thread["title"], thread["body"], thread["created"]) == (
        "see rye & oats",
        "More",
        "2023-11-14T22:13:20.000100Z",
    )
    assert [(a["user"], a.get("user_name"), a["votes"]) for a in thread["answers"]] == [
        ("slack:U2", "Sam", 2),
        (None, None, 0),
    ]
    assert "mail.example" not in json.dumps(thread) and sum(summary.left_out["other"].values()) == 4
    assert imported(tmp_path / "export.zip")[0] == [thread] and not (tmp_path.parent / "escaped.json").exists()
    assert len(imported(workspace, options=SourceOptions(private=True))[0]) == 3
    with pytest.raises(CqaError, match="give the whole export"):
        imported(workspace / "staff")


def test_any_csv(imported, tmp_path):
    rows = [
        "Tickets",
        "No;Problem;Opened;Fixer;Likes",
        "1;Printer;25/03/2024;Sam@mail.example;2",
        "1;Printer;25/03/2024;lee;",
        "2;VPN;01/04/2024;;",
    ]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    with pytest.raises(CqaError, match="--column title="):
        imported(tmp_path / "t.csv")
    options = SourceOptions(columns={"id": "No", "title": "problem", "user": "Fixer"})
    (printer, vpn), summary = imported(tmp_path / "t.csv", options=options, site="desk")
    assert [(a.get("user_name"), a.get("votes")) for a in printer["answers"]] == [("Sam", 2), (None, None)]
    assert printer["answers"][1]["user"] == "desk:lee" and "@" not in json.dumps(printer) + " ".join(summary.lines())
    assert vpn == {"id": "desk:2", "title": "VPN", "created": "2024-04-01T00:00:00Z"}
    assert imported(tmp_path / "t.csv", tmp_path / "t.csv", options=options, site="desk")[0] == [printer, vpn]


def test_an_account_named_like_a_bot_is_flagged(imported, tmp_path):
    names = ["help-bot", "triage_Agent", "DocsBot", "Talbot", "reagent", "Agent Smith"]
    rows = [f"{n},Q{n},2024-01-01 10:00,{name},2024-01-01 12:00" for n in range(8) for name in names]
    (tmp_path / "t.csv").write_text("\n".join(["id,title,created,answerer,answered", *rows]))
    assert set(imported(tmp_path / "t.csv")[1].likely_bots) == set(names[:3])


def test_an_auto_reply_is_flagged_and_can_be_dropped(imported, tmp_path):
    rows = [
        f"{n},Q{n},2024-01-01 10:00,{user},2024-01-01 {time}"
        for n in range(8)
        for user, time in (("autohelp", "10:01"), ("sam", "12:00"))
    ]
    (tmp_path / "t.csv").write_text("\n".join(["id,title,created,answerer,answered", *rows]))
    assert list(imported(tmp_path / "t.csv")[1].likely_bots) == ["autohelp"]
    _, summary = imported(tmp_path / "t.csv", bots=["AutoHelp", "typo"])
    assert (summary.answers, summary.likely_bots) == (8, {}) and "--bot typo matches nobody." in summary.notes
