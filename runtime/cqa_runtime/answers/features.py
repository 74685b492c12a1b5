"""What is known of an answer when it is posted. Nothing here reads a later answer, or this thread's votes.

A model's manifest lists the names of its features. To add one, give it a new name here; never change what a name means.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from cqa_runtime.answers.bags import Bags, Lexicon, unit_rows
from cqa_runtime.answers.marks import Marks
from cqa_runtime.answers.records import Records
from cqa_runtime.answers.turns import NOBODY, Turns
from cqa_runtime.answers.words import WordReader
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.tokeniser import question_text, strip_markup

_HOURS_PER_DAY = 24
_FEW_WORDS = 5
_QUESTION_DIMENSIONS = 32  # Of its meaning. The first ones hold the most, and say what kind of question it is.


class Facts:
    """What features are computed from. Each column has a row for each answer, in the order of `turns`."""

    def __init__(self, threads: Sequence[Thread], read: Callable[..., Bags], records: Records, limit: int) -> None:
        self.turns = turns = Turns(threads)
        self.record = records.before([answer.user for answer in turns.answers], turns.asked)
        self.written = [answer.text or "" for answer in turns.answers]
        self.plain = [strip_markup(text).strip() for text in self.written]
        self.marks = Marks(self.plain)
        self.answers = read(self.plain, limit)
        self.log_length = np.log1p(self.answers.word_counts)
        # These have a row for each thread.
        self.questions = read(list(map(question_text, threads)), limit)
        self.question_lengths = np.minimum(self.questions.word_counts, limit)
        self.titles = read([thread.title or "" for thread in threads])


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


def _cosine_with_earlier(facts: Facts, vectors: np.ndarray) -> np.ndarray:
    return np.vecdot(vectors, unit_rows(facts.turns.earlier_sum(vectors)))


def _overlap(facts: Facts, asked: Bags) -> np.ndarray:
    """The root of the cosine of two texts' IDF-weighted terms."""
    threads = facts.turns.thread
    lengths = np.sqrt(facts.answers.weights * asked.weights[threads] + 1)
    return np.sqrt(facts.answers.weight_shared_with(asked, threads) / lengths)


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
    "question_length": lambda f: np.log1p(f.question_lengths[f.turns.thread]),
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
    # What it shares with earlier answers and with the question: terms (overlap), or word vectors (similarity).
    "overlap_with_earlier": lambda f: f.answers.weight_repeated(f.turns.thread) / (f.answers.weights + 1),
    "similarity_to_earlier": lambda f: _cosine_with_earlier(f, f.answers.directions),
    "overlap_with_question": lambda f: _overlap(f, f.questions),
    "similarity_to_question": lambda f: np.vecdot(f.answers.directions, f.questions.directions[f.turns.thread]),
    "overlap_with_title": lambda f: _overlap(f, f.titles),
    "similarity_to_title": lambda f: np.vecdot(f.answers.directions, f.titles.directions[f.turns.thread]),
}
# These need distilled vectors.
PRETRAINED_FEATURES: dict[str, Feature] = {
    "meaning_of_earlier": lambda f: _cosine_with_earlier(f, f.answers.meanings),
    "meaning_of_question": lambda f: np.vecdot(f.answers.meanings, f.questions.meanings[f.turns.thread]),
    "meaning_of_title": lambda f: np.vecdot(f.answers.meanings, f.titles.meanings[f.turns.thread]),
}


class AnswerFeatures:
    """Computes the features with these names."""

    def __init__(self, names: Sequence[str], lexicon: Lexicon, records: Records, limit: int) -> None:
        known = FEATURES | PRETRAINED_FEATURES
        if unknown := [name for name in names if name not in known]:
            raise CqaError(f"this model reads the feature {unknown[0]}, which this cqa does not know; upgrade cqa")
        self._features = [known[name] for name in names]
        self._lexicon, self._records, self._limit = lexicon, records, limit
        self._read_words = WordReader(lexicon.vocabulary)

    def __call__(self, threads: Sequence[Thread]) -> dict[str, np.ndarray]:
        """The network's inputs. Each has a row for each answer, in the order that the threads list them."""
        facts = Facts(threads, self._bags, self._records, self._limit)
        inputs = {
            "answer_features": np.stack([feature(facts) for feature in self._features], axis=1, dtype=np.float32),
            "answer_tokens": facts.answers.tokens(),
        }
        if self._lexicon.distilled is not None:
            asked = facts.questions.meanings[facts.turns.thread, :_QUESTION_DIMENSIONS]
            inputs["answer_meanings"] = np.hstack([facts.answers.meanings, asked])
        return {name: rows[facts.turns.as_given] for name, rows in inputs.items()}

    def _bags(self, texts: Sequence[str], limit: int | None = None) -> Bags:
        return Bags(self._read_words(texts), self._lexicon, limit)
