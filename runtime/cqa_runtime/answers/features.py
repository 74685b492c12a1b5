"""What is known of an answer when it is posted. Nothing here reads a later answer, or this thread's votes.

A model's manifest lists the names of its features. To add one, give it a new name here; never change what a name means.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from cqa_runtime.answers.bags import Bags, Lexicon, unit_rows
from cqa_runtime.answers.marks import Marks
from cqa_runtime.answers.records import Records
from cqa_runtime.answers.turns import NOBODY, Turns, in_posting_order  # noqa: F401
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.tokeniser import question_words, strip_markup, tokenise

_HOURS_PER_DAY = 24
_FEW_WORDS = 5


class Facts:
    """What features are computed from. Each column has a row for each answer, in the order of `turns`."""

    def __init__(self, threads: Sequence[Thread], lexicon: Lexicon, records: Records, limit: int) -> None:
        self.turns = turns = Turns(threads)
        self.record = records.before([answer.user for answer in turns.answers], turns.asked)
        self.written = [answer.text or "" for answer in turns.answers]
        self.plain = [strip_markup(text).strip() for text in self.written]
        self.marks = Marks(self.plain)
        self.answers = Bags(list(map(tokenise, self.plain)), lexicon, limit)
        self.log_length = np.log1p(self.answers.word_counts)
        # These two have a row for each thread.
        self.questions = Bags([question_words(thread, limit) for thread in threads], lexicon)
        self.titles = Bags([tokenise(thread.title or "") for thread in threads], lexicon)


Feature = Callable[[Facts], np.ndarray]


def _log_hours(hours: np.ndarray) -> np.ndarray:
    return np.log1p(np.fmax(hours, 0))


def _follows_own_answer(facts: Facts) -> np.ndarray:
    turns = facts.turns
    return (turns.previous(turns.author, NOBODY) == turns.author) & (turns.author != NOBODY)


def _length_over_mean(facts: Facts) -> np.ndarray:
    earlier = facts.turns.place
    mean = facts.turns.earlier_sum(facts.log_length) / np.maximum(earlier, 1)
    return np.where(earlier > 0, facts.log_length - mean, 0)


def _matches(texts: list[str], *patterns: str) -> np.ndarray:
    """The log count. A pattern that starts with a fixed character is found many times faster, so there are several."""
    counts = [[len(found) for found in map(re.compile(pattern).findall, texts)] for pattern in patterns]
    return np.log1p(np.sum(counts, axis=0))


def _similarity_to_earlier(facts: Facts) -> np.ndarray:
    directions = facts.answers.directions
    return np.vecdot(directions, unit_rows(facts.turns.earlier_sum(directions)))


def _overlap(facts: Facts, asked: Bags) -> np.ndarray:
    """The root of the cosine of two texts' IDF-weighted terms."""
    threads = facts.turns.thread
    lengths = np.sqrt(facts.answers.weights * asked.weights[threads] + 1)
    return np.sqrt(facts.answers.weight_shared_with(asked, threads) / lengths)


def _similarity(facts: Facts, asked: Bags) -> np.ndarray:
    return np.vecdot(facts.answers.directions, asked.directions[facts.turns.thread])


