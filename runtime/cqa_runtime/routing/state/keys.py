"""What the router counts about each person: the keys of the questions they answered.

Every key belongs to a named channel. Keys share one numbering: the vocabulary's words and tags, then the keys of the
model's context channels, then its themes, then one key for each person as an asker.

A theme is the centre of a cluster of past questions that are alike in meaning. Counting a person's answers by theme
comes close to comparing a question with each of those answers, and costs the same however many they have given.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cqa_runtime.posts.threads import Thread, asked_at
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.tokeniser import normalised, question_words
from cqa_runtime.text.vocabulary import PADDING, UNKNOWN

TAG_MARK = "tag:"  # No word has a colon.
WORD, TAG = 0, 1  # Every model's first two channels. Its last is the asker's.
NO_KEY = -1
SECONDS_PER_DAY = 86_400
MOST_TAGS = 20
OPENING_BITS = 7
THEMES_PER_QUESTION = 10
THEME_SHARPNESS = 8.0
LEAST_THEME_MASS = 1e-3
INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


class NearThemes(NamedTuple):
    """[question, place] the nearest themes, and weights that add up to 1, or to 0 for an empty question.

    A weight is exp(THEME_SHARPNESS * cosine) less the same for the nearest theme that is left out. So it falls to zero
    as a theme drops off the list, and rounding cannot make a score jump.
    """

    themes: np.ndarray
    weights: np.ndarray


class Circumstances(NamedTuple):
    """What is known of some questions besides their terms. The functions are called only if a channel asks."""

    days: np.ndarray  # When each was asked, in days since 1970, or NaN.
    styles: Callable[[], np.ndarray] = lambda: np.zeros(0)  # Of their titles.
    experience: Callable[[], np.ndarray] = lambda: np.zeros(0)  # The class of each one's asker, or NO_KEY.
    openings: Callable[[], np.ndarray] = lambda: np.zeros(0)  # Of their titles.


class ContextChannel(NamedTuple):
    size: int
    keys_of: Callable[[Circumstances], np.ndarray]  # For each question, a number below `size` or NO_KEY.
    spread: dict[int, float] = {0: 1.0}  # How much an answer counts towards its key and the neighbouring ones.
    by_answer_time: bool = False  # An answer counts by when it was posted, and not by when it was asked for.


def no_themes(posts: int) -> NearThemes:
    return NearThemes(np.zeros((posts, 0), np.int16), np.zeros((posts, 0), np.float32))


def tag_terms(tags: list[str] | None) -> list[str]:
    return [TAG_MARK + normalised(tag).strip() for tag in tags[:MOST_TAGS]] if tags else []


def question_terms(question: Thread, limit: int) -> list[str]:
    return question_words(question, limit) + tag_terms(question.tags)


def as_sets(tokens: np.ndarray) -> np.ndarray:
    """Each known term once per row, in falling order, with padding in place of its repeats."""
    tokens = -np.sort(-tokens, axis=1)
    later, earlier = tokens[:, 1:], tokens[:, :-1]
    later[(later == earlier) & (later != UNKNOWN)] = PADDING
    return tokens


def weighted_sets(stressed: np.ndarray, body: np.ndarray, body_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """As `as_sets` of both together, with a weight for each term: 1 if stressed, else `body_weight`. Padding has 0."""
    marked = -np.sort(-np.concatenate([stressed << 1 | 1, body << 1], axis=1), axis=1)
    terms = marked >> 1
    later, earlier = terms[:, 1:], terms[:, :-1]
    later[(later == earlier) & (later != UNKNOWN)] = PADDING
    return terms, np.where(marked & 1, np.float32(1), np.float32(body_weight)) * (terms != PADDING)


def days_of(threads: Iterable[Thread]) -> np.ndarray:
    """When each was asked, in days since 1970. NaN if it does not say."""
    moments = (thread.created or asked_at(thread) for thread in threads)
    return np.array([moment.timestamp() if moment else math.nan for moment in moments]) / SECONDS_PER_DAY


def hours_of(days: np.ndarray) -> np.ndarray:
    """A time of exactly midnight is a whole-day date, which has no hour."""
    time_of_day = days - np.floor(days)
    return np.where(time_of_day > 0, time_of_day * 24, NO_KEY).astype(np.int32)


def weekdays_of(days: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(days), NO_KEY, days % 7).astype(np.int32)


def style_of(title: str | None) -> int:
    """How a title is written, which says something of who asked it and how carefully."""
    if title and not title.isascii():
        title = INVISIBLE.sub("", title)
    if not (title := title and " ".join(title.split())):
        return NO_KEY
    style: int = style_key(len(title), title[-1] in "?？", title[0].islower(), "$" in title or "`" in title)
    return style


def style_key(length: Any, is_question: Any, is_casual: Any, has_code: Any) -> Any:
    """For one title, or for arrays of them."""
    length_class = 1 * (length >= 25) + (length >= 50) + (length >= 75)
    return length_class * 8 + is_question * 4 + is_casual * 2 + has_code


def experience_of(asked: Any, answered: Any) -> Any:
    """A class for an asker who had asked and answered that many times before."""
    return np.minimum(np.log2(1 + asked), 4).astype(np.int32) * 2 + (answered > 0)


# Stored models name these, so a channel's meaning must never change. Add another in its place.
CONTEXT_CHANNELS = {
    "hour": ContextChannel(24, lambda asked: hours_of(asked.days), {-2: 0.1, -1: 0.2, 0: 0.4, 1: 0.2, 2: 0.1}),
    # People answer up to some hours after a question is asked.
    "answer_hour": ContextChannel(
        24, lambda asked: hours_of(asked.days), {-3: 0.1, -2: 0.2, -1: 0.3, 0: 0.3, 1: 0.1}, by_answer_time=True
    ),
    "weekday": ContextChannel(7, lambda asked: weekdays_of(asked.days)),
    "style": ContextChannel(32, lambda asked: asked.styles()),
    "opening": ContextChannel(1 << OPENING_BITS, lambda asked: asked.openings()),
    "experience": ContextChannel(10, lambda asked: asked.experience()),
}


class KeyLayout:
    """The numbering of one model's keys. `channels` are the names in its manifest."""

    def __init__(self, channels: Sequence[str]) -> None:
        self.channels = list(channels)
        has_themes = "theme" in channels
        context_names = self.channels[TAG + 1 : -1 - has_themes]
        if self.channels != channel_names(context_names, has_themes) or set(context_names) - CONTEXT_CHANNELS.keys():
            raise CqaError(f"this model has the channels {channels}, which this cqa does not know; upgrade cqa")
        self.context = {name: CONTEXT_CHANNELS[name] for name in context_names}
        self._sizes = np.array([channel.size for channel in self.context.values()], np.int32)
        self.starts = np.cumsum(self._sizes, dtype=np.int32) - self._sizes  # Counted from the first context key.
        self.context_keys = int(self._sizes.sum())

    def columns(self, *names: str) -> np.ndarray:
        """Where these channels are in a context array. Those that the model lacks are passed over."""
        return np.flatnonzero([name in names for name in self.context])

    def key_channels(self, words: Sequence[str], themes: int = 0) -> np.ndarray:
        """The channel of every key but the askers'."""
        terms = [TAG if word.startswith(TAG_MARK) else WORD for word in words]
        context = np.repeat(TAG + 1 + np.arange(len(self.context)), self._sizes)
        return np.concatenate([terms, context, np.full(themes, TAG + 1 + len(self.context))]).astype(np.int8)

    def first_keys(self, key_channels: np.ndarray) -> tuple[int, int]:
        """The first context key and the first theme, given the channel of every key."""
        # Words and tags are mixed, but all come before the later channels.
        terms = bisect_right(key_channels, TAG)
        return terms, terms + self.context_keys

    def context_of(self, questions: Circumstances) -> np.ndarray:
        """[question, context channel] keys, counted from the first context key, or NO_KEY."""
        context = np.empty((len(questions.days), len(self.context)), np.int32)
        for column, channel in enumerate(self.context.values()):
            context[:, column] = channel.keys_of(questions)
        return np.add(context, self.starts, out=context, where=context != NO_KEY)

    def has_hour(self, context: np.ndarray) -> np.ndarray:
        """[question] whether its time of day is known, and the model reads that."""
        known: np.ndarray = (context[:, self.columns("hour")] != NO_KEY).any(axis=1)
        return known

    def after_waiting(self, context: np.ndarray, now: np.ndarray) -> np.ndarray:
        """The context of questions that are routed later than they were asked, at the moments `now`."""
        context, moments = context.copy(), Circumstances(now)
        for column, channel in enumerate(self.context.values()):
            if channel.by_answer_time:
                found = channel.keys_of(moments)
                is_known = (context[:, column] != NO_KEY) & (found != NO_KEY)
                context[is_known, column] = found[is_known] + self.starts[column]
        return context

    def spreads(self) -> np.ndarray:
        """[context key, context key] how much an answer with the first counts towards the second."""
        weights = np.zeros((self.context_keys, self.context_keys), np.float32)
        for start, channel in zip(self.starts, self.context.values(), strict=True):
            keys = np.arange(channel.size)
            for shift, weight in channel.spread.items():
                weights[start + keys, start + (keys + shift) % channel.size] = weight
        return weights


def channel_names(context_channels: Iterable[str], has_themes: bool = False) -> list[str]:
    return ["word", "tag", *context_channels, *["theme"] * has_themes, "asker"]
