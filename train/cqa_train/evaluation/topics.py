"""Finds the topics that rest on one person, or on nobody who is still active."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import UNDATED, Thread, helpful_answers
from cqa_runtime.posts.timeline import last_posted
from cqa_runtime.text.tokeniser import tokenise
from cqa_train.evaluation.protocol import posted

_LOOK_BACK, _ACTIVE = 365 * DAY, 90 * DAY
_FEWEST_QUESTIONS = 5
_ONE_PERSON_SHARE = 0.6
_MOST_LISTED = 30


def fragile_topics(threads: Sequence[Thread]) -> list[dict[str, Any]]:
    """Over the last year. Topics are tags or, in a community without them, the words of titles."""
    end = max(map(last_posted, threads))
    recent = [thread for thread in threads if posted(thread) > end - _LOOK_BACK]
    tagged = any(thread.tags for thread in recent)
    asked: Counter[str] = Counter()
    helpers: dict[str, Counter[str]] = defaultdict(Counter)
    last_seen: dict[str, datetime] = {}
    names = {}
    for thread in recent:
        topics = set((thread.tags or []) if tagged else tokenise(thread.title or ""))
        asked.update(topics)
        answers = {answer.user or "": answer for answer in helpful_answers(thread)}
        for user, answer in answers.items():
            last_seen[user] = max(last_seen.get(user, UNDATED), answer.created or posted(thread))
            names[user] = answer.user_name or user
        for topic in topics:
            helpers[topic].update(answers.keys())
    rows = []
    for topic in sorted((topic for topic in asked if asked[topic] >= _FEWEST_QUESTIONS), key=lambda t: (-asked[t], t)):
        active = sum(last_seen[user] > end - _ACTIVE for user in helpers[topic])
        main, count = max(helpers[topic].items(), key=lambda item: item[1], default=("", 0))
        share = count / max(helpers[topic].total(), 1)
        if not active or active == 1 or share >= _ONE_PERSON_SHARE:
            risk = "rests on one person" if active else "nobody active"
            rows.append(
                {
                    "topic": topic,
                    "risk": risk,
                    "questions": asked[topic],
                    "active": active,
                    "main": names.get(main),
                    "share": share,
                }
            )
    return rows[:_MOST_LISTED]
