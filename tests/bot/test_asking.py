"""Whom the bot asks, when, and in what words, on all three platforms."""

import re
from collections import Counter

import pytest

from cqa_runtime.support.errors import CqaError
from standins.discourse import live_text
from standins.github import DISCUSSIONS
from standins.slack import user_id
from standins.worlds import BREAD


def test_a_dry_run_shows_what_a_live_run_then_sends(world):
    question = world.ask()
    assert world.poll(live=False).sent == 1
    assert world.site.writes() == []
    world.poll()
    (post,) = world.asks(question)
    assert "ryeowl" in world.notified(question) and len(world.notified(question)) == 2
    rehearsed, sent = world.shown
    assert rehearsed.startswith("Would ask ") and rehearsed.replace("Would ask", "Asked") == sent
    assert all(line.strip() in post.text for line in rehearsed.splitlines()[1:])
    assert len(post.text) < 1000


def test_the_message_links_to_the_persons_own_answers(world):
    world.configure(people=1)
    question = world.ask()
    world.poll()
    (post,) = world.asks(question)
    links = {
        "discourse": lambda answer: f"/t/{answer.thread.number}/{answer.thread.posts.index(answer) + 1})",
        "github": lambda answer: f"/issues/{answer.thread.number}#issuecomment-{answer.number})",
        "slack": lambda answer: f"/p{answer.created.timestamp():.6f}?".replace(".", ""),
    }[world.platform]
    cited = [answer for answer in world.community.posts if links(answer) in post.text]
    assert [answer.author.handle for answer in cited] == ["ryeowl", "ryeowl"]
    assert all(answer.thread.title in post.text for answer in cited)


def test_only_open_unanswered_questions_of_the_right_age_are_asked_about(world):
    young, old = world.ask(hours_ago=3.9), world.ask(hours_ago=73)
    answered, closed, solved, bumped = (world.ask() for _ in range(4))
    own = world.ask(author="cqa")
    world.reply(answered, "jamjar", "Use more steam.")
    world.community.change(closed, closed=True)
    world.reply(solved, "newcomer", "Found it myself.", accepted=True)
    world.reply(bumped, "newcomer", "Is anyone there?")
    world.poll()
    assert [bool(world.notified(t)) for t in (young, old, answered, closed, solved, own, bumped)] == [False] * 6 + [
        True
    ]
    world.poll(minutes=10)
    assert world.notified(young)


def test_rounds_go_to_new_people_and_then_to_the_group(world):
    world.configure(group="moderators")
    question, counts = world.ask(), []
    for hours in (0, 3.9, 0.2, 3.9, 0.2, 5):
        world.poll(hours=hours)
        counts.append(len(world.asks(question)))
    assert counts == [1, 1, 2, 2, 3, 3]
    *people, group = world.notified(question)
    assert len(set(people)) == 4 and group in ("moderators", "subteam^S0MODS001")


def test_an_answer_ends_the_rounds(world):
    question = world.ask()
    world.poll()
    world.reply(question, "ryeowl", "Start with a stronger flour.")
    assert world.poll(hours=5).waiting == 0 and len(world.asks(question)) == 1


@pytest.mark.parametrize("change", ["answer", "close", "delete"])
def test_it_checks_again_just_before_sending(world, change):
    question = world.ask()

    def meanwhile(request):
        if world.is_checking_a_person(request):
            world.site.before = lambda request: None
            {
                "answer": lambda: world.reply(question, "jamjar", "More steam."),
                "close": lambda: world.community.change(question, closed=True),
                "delete": lambda: world.community.delete(question),
            }[change]()

    world.site.before = meanwhile
    assert world.poll()[:3] == (1, 0, 0)
    assert world.site.writes() == []


def test_users_text_mentions_nobody_and_stays_text(world):
    hostile = "rye dough `@jamjar` ``](x) @here <!channel> <@U00000012> <b>#1</b> *a* \u202e"
    for thread in world.threads_answered_by("ryeowl"):
        world.community.change(thread, title=hostile)
    world.configure(people=1)
    question = world.ask()
    world.poll()
    (post,) = world.asks(question)
    assert world.notified(question) == ["ryeowl"]
    assert "@here" in post.text and "\u202e" not in post.text
    shown = re.sub("`[^`]*`", "", post.text) if world.platform == "slack" else live_text(post.text)
    assert not re.search(r"rye dough|jamjar|@here|channel|#1|\*a", shown)


