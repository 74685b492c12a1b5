import json

import pytest

from cqa_runtime import CqaError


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


def test_discourse(imported, saved, tmp_path):
    posts = [
        post(1, 5, avatar_template="/user_avatar/forum.example/n5/{size}/1.png"),
        post(2, 6, score=99, actions_summary=[{"id": 2, "count": 3}, {"id": 4, "count": 9}]),
        post(4, 7),
        post(5, 7, post_type=4, cooked="secret"),
        post(6, 7, post_type=3),
        post(7, 7, hidden=True),
        post(8, -1),
    ]
    saved(
        "d/1.json",
        {
            "id": 1,
            "title": "Rye",
            "tags": ["bread"],
            "accepted_answer": {"post_number": 4},
            "post_stream": {"posts": posts},
        },
    )
    saved(
        "d/2.json",
        {"id": 2, "title": "secret", "archetype": "private_message", "post_stream": {"posts": posts[1:3]}},
    )
    saved(
        "d/3.json",
        {"id": 3, "title": "Long", "user_id": 5, "post_stream": {"posts": [post(30, 6)], "stream": [1, 2, 130]}},
    )
    (whole, partial), summary = imported(tmp_path / "d")
    assert [(a["user"], a["user_name"], a["votes"], a["accepted"]) for a in whole["answers"][:2]] == [
        ("forum.example:6", "n6", 3, False),
        ("forum.example:7", "n7", 0, True),
    ]
    assert whole["answers"][2:] == [{"id": "forum.example:107", "deleted": True, "user": None}]
    assert (partial["id"], partial["asker"], partial["title"]) == ("forum.example:3", "forum.example:5", "Long")
    assert "secret" not in json.dumps([whole, partial]) and summary.left_out["questions"] == {"a private message": 1}
    assert summary.left_out["other"] == {
        "a moderator's note or action": 1,
        "a whisper": 1,
        "listed in a topic but not in its file": 2,
    }


def topic(*posts, **fields):
    return {"id": 1, "title": "Rye", "slug": "rye", "category_id": 4, "post_stream": {"posts": list(posts)}} | fields


@pytest.mark.parametrize("folder", ["", "/community"])
def test_handles_links_and_categories(imported, saved, folder):
    opening = post(1, 5, name="Kim Park", avatar_template=f"{folder}/user_avatar/forum.example/n5/{{size}}/1.png")
    (thread,), _ = imported(saved("1.json", topic(opening, post(2, 6, name=""))), site="bread")
    assert (thread["url"], thread["category"]) == (f"https://forum.example{folder}/t/rye/1", "4")
    assert (thread["asker"], thread["asker_name"], thread["asker_handle"]) == ("bread:5", "Kim Park", "n5")
    assert (thread["answers"][0]["user_name"], thread["answers"][0]["user_handle"]) == ("n6", "n6")


@pytest.mark.parametrize(
    "listing",
    [
        {"categories": [{"id": 4, "name": "Bread"}]},
        {
            "category_list": {
                "categories": [{"id": 1, "name": "Food", "subcategory_list": [{"id": 4, "name": "Bread"}]}]
            }
        },
    ],
)
def test_a_list_of_categories_gives_their_names(imported, saved, listing):
    (thread,), _ = imported(saved("1.json", topic(post(1, 5))), saved("site.json", listing))
    assert thread["category"] == "Bread"


def test_a_link_needs_the_forums_address(imported, saved):
    file = saved("1.json", topic(post(1, 5)))
    assert "url" not in imported(file)[0][0]
    assert imported(file, site_url="https://forum.example/")[0][0]["url"] == "https://forum.example/t/rye/1"
    with pytest.raises(CqaError, match="--site-url takes an address"):
        imported(file, site_url="javascript:x")


@pytest.mark.parametrize(
    "of_topic, of_opening",
    [
        ({"deleted_at": "2024-02-01T00:00:00Z"}, {}),
        ({"visible": False}, {}),
        ({}, {"hidden": True}),
        ({}, {"user_deleted": True}),
        ({}, {"deleted_at": "2024-02-01T00:00:00Z"}),
    ],
)
def test_a_topic_that_was_taken_down_is_only_a_marker(imported, saved, of_topic, of_opening):
    gone = saved("new.json", topic(post(1, 5, **of_opening), post(2, 6), **of_topic))
    older = saved("old.json", topic(post(1, 5), post(2, 6)))
    for sources in ([gone], [gone, older], [older, gone]):
        threads, summary = imported(*sources)
        assert threads == [{"id": "discourse:1", "deleted": True}]
        assert (summary.questions, summary.answers, summary.deletions) == (0, 0, 1)


def test_a_topic_in_two_files_lacks_nothing(imported, saved):
    stream = [101, 102, 103, 104]
    first = saved("a.json", topic(post_stream={"posts": [post(1, 5), post(2, 6)], "stream": stream}))
    second = saved("b.json", topic(post_stream={"posts": [post(3, 7), post(4, 8)], "stream": stream}))
    for sources in ([first, second], [second, first]):
        (thread,), summary = imported(*sources)
        assert (len(thread["answers"]), thread["asker"], summary.left_out) == (3, "discourse:5", {})
