"""The holdout, and the report on it."""

from datetime import timedelta

import pytest

from cqa_runtime.bot.comparison import compare
from cqa_runtime.bot.log import Trial
from cqa_runtime.bot.report import Report, make_report
from cqa_runtime.bot.report_text import as_html, as_text, verdict
from cqa_runtime.bot.schedule import is_in_holdout
from standins.worlds import NOW


def trials(hours, unanswered=0):
    asked = NOW - timedelta(days=30)
    answers = [asked + timedelta(hours=each) for each in hours] + [None] * unanswered
    return [Trial("", asked, asked, 0.5, False, answered) for answered in answers]


def verdict_on(helped, held):
    return verdict(Report("", compare(helped, held, NOW), True, 0, 0, 0, 0, []))


def test_shares_have_the_intervals_of_newcombes_worked_example():
    comparison = compare(trials([5] * 56, 14), trials([9] * 48, 32), NOW)
    gap, share = comparison.difference.share_answered, comparison.helped.measures.share_answered
    assert (gap.value, gap.low, gap.high) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
    assert (share.low, share.high) == pytest.approx((0.6918, 0.8770), abs=1e-4)
    assert comparison.difference.median_hours.value == -4
    wait = comparison.helped.measures.mean_wait_hours
    assert wait.value == pytest.approx((56 * 5 + 14 * 168) / 70)
    # The normal approximation gives 37.6 ± 15.3.
    assert (wait.low, wait.high) == pytest.approx((22.3, 52.9), abs=2.5)


def test_the_verdict_says_no_more_than_the_data():
    assert "too little data" in verdict_on(trials([5] * 500), trials([], 29))
    assert "no more than chance" in verdict_on(trials([5] * 20, 20), trials([5] * 19, 21))
    assert "a larger share was answered and the wait was shorter" in verdict_on(trials([5] * 40), trials([9] * 20, 20))
    assert "a smaller share was answered and the wait was longer" in verdict_on(trials([9] * 20, 20), trials([5] * 40))


def test_the_holdout_has_its_share():
    shares = [sum(is_in_holdout(f"forum:{n}", share) for n in range(10_000)) for share in (0, 0.1, 1)]
    assert shares == [0, pytest.approx(1000, abs=90), 10_000]


@pytest.fixture
def groups(world):
    world.configure(holdout=0.5, people=1, weekly_cap=100, messages_per_run=100)
    questions = [world.ask(hours_ago=5 + number / 10) for number in range(12)]
    held_out = world.poll().held_out
    helped, held = ([q for q in questions if bool(world.asks(q)) == side] for side in (True, False))
    assert len(held) == held_out and len(held) >= 2 and len(helped) >= 3
    world.reply(helped[0], "ryeowl", "More steam.")
    world.reply(helped[1], "ryeowl", "pass")
    world.reply(helped[2], "newcomer", "Anyone?")
    world.reply(held[0], "jamjar", "Salt.")
    world.poll()
    return helped, held


def test_the_report_counts_what_happened(world, groups):
    helped, held = groups
    report = make_report(world.settings(), world.clock.now())
    counts = [(group.questions, group.answered) for group in (report.comparison.helped, report.comparison.held_out)]
    assert counts == [(len(helped), 1), (len(held), 1)]
    assert report.comparison.helped.measures.median_hours.value == pytest.approx(5.6, abs=0.65)
    busiest = report.people[0]
    assert (busiest.name, busiest.asked, busiest.answered, busiest.passed) == ("ryeowl", len(helped), 1, 1)
    assert busiest.most_in_a_week == len(helped) and report.asks == len(helped) + 1
    assert "too little data" in as_text(report) and "ryeowl" in as_text(report)
    busiest.name = "<script>"
    assert "<script>" not in as_html(report) and "&lt;script&gt;" in as_html(report)


@pytest.mark.parametrize("platform", ["discourse"])
def test_a_question_stays_in_its_group_when_the_share_changes(world, groups):
    world.configure(holdout=0)
    world.poll(hours=5)
    assert not any(map(world.asks, groups[1]))


@pytest.mark.parametrize("platform", ["github"])
def test_the_report_can_be_made_from_the_site_alone(world, groups):
    original = make_report(world.settings(), world.clock.now())
    (world.home / "bot-state" / "log.sqlite").unlink()
    world.poll(live=False)
    rebuilt = make_report(world.settings(), world.clock.now())
    assert rebuilt.people[0] == original.people[0]
    assert rebuilt.comparison.helped == original.comparison.helped and rebuilt.comparison.held_out.questions


@pytest.mark.parametrize("platform", ["discourse"])
def test_a_dry_run_leaves_nothing_to_report(world):
    world.ask()
    world.poll(live=False)
    report = make_report(world.settings(), world.clock.now())
    assert report.asks == report.comparison.helped.questions == 0 and "too little data" in as_text(report)