def test_the_asker_the_absent_and_the_opted_out_are_not_asked(world):
    (world.home / "people.csv").write_text("user,opt_out\n@CurdNerd,yes\n")
    world.community.people["jamjar"].away = True
    world.configure(people=10)
    question = world.ask(author="ryeowl")
    world.poll()
    assert len(world.notified(question)) >= 5
    assert not {"ryeowl", "curdnerd", "jamjar", "cqa"} & set(world.notified(question))


def test_someone_listed_for_the_topic_is_asked_before_they_have_ever_posted(world):
    baker = world.community.person("NewBaker")
    name = user_id(baker) if world.platform == "slack" else "@NewBaker"
    (world.home / "people.csv").write_text(f"user,topics,weekly_cap\n{name},rye dough,1\n")
    first, second = world.ask(hours_ago=6), world.ask()
    world.poll()
    assert world.notified(first)[0] == "NewBaker" and "you are listed for `rye dough`" in world.asks(first)[0].text
    assert "NewBaker" not in world.notified(second)


def test_a_people_file_that_cannot_be_read_stops_all_asking(world):
    (world.home / "people.csv").write_text("user,opt_out\nryeowl,perhaps\n")
    world.ask()
    with pytest.raises(CqaError, match="people.csv, line 2"):
        world.poll()
    assert world.site.writes() == []


def test_nobody_gets_more_than_their_weekly_cap(world):
    (world.home / "people.csv").write_text("user,weekly_cap\ncurdnerd,1\n")
    world.configure(rounds=1, people=4)
    questions = [world.ask() for _ in range(5)]
    world.poll()
    load = Counter(handle for question in questions for handle in world.notified(question))
    assert (load["ryeowl"], load["curdnerd"], max(load.values()), load.total()) == (3, 1, 3, 20)
    for days, is_asked in ((6.9, False), (0.2, True)):
        world.clock.advance(days=days)
        question = world.ask()
        world.poll()
        assert ("ryeowl" in world.notified(question)) == is_asked


def test_a_run_sends_no_more_than_its_limit_oldest_first(world):
    world.configure(messages_per_run=2)
    questions = [world.ask(hours_ago=hours) for hours in (5, 7, 6)]
    assert world.poll().put_off == 1
    assert [len(world.asks(question)) for question in questions] == [0, 1, 1]


def test_only_the_named_places_are_asked_in(world):
    world.configure(only=["Support"])
    inside, outside = world.ask(), world.ask(place="lounge")
    world.poll()
    assert world.notified(inside) and not world.notified(outside)
    world.configure(only=["support", "lounge"])
    world.poll()
    assert world.notified(outside)


def test_the_reply_of_an_account_named_as_a_bot_is_no_answer(world):
    question = world.ask()
    world.reply(question, "greeter", "Welcome! Someone will be with you soon.")
    assert world.poll().waiting == 0
    settings = world.home / "bot.toml"
    settings.write_text(settings.read_text().replace("[ask]", 'bots = ["@Greeter"]\n[ask]'))
    world.poll()
    assert world.notified(question) and "greeter" not in world.notified(question)


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_a_private_place_stays_out_unless_named(world):
    world.community.place("staff", readers=["ryeowl", "jamjar", "newcomer"])
    question = world.ask("Why does the secret rye dough stay flat?", place="staff")
    assert world.poll().waiting == 0 and b"secret" not in world.stored_bytes()
    world.configure(only=["staff", "support"], people=5)
    world.poll()
    assert sorted(world.notified(question)) == ["jamjar", "ryeowl"]


