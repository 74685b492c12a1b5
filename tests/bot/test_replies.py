"""People control the bot by replying to it."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cqa_runtime.bot.commands import commands_in
from cqa_runtime.jobs.updating import update
from cqa_runtime.sites.conversations import Conversation, Note, Post
from cqa_runtime.support.errors import CqaError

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
        ("Hi @cqa, please stop", "stop", None),
        ("Hello,\n\nstop\n\nAnn", "stop", None),
        ("No thanks, pass", "pass", None),
        ("Please stop pinging me about every rye question that anyone ever asks on this forum", "stop", None),
        ("pause for a couple of months", "pause", 60),
        ("pause until 10 August", "pause", 10),
        ("Pause till Sept 3rd, thanks", "pause", 34),
        ("pause until July", "pause", 335),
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
        "Pause until marks appear on the crust",
        "Hi, stop the mixer sooner",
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


@pytest.mark.parametrize("platform", ["slack"])
@pytest.mark.parametrize("words", ["stop", "please stop asking me about rye dough"])
def test_a_stop_in_the_channel_itself_counts_and_is_no_question(world, words):
    said = world.ask(f"@cqa {words}", "ryeowl", body="")
    assert not is_asked_next(world)
    assert not world.asks(said)


def rename(world, old, new):
    """They then answer under the new handle, so that the model learns it."""
    people = world.community.people
    people[new] = people.pop(old)
    people[new].handle = new
    for _ in range(3):
        world.reply(world.ask(hours_ago=1), new, "Rye dough stays flat without a sour starter.")
    world.poll()


def test_a_stop_outlasts_a_change_of_handle(world, asked):
    world.reply(asked, "ryeowl", "stop")
    world.poll()
    world.community.change(asked, closed=True)
    world.poll(days=10)
    world.site.missing = "/issues/comments"
    world.configure(people=10)
    rename(world, "ryeowl", "ryehawk")
    assert not is_asked_next(world, "ryehawk")


@pytest.mark.parametrize("platform", ["discourse", "slack"])
@pytest.mark.parametrize("rule", ["yes,", ",0"])
def test_the_people_file_outlasts_a_change_of_handle(world, rule):
    (world.home / "people.csv").write_text(f"user,opt_out,weekly_cap\n@ryeowl,{rule}\n")
    rename(world, "ryeowl", "ryehawk")
    assert not is_asked_next(world, "ryehawk")
    (world.home / "people.csv").unlink()
    assert is_asked_next(world, "ryehawk")


def test_the_people_file_may_have_a_handle_that_the_model_has_not_seen(world):
    people = world.community.people
    people["ryehawk"] = people.pop("ryeowl")
    people["ryehawk"].handle = "ryehawk"
    (world.home / "people.csv").write_text("user,opt_out\n@RyeHawk,yes\n")
    assert not is_asked_next(world, "ryehawk")


@pytest.mark.parametrize("platform", ["discourse"])
def test_a_running_bot_reads_a_people_file_that_appears_and_stops_if_it_goes(world):
    with world.bot() as bot:
        (world.home / "people.csv").write_text("user,opt_out\n@ryeowl,yes\n")
        question = world.ask()
        bot.poll()
        assert world.notified(question) and "ryeowl" not in world.notified(question)
        (world.home / "people.csv").unlink()
        world.ask()
        with pytest.raises((CqaError, OSError), match="people.csv"):
            bot.poll()


def test_an_erased_person_is_not_asked_by_a_model_that_is_made_afresh(world, asked, empty_model):
    world.reply(asked, "ryeowl", "stop")
    update(model=world.home / "model", forget="ryeowl")
    world.poll()
    shutil.rmtree(world.home / "model")
    shutil.copytree(empty_model, world.home / "model")
    (world.home / "bot-state" / "history.sqlite").unlink()
    assert not is_asked_next(world)
    assert b"ryeowl" not in world.stored_bytes()
