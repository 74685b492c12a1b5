import json
import unicodedata
import zipfile

import pytest

from cqa_runtime import CqaError
from cqa_runtime.importers.base import SourceOptions


@pytest.fixture
def workspace(saved, tmp_path):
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
            archive.write(saved(f"slack/{name}", content), f"My export/{name}")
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


START = "1700000000.000100"
PEOPLE = [
    {"id": "U1", "name": "kim.p", "real_name": "Kim Park"},
    {"id": "U2", "name": "sam"},
    {"id": "U9", "is_bot": True},
]


def message(second, user, **fields):
    return {"ts": f"170000000{second}.000100", "thread_ts": START, "user": user, "text": "Is the oven on?"} | fields


@pytest.fixture
def channel(imported, saved):
    """Imports an export whose one channel holds these messages."""

    def run(*messages):
        saved("e/users.json", PEOPLE)
        saved("e/help/2023-11-14.json", list(messages))
        return imported(saved("e/channels.json", [{"id": "C1", "name": "help"}]).parent)

    return run


def test_handles_links_and_channels(channel):
    (thread,), _ = channel(message(0, "U1"), message(1, "U2"))
    assert (thread["url"], thread["category"]) == ("https://slack.com/archives/C1/p1700000000000100", "help")
    assert (thread["asker_name"], thread["asker_handle"], thread["answers"][0]["user_handle"]) == (
        "Kim Park",
        "kim.p",
        "sam",
    )


def test_deleted_messages_become_markers(channel):
    threads, _ = channel(
        message(0, "USLACKBOT", subtype="tombstone", text="This message was deleted."), message(1, "U2")
    )
    assert threads == [{"id": f"slack:C1/{START}", "deleted": True}]
    logged = {"ts": "1700000009.000000", "subtype": "message_deleted", "original": message(1, "U2")}
    (thread,), _ = channel(message(0, "U1"), message(1, "U2"), logged)
    assert thread["answers"] == [{"id": "slack:C1/1700000001.000100", "deleted": True, "user": None}]


@pytest.mark.parametrize(
    "fields",
    [
        {"blocks": [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [
            {"type": "text", "text": "Why is rye "}, {"type": "link", "url": "https://a.example", "text": "flat?"}]}]}]},
        {"text": "New request", "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": "<@U2> Why is rye flat?"}},
            {"type": "actions", "elements": [{"type": "button", "text": {"type": "plain_text", "text": "Take"}}]}]},
        {"attachments": [{"text": "Why is rye flat?"}]},
        {"files": [{"title": "Why is rye flat?"}]},
    ],
)  # fmt: skip
def test_text_is_found_wherever_it_is(channel, fields):
    (thread,), _ = channel(message(0, "U1", text="") | fields)
    assert (thread["title"], thread["body"]) == ("Why is rye flat?", "")


def test_a_person_who_posts_through_an_app_is_kept(channel):
    (thread,), _ = channel(*(message(n, user, bot_id="B1") for n, user in enumerate(["U1", "U2", "U9", "U404", None])))
    assert (thread["asker"], [answer["user"] for answer in thread["answers"]]) == ("slack:U1", ["slack:U2"])


def test_only_approving_reactions_are_votes(channel):
    counts = {"+1::skin-tone-3": 1, "white_check_mark": 2, "thank-you": 8, "-1": 4}
    counts |= dict.fromkeys(["eyes", "x", "thinking_face", "broken_heart", "warning"], 100)
    reactions = [{"name": name, "count": count} for name, count in counts.items()]
    (thread,), _ = channel(message(0, "U1"), message(1, "U2", reactions=reactions))
    assert thread["answers"][0]["votes"] == 7


@pytest.mark.parametrize("name", ["büro", "技术问答"])
def test_channels_in_any_script(imported, saved, tmp_path, name):
    stand_in = "X" * len(name.encode())
    with zipfile.ZipFile(tmp_path / "e.zip", "w") as archive:
        archive.writestr("channels.json", json.dumps([{"id": "C1", "name": name}]))
        archive.writestr(f"{stand_in}/2023-11-14.json", json.dumps([message(0, "U1")]))
        archive.writestr("__MACOSX/._channels.json", b"\0\5\xff")
    # Python would set the UTF-8 flag, which Slack does not.
    (tmp_path / "e.zip").write_bytes((tmp_path / "e.zip").read_bytes().replace(stand_in.encode(), name.encode()))
    with zipfile.ZipFile(tmp_path / "e.zip") as archive:
        archive.extractall(tmp_path / "garbled")
    saved("mac/channels.json", [{"id": "C1", "name": name}])
    saved(f"mac/{unicodedata.normalize('NFD', name)}/2023-11-14.json", [message(0, "U1")])
    for source in ("e.zip", "garbled", "mac"):
        (thread,), summary = imported(tmp_path / source)
        assert (thread["category"], summary.left_out) == (name, {})


def test_an_enterprise_grid(imported, saved, tmp_path):
    day = [message(0, "U1"), message(1, "U2"), message(2, "U9")]
    files = {
        "org_users.json": PEOPLE,
        "channels.json": [{"id": "C0", "name": "all"}],
        "all/2023-11-14.json": day,
        "teams/east/channels.json": [{"id": "C1", "name": "help"}],
        "teams/east/users.json": [{"id": "U2", "deleted": True}],
        "teams/east/help/2023-11-14.json": day,
        "teams/west/channels.json": [],
        "teams/west/groups.json": [{"id": "G2", "name": "help"}],
        "teams/west/help/2023-11-14.json": day,
        "teams/west/stray/2023-11-14.json": day,
    }
    with zipfile.ZipFile(tmp_path / "grid.zip", "w") as archive:
        for name, content in files.items():
            archive.write(saved(f"grid/{name}", content), name)
    for source in ("grid", "grid.zip"):
        threads, summary = imported(tmp_path / source)
        assert [thread["id"] for thread in threads] == [f"slack:C0/{START}", f"slack:C1/{START}"]
        assert [answer["user_handle"] for thread in threads for answer in thread["answers"]] == ["sam", "sam"]
        assert sorted(summary.left_out["other"].values()) == [1, 3]
