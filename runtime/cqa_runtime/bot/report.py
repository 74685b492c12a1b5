"""What cqa-bot report says: whether the bot helped, and what it cost the people whom it asked."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta

from msgspec import Struct

from cqa_runtime.bot import log as log_file
from cqa_runtime.bot.comparison import Comparison, compare
from cqa_runtime.bot.erasure import Erased
from cqa_runtime.bot.history import History, answers_by_others
from cqa_runtime.bot.log import GROUP, Ask, Log, Trial
from cqa_runtime.bot.schedule import is_in_holdout
from cqa_runtime.bot.settings import AskSettings, Settings

_WEEK = timedelta(days=7)


class PersonLoad(Struct):
    name: str
    asked: int
    answered: int
    passed: int
    most_in_a_week: int
    is_willing: bool  # False after their stop, and during their pause.


class Report(Struct):
    site: str
    comparison: Comparison
    has_holdout: bool
    not_compared: int  # Questions from times when there was no holdout.
    asks: int
    unconfirmed_asks: int
    times_group_told: int
    people: list[PersonLoad]


def make_report(settings: Settings, now: datetime) -> Report:
    """From the bot's own files, as of its last poll. The site is not contacted."""
    if not (settings.files.state / log_file.FILE).exists():
        return Report(settings.site.url, compare([], [], now), settings.ask.holdout > 0, 0, 0, 0, 0, [])
    with closing(History(settings.files.state)) as history, closing(Log(settings.files.state)) as log:
        Erased(settings.files.model, history, log).catch_up()
        asks = [ask for ask in log.asks() if ask.state != "refused"]
        trials = log.trials()
        trials += _trials_before_the_log(history, asks, trials, settings.ask, now)
        people = _loads(asks, history, log, now)
    randomised = [trial for trial in trials if trial.share > 0]
    compared = randomised or trials
    helped, held = ([trial for trial in compared if trial.held == side] for side in (False, True))
    to_people = [ask for ask in asks if ask.person != GROUP.id]
    return Report(
        site=settings.site.url,
        comparison=compare(helped, held, now),
        has_holdout=bool(randomised) or settings.ask.holdout > 0,
        not_compared=len(trials) - len(compared),
        asks=len(to_people),
        unconfirmed_asks=sum(ask.state == "unsure" for ask in to_people),
        times_group_told=len(asks) - len(to_people),
        people=people,
    )


def _trials_before_the_log(
    history: History, asks: list[Ask], trials: list[Trial], settings: AskSettings, now: datetime
) -> Iterator[Trial]:
    """Where the bot ran with no log, as the Action does, the groups are worked out from the site's own dates."""
    log_began = min((trial.entered for trial in trials), default=now)
    if not asks or asks[0].at >= log_began:
        return
    known, asked = {trial.question for trial in trials}, {ask.question for ask in asks}
    first_question = history.thread(asks[0].question)
    began = (first_question and first_question.created) or asks[0].at - settings.wait
    for key, thread in history.questions_since(began):
        assert thread.id and thread.created
        answered = min((answer.created for answer in answers_by_others(thread) if answer.created), default=None)
        entered = thread.created + settings.wait
        if key not in known and entered < log_began and not (answered and answered <= entered):
            held = is_in_holdout(thread.id, settings.holdout) and key not in asked
            yield Trial(key, thread.created, entered, settings.holdout, held, answered)


def _loads(asks: list[Ask], history: History, log: Log, now: datetime) -> list[PersonLoad]:
    by_person: dict[str, list[Ask]] = defaultdict(list, {person: [] for person in log.people_with_commands()})
    for ask in asks:
        if ask.person:
            by_person[ask.person].append(ask)
    loads = [
        PersonLoad(
            name=next((ask.handle for ask in reversed(theirs) if ask.handle), None)
            or history.handle_of(person)
            or person,
            asked=len(theirs),
            answered=sum(ask.answered is not None for ask in theirs),
            passed=sum(ask.passed for ask in theirs),
            most_in_a_week=_most_in_a_week([ask.at for ask in theirs]),
            is_willing=log.is_willing(person, now),
        )
        for person, theirs in by_person.items()
    ]
    return sorted(loads, key=lambda load: (-load.asked, load.name))


def _most_in_a_week(times: list[datetime]) -> int:
    return max((place - bisect_left(times, at - _WEEK) for place, at in enumerate(times, 1)), default=0)