# The small numbers in denominators pull a mean of few values towards zero.
FEATURES: dict[str, Feature] = {
    # Its turn in the thread.
    "place": lambda f: np.log1p(f.turns.place),
    "is_first": lambda f: f.turns.place == 0,
    "within_a_day": lambda f: f.turns.hours_since(f.turns.asked) < _HOURS_PER_DAY,
    "after_a_month": lambda f: f.turns.hours_since(f.turns.asked) > 30 * _HOURS_PER_DAY,
    "since_question": lambda f: _log_hours(f.turns.hours_since(f.turns.asked)),
    "since_previous": lambda f: _log_hours(f.turns.hours_since(f.turns.previous(f.turns.posted, f.turns.asked))),
    "by_asker": lambda f: f.turns.by_asker,
    "ownerless": lambda f: f.turns.author == NOBODY,
    "earlier_by_author": lambda f: np.log1p(f.turns.earlier_by_author()),
    "earlier_by_asker": lambda f: np.log1p(f.turns.earlier_sum(f.turns.by_asker)),
    "follows_asker": lambda f: f.turns.previous(f.turns.by_asker),
    "follows_own_answer": _follows_own_answer,
    # Its author's record.
    "has_record": lambda f: f.record.answers > 0,
    "author_answers": lambda f: np.log1p(f.record.answers),
    "author_answers_60d": lambda f: np.log1p(f.record.recent_answers),
    "author_days": lambda f: np.log1p(f.record.days_since_first),
    "author_standing": lambda f: f.record.standing / (f.record.contests + 3),
    "author_proven_standing": lambda f: f.record.standing / (f.record.contests + 15),
    "author_votes": lambda f: f.record.log_votes / (f.record.judged + 3),
    "author_liked_share": lambda f: f.record.liked / (f.record.judged + 3),
    # Its length and words.
    "length": lambda f: f.log_length,
    "is_short": lambda f: f.answers.word_counts < _FEW_WORDS,
    "length_over_mean": _length_over_mean,
    "length_over_longest": lambda f: f.log_length - np.log1p(f.turns.earlier_maximum(f.answers.word_counts)),
    "distinct_share": lambda f: f.answers.distinct_counts / np.maximum(f.answers.word_counts, 1),
    "unknown_share": lambda f: f.answers.unknown_counts / (f.answers.word_counts + 2),
    "rarity": lambda f: np.sqrt(f.answers.weights / (f.answers.term_counts + 1)),
    "question_length": lambda f: np.log1p(f.questions.word_counts[f.turns.thread]),
    # Its style and structure.
    "ends_in_question": lambda f: np.array([text.endswith(("?", "？")) for text in f.plain]),
    "starts_in_lower_case": lambda f: np.array([text[:1].islower() for text in f.plain]),
    "question_marks": lambda f: np.log1p(f.marks.any_of("?？")),
    "exclamation_marks": lambda f: np.log1p(f.marks.any_of("!！")),
    "ellipses": lambda f: np.log1p(f.marks.ellipses()),
    "full_stops": lambda f: np.log1p(f.marks.full_stops()),
    "commas": lambda f: np.log1p(f.marks.any_of(",，;；")),
    "numbers": lambda f: np.log1p(f.marks.numbers()),
    "capitalised_words": lambda f: np.log1p(f.marks.capitalised_words()),
    "shouted_words": lambda f: np.log1p(f.marks.shouted_words()),
    "smileys": lambda f: np.log1p(f.marks.smileys()),
    "mentions": lambda f: np.log1p(f.marks.mentions()),
    "paragraphs": lambda f: _matches(f.plain, r"\n\s*\n"),
    "links": lambda f: _matches(f.written, r"https?://", r"www\."),
    "list_items": lambda f: _matches(f.written, "<li>", r"\n[^\S\n]*+(?:[-*]|\d++\.) "),
    "code": lambda f: _matches(f.written, "<code>", "`"),
    "emphasis": lambda f: _matches(f.written, r"<(?:strong|b|h\d)>", r"\*\*"),
    # What it shares with earlier answers and with the question: terms (overlap), or meaning (similarity).
    "overlap_with_earlier": lambda f: f.answers.weight_repeated(f.turns.thread) / (f.answers.weights + 1),
    "similarity_to_earlier": _similarity_to_earlier,
    "overlap_with_question": lambda f: _overlap(f, f.questions),
    "similarity_to_question": lambda f: _similarity(f, f.questions),
    "overlap_with_title": lambda f: _overlap(f, f.titles),
    "similarity_to_title": lambda f: _similarity(f, f.titles),
}


class AnswerFeatures:
    """Computes the features with these names."""

    def __init__(self, names: Sequence[str], lexicon: Lexicon, records: Records, limit: int) -> None:
        if unknown := [name for name in names if name not in FEATURES]:
            raise CqaError(f"this model reads the feature {unknown[0]}, which this cqa does not know; upgrade cqa")
        self._features = [FEATURES[name] for name in names]
        self._lexicon, self._records, self._limit = lexicon, records, limit

    def __call__(self, threads: Sequence[Thread]) -> tuple[np.ndarray, np.ndarray]:
        """[answer, feature] values and [answer, word] tokens, for the answers in the order that the threads list."""
        facts = Facts(threads, self._lexicon, self._records, self._limit)
        values = np.stack([feature(facts) for feature in self._features], axis=1, dtype=np.float32)
        return values[facts.turns.as_given], facts.answers.tokens()[facts.turns.as_given]
