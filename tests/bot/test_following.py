"""The history and the model follow the site."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from cqa_runtime.bot.log import Log
from cqa_runtime.jobs.updating import update
from cqa_runtime.store import folder
from cqa_runtime.support.errors import CqaError
from standins.base import TOKEN, Fault, Killed
from standins.github import DISCUSSIONS
from standins.worlds import NOW, THREADS, World

POLLS_FOR_A_SWEEP = 4


def stored(world):
    return folder.load(world.home / "model").history


def test_an_idle_poll_takes_at_most_five_requests(world):
    world.ask(hours_ago=6), world.ask(hours_ago=1), world.ask(place=DISCUSSIONS)
    for _ in range(3):
        world.poll()
    for _ in range(6):
        world.site.requests.clear()
        world.poll(minutes=5)
        assert 2 <= len(world.site.requests) <= 5


@pytest.mark.parametrize("platform", ["discourse"])
def test_a_running_bot_outlasts_an_outage_and_rehearses_each_round_once(world):
    world.ask(hours_ago=3.5)
    began = world.clock.now()

    def hours_gone():
        return (world.clock.now() - began) / timedelta(hours=1)

    world.site.faults = [
        Fault("502", lambda _: 0.2 < hours_gone() < 1, times=999),
        Fault("kill", lambda _: hours_gone() > 6),
    ]
    with world.bot(live=False) as bot, pytest.raises(Killed):
        bot.run()
    first, second = (set(text.split(" about ")[0].split()) for text in world.shown)
    assert first & second == {"Would", "ask", "and"} and world.site.writes() == []


def test_a_log_of_format_1_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.executescript((Path(__file__).parents[1] / "fixtures" / "bot-log-1.sql").read_text())
    with closing(Log(tmp_path)) as log:
        assert [(ask.handle, ask.round, ask.passed) for ask in log.asks_about("71")] == [
            ("ryeowl", 1, True),
            ("jamjar", 2, False),
        ]
        assert not log.is_willing("12", NOW) and log.is_willing("13", NOW)
        assert [(trial.question, trial.held) for trial in log.trials()] == [("71", False), ("72", True)]


def test_new_people_reach_the_model_and_the_bot_does_not(world):
    question = world.ask()
    world.poll()
    world.reply(question, "latecomer", "More steam.")
    world.poll()
    people = stored(world).people
    assert len(stored(world)) == THREADS + 1 and people.matches("latecomer") and not people.matches("cqa")
    assert TOKEN.encode() not in world.stored_bytes()


def test_edits_and_deletions_leave_no_text_behind(world):
    oldest, renamed, *_, latest = world.community.threads.values()
    world.community.change(oldest, title="Why is my quokka flat?")
    world.community.change(renamed, title="Why is my wombat flat?")
    dropped, edited = (
        world.reply(latest, "passerby", "A numbat helps."),
        world.reply(latest, "jamjar", "A bilby helps."),
    )
    for _ in range(POLLS_FOR_A_SWEEP):
        world.poll()
    words = [b"quokka", b"wombat", b"numbat", b"bilby"]
    assert all(word in world.stored_bytes() for word in words)

    world.community.delete(oldest)
    world.community.change(renamed, title="Why is my brie flat?")
    world.community.delete(dropped)
    world.community.edit(edited, "Salt helps.")
    with world.bot() as bot:
        # Slack shows an edited reply nowhere but in its thread, and each poll reads one of those.
        for _ in range(THREADS + 1 if world.platform == "slack" else POLLS_FOR_A_SWEEP):
            bot.poll()
            world.clock.advance(minutes=10)
        assert [word for word in words if word in world.stored_bytes()] == []
    history = stored(world)
    assert len(history) == THREADS - 1 and "Why is my brie flat?" in [thread.title for thread in history]


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_a_place_that_turns_private_leaves_the_model_and_can_return(world):
    world.reply(world.ask("Why is my quokka flat?", place="lounge"), "jamjar", "Salt.")
    world.poll()
    world.community.places["lounge"].readers = {"cqa"}
    world.poll()
    assert len(stored(world)) == THREADS and b"quokka" not in world.stored_bytes()
    world.community.places["lounge"].readers = None
    world.poll()
    assert len(stored(world)) == THREADS + 1


def test_a_deletion_is_found_among_threads_of_one_date(world):
    made = [world.ask(f"Why is my cake number {number} flat?", hours_ago=2000) for number in range(45)]
    for thread in made:
        world.reply(thread, "jamjar", "Salt.", at=thread.posts[0].created)
    for deleted in ([], made[5::10]):
        for thread in deleted:
            world.community.delete(thread)
        with world.bot() as bot:
            for _ in range(4 * POLLS_FOR_A_SWEEP):
                bot.poll()
    assert len(stored(world)) == THREADS + 41


def test_erasure_covers_the_log_and_the_history(world):
    question, theirs = world.ask(), world.ask("Why is my quokka flat?", author="ryeowl", hours_ago=1)
    world.poll()
    world.reply(question, "ryeowl", "pause 2 weeks")
    world.poll()
    (user,) = stored(world).people.matches("ryeowl")
    update(model=world.home / "model", forget="ryeowl")
    world.reply(theirs, "jamjar", "Salt.")
    world.poll(hours=5)
    assert b"ryeowl" not in world.stored_bytes() and b"quokka" not in world.stored_bytes()
    with closing(sqlite3.connect(world.home / "bot-state" / "log.sqlite")) as log:
        named = {person for (person,) in log.execute("SELECT person FROM asks UNION SELECT person FROM commands")}
    assert user.rpartition(":")[2] not in named and None in named
    assert len(world.asks(question)) == 2 and world.notified(question).count("ryeowl") == 1


@pytest.mark.parametrize("platform", ["discourse"])
def test_it_retrains_when_due_and_survives_a_failure_to(world, monkeypatch):
    started = []

    def fail(name, *arguments):
        started.append(arguments)
        raise CqaError("out of memory")

    monkeypatch.setattr("cqa_runtime.bot.models._run", fail)
    world.poll(days=29)
    assert not started
    world.clock.advance(days=2)
    question = world.ask()
    world.poll()
    assert world.notified(question) and f"--forgotten-in={world.home / 'model'}" in started[0]


@pytest.mark.parametrize("platform", ["discourse"])
def test_files_that_are_not_this_bots_are_refused(world):
    world.url = "http://127.0.0.2:1"
    world.configure()
    with pytest.raises(CqaError, match="give each site its own folder"):
        world.bot()
    with closing(sqlite3.connect(world.home / "bot-state" / "log.sqlite")) as log:
        log.execute("PRAGMA user_version = 2")
    with pytest.raises(CqaError, match="format 2, which needs a later cqa"):
        world.bot()


def test_a_new_community_is_followed_until_there_is_an_answer_to_train_on(tmp_path, platform, monkeypatch):
    def fail(name, *arguments):
        raise CqaError(f"{name} was started")

    monkeypatch.setattr("cqa_runtime.bot.models._run", fail)
    world = World(tmp_path / "home", platform)
    for thread in list(world.community.threads.values()):
        world.community.delete(thread)
    assert world.poll().waiting == 0
    question = world.ask()
    world.reply(question, "newcomer", "Anyone?")
    assert world.poll().with_nobody == 1
    world.reply(question, "ryeowl", "More steam will do it.")
    with pytest.raises(CqaError, match="cqa-train was started"):
        world.poll()
