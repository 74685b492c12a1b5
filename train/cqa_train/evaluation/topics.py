"""Finds the topics that rest on one person, or on nobody who is still active."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import cast

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import Thread, helpful_answers
from cqa_runtime.posts.timeline import last_posted
from cqa_train.evaluation.protocol import answered, posted
from cqa_train.evaluation.report import TopicAtRisk

_LOOK_BACK, _ACTIVE = 365 * DAY, 90 * DAY
_FEWEST_QUESTIONS = 5
_ONE_PERSON_SHARE = 0.6
_MOST_LISTED = 30


def display_names(threads: Iterable[Thread]) -> dict[str, str]:
    """Each answerer's latest name, else their handle, else their id. `threads` are in time order."""
    answers = [answer for thread in threads for answer in thread.answers]
    users = {answer.user for answer in answers if answer.user}
    ids = {user: f"user {user}" if user.isdigit() else user for user in users}
    handles = {answer.user: f"@{answer.user_handle}" for answer in answers if answer.user and answer.user_handle}
    names = {answer.user: answer.user_name for answer in answers if answer.user and answer.user_name}
    return ids | handles | names


def topics_at_risk(threads: Collection[Thread], names: Mapping[str, str]) -> list[TopicAtRisk] | None:
    """Over the last year, most asked about first. Topics are tags and categories; with none, the result is None."""
    end = max(map(last_posted, threads))
    active = {
        answer.user
        for thread in threads
        for answer in helpful_answers(thread)
        if answered(answer, thread) > end - _ACTIVE
    }
    asked: Counter[str] = Counter()
    helpers: dict[str, Counter[str]] = defaultdict(Counter)
    for thread in threads:
        if posted(thread) > end - _LOOK_BACK:
            answerers = sorted({cast(str, answer.user) for answer in helpful_answers(thread)})
            for topic in _topics_of(thread):
                asked[topic] += 1
                helpers[topic].update(answerers)
    common = [(topic, count) for topic, count in asked.most_common() if count >= _FEWEST_QUESTIONS]
    if not common:
        return None
    risks = []
    for topic, questions in common:
        still_active = [(user, count) for user, count in helpers[topic].most_common() if user in active]
        main, count = still_active[0] if still_active else (None, 0)
        if len(still_active) <= 1 or count >= _ONE_PERSON_SHARE * helpers[topic].total():
            risks.append(
                TopicAtRisk(
                    topic=topic,
                    risk="rests on one person" if main else "nobody active",
                    questions=questions,
                    active=len(still_active),
                    main=main and names[main],
                    answered=count,
                )
            )
    return risks[:_MOST_LISTED]


def _topics_of(thread: Thread) -> list[str]:
    labels = [*(thread.tags or ()), thread.category or ""]
    return sorted({label.strip().lower() for label in labels} - {""})
