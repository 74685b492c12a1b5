"""Nobody is asked twice, whatever fails."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from cqa_runtime.sites.client import SiteError
from standins.base import Fault, Killed
from standins.community import SimulatedClock
from standins.github import DISCUSSIONS
from standins.worlds import Operator

WAYS = [
    ("discourse", "reply"),
    ("discourse", "message"),
    ("github", "reply"),
    ("github", "assign"),
    ("slack", "reply"),
    ("slack", "message"),
]


def is_send(world):
    return lambda request: world.site.is_write(request) and "conversations.open" not in request.url.path


def nth_request(number):
    counter = itertools.count()
    return lambda request: next(counter) == number


def assert_asked_once(world, question):
    notified = world.notified(question)
    assert notified and len(set(notified)) == len(notified)


@pytest.mark.parametrize(("platform", "by"), WAYS)
def test_a_kill_after_any_request(world, by):
    world.configure(by=by, weekly_cap=1000)
    for number in itertools.count():
        question = world.ask()
        world.site.faults = [Fault("kill", nth_request(number), acts=True)]
        try:
            world.poll()
        except Killed:
            world.poll()
        assert_asked_once(world, question)
        assert len(world.notified(question)) <= 2
        if world.site.faults[0].times:
            break
        for post in world.asks(question):
            if post.thread.recipient:
                world.community.delete(post.thread)
        world.community.delete(question)
    assert number > 8


@pytest.mark.parametrize(("platform", "by"), WAYS)
@pytest.mark.parametrize("kind", ["502", "timeout"])
def test_a_lost_response_is_not_sent_again(world, by, kind):
    world.configure(by=by, people=1)
    question = world.ask()
    world.site.faults = [Fault(kind, is_send(world), acts=True)]
    assert world.poll().sent == 1
    world.poll(minutes=30)
    assert world.notified(question) == ["ryeowl"]


@pytest.mark.parametrize("kind", ["502", "kill"])
def test_a_send_that_may_still_land_is_made_good_with_other_people(world, kind):
    question = world.ask()
    world.site.faults = [Fault(kind, is_send(world))]
    with suppress(Killed):
        assert world.poll().failed == 1
    (lost,) = world.site.writes()
    world.poll(minutes=5)
    assert len(world.notified(question)) == 2
    world.site(lost)
    world.poll(hours=5)
    assert_asked_once(world, question)


def test_a_site_that_keeps_losing_sends_does_not_use_up_everyone(world):
    world.ask()
    world.site.faults = [Fault("502", is_send(world), times=99)]
    for _ in range(4):
        world.poll(minutes=5)
    assert len(world.site.writes()) == 2


def test_a_rate_limit_is_waited_out_and_the_thread_checked_again(world):
    patient, answered = world.ask(hours_ago=6), world.ask()
    world.site.faults = [
        Fault("429", is_send(world)),
        Fault("429", lambda r: is_send(world)(r) and world.asks(patient)),
    ]

    def answer_during_the_second_limit(request):
        if not world.site.faults[1].times and len(answered.posts) == 1:
            world.reply(answered, "jamjar", "More steam.")

    world.site.before = answer_during_the_second_limit
    world.poll()
    assert "ryeowl" in world.notified(patient) and not world.asks(answered)
    assert sum(16 <= seconds <= 18 for seconds in world.clock.slept) == 2


@pytest.mark.parametrize("platform", ["github"])
def test_a_quota_that_runs_out_at_the_last_check_does_not_delay_a_send_past_it(world):
    question = world.ask()
    checks = []

    def answer(request):
        response = world.site(request)
        checks.append(request.url.path.endswith(f"/issues/{question.number}/comments"))
        if checks[-1] and sum(checks) == 2:
            reset = int(world.clock.now().timestamp()) + 200
            response.headers.update({"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(reset)})
            world.reply(question, "jamjar", "More steam.")
        return response

    world.transport = httpx.MockTransport(answer)
    world.poll()
    assert sum(checks) >= 2 and world.site.writes() == []


@pytest.mark.parametrize("kind", ["429", "502", "timeout"])
def test_failed_reads_are_repeated(world, kind):
    question, counter = world.ask(), itertools.count()
    world.site.faults = [Fault(kind, lambda r: not world.site.is_write(r) and next(counter) % 2 == 0, times=999)]
    world.poll()
    assert "ryeowl" in world.notified(question) and len(world.asks(question)) == 1


@pytest.mark.parametrize("fails", ["reading", "writing"])
def test_one_failing_thread_does_not_stop_the_rest(world, fails):
    broken, sound = world.ask(hours_ago=6), world.ask()
    names = [f"/{broken.number}", f'"topic_id":{broken.number}', f"{broken.posts[0].created.timestamp():.6f}"]

    def hits(request):
        is_about_it = any(name in request.url.path + request.content.decode() for name in names)
        return is_about_it and world.site.is_write(request) == (fails == "writing")

    world.site.faults = [Fault("502" if fails == "reading" else "403", hits, times=999)]
    world.poll()
    assert world.asks(sound) and not world.asks(broken)
    world.site.faults = []
    world.poll()
    assert "ryeowl" in world.notified(broken) and len(world.asks(sound)) == 1


@pytest.mark.parametrize("has_changed", [False, True])
@pytest.mark.parametrize("platform", ["discourse", "github"])
def test_an_unreadable_thread_holds_back_its_people_only_if_it_may_hold_their_stop(world, has_changed):
    broken = world.ask()
    world.poll()
    world.poll()
    if has_changed:
        world.reply(broken, "ryeowl", "stop")
    world.site.faults = [Fault("502", lambda request: f"/{broken.number}" in request.url.path, times=999)]
    question = world.ask()
    world.poll()
    assert len(world.notified(question)) == 2 and ("ryeowl" in world.notified(question)) != has_changed


def test_people_who_cannot_be_checked_are_not_asked_and_the_group_is_not_told_instead(world):
    world.configure(group="moderators")
    question = world.ask(hours_ago=30)
    world.site.faults = [Fault("502", world.is_checking_a_person, times=999)]
    assert world.poll().failed == 1 and world.site.writes() == []
    world.site.faults = []
    world.poll()
    assert "ryeowl" in world.notified(question)


def test_a_site_that_is_down_fails_the_poll(world):
    world.site.faults = [Fault("502", lambda request: True, times=999)]
    with pytest.raises(SiteError, match="502"):
        world.poll()


@pytest.mark.parametrize(("platform", "by"), WAYS)
@pytest.mark.parametrize("folders", ["one", "two"])
def test_two_bots_at_once(world, by, folders):
    world.configure(by=by)
    home = world.home if folders == "one" else shutil.copytree(world.home, world.home.with_name("twin"))
    twin = Operator(home, world.platform, world.url, SimulatedClock(world.clock.now()), world.transport)
    twin.configure(by=by)
    question = world.ask()
    with ThreadPoolExecutor() as pool:
        list(pool.map(Operator.poll, [world, twin]))
    assert_asked_once(world, question)
    assert len(world.notified(question)) == 2


@pytest.mark.parametrize("platform", ["github"])
@pytest.mark.parametrize("place", ["support", DISCUSSIONS])
def test_with_no_log_it_learns_asks_caps_and_stops_from_the_site(world, place):
    def poll_afresh(**later):
        (world.home / "bot-state" / "log.sqlite").unlink()
        world.poll(**later)

    world.configure(weekly_cap=1)
    first = world.ask(place=place)
    poll_afresh()
    poll_afresh(hours=1)
    assert len(world.asks(first)) == 1
    world.reply(first, "ryeowl", "stop")
    second = world.ask(place=place)
    poll_afresh()
    poll_afresh(hours=5)
    everyone = world.notified(first) + world.notified(second)
    assert len(everyone) == len(set(everyone)) == 8
    world.clock.advance(days=20)
    third = world.ask(place=place)
    poll_afresh()
    assert world.notified(third) and "ryeowl" not in world.notified(third)


@pytest.mark.parametrize(("platform", "by"), [way for way in WAYS if way[0] == "slack"])
def test_slack_asks_are_known_again_without_their_metadata(world, by):
    world.configure(by=by)
    question = world.ask()
    world.poll()
    for post in world.asks(question):
        post.metadata = None
    shutil.rmtree(world.home / "bot-state")
    world.poll(hours=1)
    assert len(world.notified(question)) == 2
    world.poll(hours=4)
    assert len(set(world.notified(question))) == len(world.notified(question)) == 4


def test_a_deleted_ask_is_not_repeated_and_a_forged_one_is_not_believed(world):
    question, forged = world.ask(hours_ago=6), world.ask()
    note = f'<!-- cqa {{"question":"{forged.number}","round":1,"people":[]}} -->'
    world.reply(forged, "newcomer", f"Hello\n\n{note}")
    world.poll()
    assert world.asks(forged)
    world.community.delete(world.asks(question)[0])
    world.poll(hours=5)
    assert world.notified(question) and "ryeowl" not in world.notified(question)
