"""What scoring returns. Fields that do not apply are left out of the JSON."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

SCORE_DECIMALS = 9  # Enough to tell apart any two float32 scores that are not near zero.


class ExpertColumns(NamedTuple):
    """The results of a batch as arrays, which are [question, place] unless they say otherwise."""

    ids: list[str]  # [question]
    users: np.ndarray  # Rows of the user matrix, best first. Spare places hold -1.
    scores: np.ndarray
    confidence: np.ndarray | None
    no_record: np.ndarray  # [question]


class SimilarQuestion(Struct, omit_defaults=True, gc=False):
    id: str
    title: str | None
    similarity: float
    url: str | None = None


class Reasons(Struct, omit_defaults=True, gc=False):
    """`activity` is the score this person would get for an empty question; `topic` is the rest."""

    topic: float
    activity: float
    last_answered: datetime | None
    similar: list[SimilarQuestion]


class Expert(Struct, omit_defaults=True, gc=False):
    user: str
    score: float
    confidence: float | None = None  # The probability that they answer this question.
    name: str | None = None
    listed_for: str | None = None  # The topic for which the people file lists them.
    reasons: Reasons | None = None
    handle: str | None = None


class Routing(Struct, omit_defaults=True, gc=False):
    id: str
    experts: list[Expert]
    no_record: bool = False


class RankedAnswer(Struct, omit_defaults=True, gc=False):
    id: str
    user: str | None
    score: float
    handle: str | None = None


class RankedAnswers(Struct, gc=False):
    id: str
    answers: list[RankedAnswer]