@pytest.mark.parametrize("platform", ["github"])
def test_in_a_private_repository_only_its_readers_are_asked(world):
    world.site.readers = {"cqa", "jamjar"}
    question = world.ask()
    world.poll()
    assert world.notified(question) == ["jamjar"]


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_a_private_thread_is_cited_only_in_its_own_place(world):
    world.community.place("staff", readers=["ryeowl", "newcomer"])
    world.configure(only=["staff", "support"], people=1)
    title = "Why does my zebra rye dough stay flat?"
    world.reply(world.ask(title, place="staff", hours_ago=100), "ryeowl", "More steam.")
    public, private = world.ask(), world.ask(place="staff")
    world.poll()
    assert world.notified(public) == world.notified(private) == ["ryeowl"]
    assert title not in world.asks(public)[0].text and title in world.asks(private)[0].text


def test_threads_deleted_since_the_last_poll_are_not_cited(world):
    world.configure(people=1)
    question = world.ask()
    world.poll(live=False)
    cited = [t for t in world.threads_answered_by("ryeowl") if t.title in world.shown[0]]

    def meanwhile(request):
        if world.is_checking_a_person(request):
            while cited:
                world.community.delete(cited.pop())

    titles, world.site.before = [thread.title for thread in cited], meanwhile
    world.poll()
    assert titles and not any(title in world.asks(question)[0].text for title in titles)


@pytest.mark.parametrize("platform", ["slack"])
def test_slack_cites_no_other_channel_to_guests_and_asks_only_members(world):
    world.community.person("newcomer").guest = True
    world.community.place("customers").absent = {"ryeowl"}
    question = world.ask(place="customers")
    world.ask("thanks all", body="", place="customers")
    assert world.poll().waiting == 1
    assert "ryeowl" not in world.notified(question) and "archives" not in world.asks(question)[0].text


@pytest.mark.parametrize("platform", ["discourse", "slack"])
def test_by_message_each_person_is_written_to_alone(world):
    world.configure(by="message")
    question = world.ask()
    assert world.poll(live=False).sent == 2 and world.site.writes() == []
    world.poll()
    world.poll(hours=1)
    assert len(question.posts) == 1 and len(set(world.notified(question))) == len(world.asks(question)) == 2
    assert all(BREAD in post.text for post in world.asks(question))


@pytest.mark.parametrize(("platform", "assigned"), [("discourse", 1), ("github", 2)])
def test_by_assign_each_person_is_notified_once(world, assigned):
    world.configure(by="assign")
    question = world.ask()
    world.poll()
    assert len(question.assignees) == assigned and question.assignees[0].handle == "ryeowl"
    world.poll(hours=5)
    assert len(set(world.notified(question))) == len(world.notified(question)) == 4


@pytest.mark.parametrize("platform", ["discourse", "github"])
def test_where_nobody_can_be_assigned_people_are_asked_in_a_reply(world):
    world.configure(by="assign")
    world.site.missing = "/assign"
    question = world.ask()
    world.poll()
    assert not question.assignees and len(world.notified(question)) == 2


@pytest.mark.parametrize("platform", ["github"])
def test_discussions_are_asked_about_and_a_reply_to_a_comment_answers_one(world):
    question, me_too = world.ask(place=DISCUSSIONS), world.ask()
    world.reply(me_too, "jamjar", "+1")
    world.poll()
    (post,) = world.asks(question)
    assert world.notified(me_too)
    world.reply(question, "ryeowl", "More steam.", parent=post)
    world.poll(hours=5)
    assert len(world.asks(question)) == 1


@pytest.mark.parametrize("platform", ["discourse", "github"])
def test_a_token_of_another_account_sends_nothing(world):
    world.configure(account="someone")
    world.ask()
    with pytest.raises(CqaError, match="CQA_SITE_TOKEN|the token is cqa's"):
        world.poll()
    assert world.site.writes() == []


def test_optional_endpoints_may_be_absent(world):
    world.site.missing = r"session|private-messages|^/site|graphql|/issues/comments|/user$|dnd|members|usergroups"
    question = world.ask()
    world.poll()
    assert "ryeowl" in world.notified(question)


@pytest.mark.parametrize("platform", ["discourse"])
def test_a_forum_with_no_profiles_is_asked_in_but_a_missing_person_is_not(world):
    world.site.missing = "^/u/ryeowl"
    first = world.ask()
    world.poll()
    world.site.missing = "^/u/"
    second = world.ask()
    world.poll()
    assert "ryeowl" not in world.notified(first) and "ryeowl" in world.notified(second)
