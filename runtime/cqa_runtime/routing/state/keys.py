"""What the router counts about each person: the keys of the questions they answered.

Keys share one numbering: the vocabulary's words and tags, then the context keys below, then one key per asker.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any
from unicodedata import normalize

import numpy as np

from cqa_runtime.posts.threads import Thread, asked_at
from cqa_runtime.text.tokeniser import question_words
from cqa_runtime.text.vocabulary import PADDING, UNKNOWN

TAG_MARK = "tag:"  # No word has a colon.
WORD, TAG, HOUR, ANSWER_HOUR, WEEKDAY, STYLE, EXPERIENCE, ASKER = range(8)
CHANNELS = 8
CONTEXT_SIZES = {HOUR: 24, ANSWER_HOUR: 24, WEEKDAY: 7, STYLE: 32, EXPERIENCE: 10}
CONTEXT_STARTS = dict(zip(CONTEXT_SIZES, np.cumsum([0, *CONTEXT_SIZES.values()]).tolist(), strict=False))
CONTEXT_KEYS = sum(CONTEXT_SIZES.values())
NO_KEY = -1
SECONDS_PER_DAY = 86_400
MOST_TAGS = 20


def tag_terms(tags: list[str] | None) -> list[str]:
    return [TAG_MARK + normalize("NFKC", tag).strip().casefold() for tag in tags[:MOST_TAGS]] if tags else []


def question_terms(question: Thread, limit: int) -> list[str]:
    return question_words(question, limit) + tag_terms(question.tags)


def as_sets(tokens: np.ndarray) -> np.ndarray:
    """Each known term once per row, in falling order, then padding."""
    tokens = -np.sort(-tokens, axis=1)
    tokens[:, 1:][(tokens[:, 1:] == tokens[:, :-1]) & (tokens[:, 1:] != UNKNOWN)] = PADDING
    return tokens


def key_channels(words: Sequence[str]) -> np.ndarray:
    """The channel of every key but the askers'."""
    terms = (TAG if word.startswith(TAG_MARK) else WORD for word in words)
    context = np.repeat(list(CONTEXT_SIZES), list(CONTEXT_SIZES.values()))
    return np.fromiter(chain(terms, context), np.int8)


def days_of(threads: Iterable[Thread]) -> np.ndarray:
    """When each was asked, in days since 1970. NaN if it does not say."""
    moments = (thread.created or asked_at(thread) for thread in threads)
    return np.array([moment.timestamp() if moment else math.nan for moment in moments]) / SECONDS_PER_DAY


def hours_of(days: np.ndarray) -> np.ndarray:
    """A time of exactly midnight is a whole-day date, which has no hour."""
    return np.where(days % 1 > 0, days % 1 * 24, NO_KEY).astype(np.int32)


def style_of(title: str | None) -> int:
    """How a title is written, which says something of who asked it and how carefully."""
    if not title:
        return NO_KEY
    length = min(len(title) // 25, 3)
    return length * 8 + (title[-1] in "?？") * 4 + title[0].islower() * 2 + ("$" in title or "`" in title)


def experience_of(asked: Any, answered: Any) -> Any:
    """A class for an asker who had asked and answered that many times before."""
    return np.minimum(np.log2(1 + asked), 4).astype(np.int32) * 2 + (answered > 0)


def context_of(days: np.ndarray, styles: Any, experience: Any) -> np.ndarray:
    """[question, context channel] keys, counted from the first context key, or NO_KEY."""
    hours = hours_of(days)
    weekdays = np.where(np.isnan(days), NO_KEY, days % 7).astype(np.int32)
    values = np.stack([hours, hours, weekdays, styles, experience], axis=1)
    return np.where(values == NO_KEY, NO_KEY, values + list(CONTEXT_STARTS.values())).astype(np.int32)
