"""What is known of an answer when it is posted. Nothing here reads a later answer, or this thread's votes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np

from cqa_runtime.answers.records import RECORD_FEATURES, Records
from cqa_runtime.posts.dates import DAY
from cqa_runtime.posts.threads import UNDATED, Answer, Thread, asked_at
from cqa_runtime.store.history import History
from cqa_runtime.text.tokeniser import answer_words, question_words, strip_markup, tokenise
from cqa_runtime.text.vocabulary import UNKNOWN, Vocabulary

FEATURES = 43 + RECORD_FEATURES

_MARKS = [
    re.compile(pattern).findall
    for pattern in (
        r"[?？]",
        r"[!！]",
        r"\.\.+|…",
        r"[.。](?:\s|$)",
        r"[,，;；]",
        r"\d+",
        r"\b[A-Z][a-z]",
        r"\b[A-Z]{3,}",
        r"[:;]-?[()DPp]|[\U0001f300-\U0001faff]",
        r"(?:^|\s)@\w",
        r"\n\s*\n",
    )
]
_STRUCTURE = [
    re.compile(pattern).findall
    for pattern in (r"https?://|www\.", r"<li>|\n\s*(?:[-*]|\d+\.) ", r"<code>|`", r"<(?:strong|b|h\d)>|\*\*")
]


def in_posting_order(thread: Thread, answers: Sequence[Answer]) -> list[int]:
    """Places in `answers`. Whole-day dates tie, and a file may list by votes, so numbered ids settle ties."""
    numbers = [(answer.id or "").rpartition(":")[2] for answer in answers]
    numbered = all(number.isdecimal() for number in numbers)
    asked = thread.created or UNDATED
    return sorted(
        range(len(answers)),
        key=lambda at: (answers[at].created or asked, (len(numbers[at]), numbers[at]) if numbered else (0, "")),
    )


class AnswerFeatures:
    def __init__(
        self, vocabulary: Vocabulary, idf: np.ndarray, vectors: np.ndarray, history: History, limit: int
    ) -> None:
        self._vocabulary, self._idf, self._vectors, self._limit = vocabulary, idf, vectors, limit
        self._records = Records(history)

    def __call__(self, thread: Thread, answers: Sequence[Answer]) -> tuple[np.ndarray, list[list[str]]]:
        """[answer, feature] in the order given, and each answer's distinct words."""
        words = [answer_words(answer.text) for answer in answers]
        order = in_posting_order(thread, answers)
        features = np.empty((len(answers), FEATURES), np.float32)
        features[order] = list(self._rows(thread, [answers[at] for at in order], [words[at] for at in order]))
        return features, [list(dict.fromkeys(text[: self._limit])) for text in words]

    def _rows(self, thread: Thread, answers: list[Answer], texts: list[list[str]]) -> Iterator[list[float]]:
        asked, question = asked_at(thread), question_words(thread, self._limit)
        targets = self._profile(question), self._profile(tokenise(thread.title or ""))
        earlier_terms: set[int] = set()
        earlier_vector = np.zeros(self._vectors.shape[1], np.float32)
        turns: dict[str | None, int] = defaultdict(int)
        lengths: list[float] = []
        for place, (answer, words) in enumerate(zip(answers, texts, strict=True)):
            terms, weight, vector = self._profile(words[: self._limit])
            raw, length = answer.text or "", math.log1p(len(words))
            plain = strip_markup(raw).strip()
            previous = answers[place - 1] if place else None
            by_asker = answer.user is not None and answer.user == thread.asker
            row = [
                math.log1p(place),
                place == 0,
                bool(asked and answer.created and answer.created - asked < DAY),
                bool(asked and answer.created and answer.created - asked > 30 * DAY),
                _log_hours(asked, answer.created),
                _log_hours(previous.created if previous else asked, answer.created),
                by_asker,
                answer.user is None,
                math.log1p(turns[answer.user]) if answer.user else 0,
                math.log1p(turns[thread.asker]) if thread.asker else 0,
                bool(previous and previous.user and previous.user == thread.asker),
                bool(previous and previous.user and previous.user == answer.user),
                *self._records.before(answer.user, asked),
                length,
                len(words) < 5,
                length - sum(lengths) / len(lengths) if lengths else 0,
                length - max(lengths, default=length),
                len(set(words)) / max(len(words), 1),
                sum(word not in self._vocabulary.rows for word in words) / (len(words) + 2),
                math.sqrt(weight / (len(terms) + 1)),
                plain[-1:] in ("?", "？"),
                plain[:1].islower(),
                math.log1p(len(question)),
                *(math.log1p(len(find(plain))) for find in _MARKS),
                *(math.log1p(len(find(raw))) for find in _STRUCTURE),
                self._weight(terms & earlier_terms) / (weight + 1),
                float(vector @ earlier_vector) / max(float(np.linalg.norm(earlier_vector)), 1e-6),
            ]
            for other_terms, other_weight, other_vector in targets:
                row += [
                    math.sqrt(self._weight(terms & other_terms) / math.sqrt(weight * other_weight + 1)),
                    float(vector @ other_vector),
                ]
            yield row
            earlier_terms |= terms
            earlier_vector += vector
            turns[answer.user] += 1
            lengths.append(length)

    def _profile(self, words: list[str]) -> tuple[set[int], float, np.ndarray]:
        """A text's known terms, their squared IDF in all, and their IDF-weighted direction."""
        terms = {self._vocabulary.rows.get(word, UNKNOWN) for word in words} - {UNKNOWN}
        rows = sorted(terms)
        vector = self._idf[rows] @ self._vectors[rows]
        return terms, self._weight(terms), vector / max(float(np.linalg.norm(vector)), 1e-6)

    def _weight(self, terms: set[int]) -> float:
        weights = self._idf[sorted(terms)]
        return float(weights @ weights)


def _log_hours(start: datetime | None, end: datetime | None) -> float:
    return math.log1p(max((end - start).total_seconds(), 0) / 3600) if start and end else 0.0
