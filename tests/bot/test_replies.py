"""People control the bot by replying to it."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime.bot.commands import commands_in
from cqa_runtime.sites.conversations import Conversation, Note, Post

WRITTEN = datetime(2025, 8, 1, tzinfo=UTC)


def parsed(text, after_an_ask=True):
    ask = Post("2", "cqa", WRITTEN, "", "", own=True, note=Note("1", 1, ["a"]))
    replies = [ask] * after_an_ask + [Post("3", "a", WRITTEN, text, "")]
    conversation = Conversation("1", "", "", Post("1", "b", WRITTEN, "", ""), replies)
    return [(found.verb, found.until and (found.until - WRITTEN).days) for found in commands_in(conversation, "cqa")]


@pytest.mark.parametrize(
    ("text", "verb", "days"),
    [
        ("pass", "pass", None),
        ("I'll pass on this one, sorry!", "pass", None),
        ("  STOP.", "stop", None),
        ("`stop`", "stop", None),
        ("**Stop** 🙏", "stop", None),
        ("@CQA stop", "stop", None),
        ("stop @cqa", "stop", None),
        ("please stop asking me", "stop", None),
        ("@cqa: stop sending me these things", "stop", None),
        ("stop, this needs twenty characters", "stop", None),
        ("stop\n\nSent from my phone", "stop", None),
        ("/start", "start", None),
        ("start asking me again please", "start", None),
        ("pause", "pause", 14),
        ("pause 3 weeks", "pause", 21),
        ("Pause for two days, thanks", "pause", 2),
        ("pause a month", "pause", 30),
        ("pause 10d", "pause", 10),
        ("pause until 2025-08-10", "pause", 10),
        ("pause 999999 years", "pause", 36500),
    ],
)
def test_commands(text, verb, days):
    assert parsed(text) == [(verb, days)]


@pytest.mark.parametrize(
    "text",
    [
        "Stop the mixer after five minutes.",
        "Pass --force to it",
        "pass -v",
        "start.sh is what you want",
        "Start with a stronger flour.",
        "Pause the timer first",
        "stopped working for me too",
        "You could stop",
        "Stop! That oven is far too hot for rye, and you will burn the crust long before the middle is done.",
        "@someone stop",
    ],
)
def test_answers_are_not_commands(text):
    assert parsed(text) == []


def test_where_the_bot_has_not_written_it_must_be_named():
    assert parsed("stop", after_an_ask=False) == []
    assert parsed("@cqa stop", after_an_ask=False) == [("stop", None)]


@given(st.lists(st.sampled_from(["pause", " ", "until", "9999-12-31", "9" * 7, "1.5", "weeks", "@cqa", "\n", ","])))
def test_no_reply_breaks_the_parser(words):
    assert all(days is None or days >= 0 for _, days in parsed("".join(words)))


def is_asked_next(world, handle="ryeowl", **later):
    world.clock.advance(**later)
    question = world.ask()
    world.poll()
    assert world.notified(question)
    return handle in world.notified(question)


@pytest.fixture
def asked(world):
    world.configure(people=1, rounds=2, weekly_cap=100)
    question = world.ask()
    world.poll()
    assert world.notified(question) == ["ryeowl"]
    return question


def test_a_pass_brings_the_next_round_forward_and_is_no_answer(world, asked):
    world.reply(asked, "ryeowl", "pass")
    world.poll()
    assert len(set(world.notified(asked))) == 2
    with world.bot() as bot:
        assert [thread.answers for _, thread in bot.history.questions_since(asked.posts[0].created - timedelta(1))] == [
            []
        ]
    assert is_asked_next(world)


def test_stop_holds_until_start(world, asked):
    world.reply(asked, "ryeowl", "stop")
    assert not is_asked_next(world)
    assert not is_asked_next(world, days=20)
    world.reply(asked, "ryeowl", "start")
    assert is_asked_next(world)


def test_a_pause_ends(world, asked):
    world.reply(asked, "ryeowl", "pause 2 weeks")
    assert not is_asked_next(world, days=13.9)
    assert is_asked_next(world, days=0.2)


def test_only_their_own_reply_counts(world, asked):
    world.reply(asked, "newcomer", "pass")
    world.reply(asked, "newcomer", "@cqa stop @ryeowl")
    world.poll()
    assert len(world.asks(asked)) == 1
    world.reply(asked, "ryeowl", "> stop\nMore steam will do it.")
    assert is_asked_next(world)


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_replies_to_a_private_message(world):
    world.configure(by="message", people=1)
    question = world.ask()
    world.poll()
    world.reply(world.asks(question)[0].thread, "ryeowl", "pass")
    world.poll()
    assert len(set(world.notified(question))) == 2
    world.clock.advance(seconds=5)
    world.community.write_privately("ryeowl", "cqa", "stop")
    assert not is_asked_next(world)


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_a_private_stop_counts_before_any_ask(world):
    world.community.write_privately("ryeowl", "cqa", "stop")
    assert not is_asked_next(world)
