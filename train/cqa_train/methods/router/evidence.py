"""How much each term says that a question belongs to this community. `routing/familiarity.py` adds it up.

The weights are log odds, rounded from a logistic regression that told communities' own questions from each other's.
"""

import math

import numpy as np

from cqa_runtime.text.vocabulary import PADDING, UNKNOWN
from cqa_train.methods.router.terms import Terms
from cqa_train.vectors.pretrained import ENGLISH_FUNCTION_WORDS

_TAG = 5.0
_FAMILIAR_FREQUENCY = 50  # A word in this many threads is as well known as it can be.
_COMMON_SHARE = 0.1
_COMMON = 0.1
_EVERYDAY_RANK = 400
# By Zipf's law, the word of rank r is about one in this times r words of any text.
_ZIPF = 10


def term_evidence(terms: Terms, affinity: np.ndarray | None = None, ranks: np.ndarray | None = None) -> np.ndarray:
    """[term] Zero is for words that say nothing, and the row of UNKNOWN is for any that nobody has answered.

    With a pretrained encoder, `affinity` is how near each term's meaning is to that of the questions, and `ranks` is
    its place among the commonest words of the language.
    """
    frequencies = terms.frequencies.clip(1)
    # The more threads there are, the more it means that a word is in none of them.
    unknown = -float(np.clip(0.27 * math.log(terms.threads / 10), 0.2, 2))
    familiarity = np.log(frequencies.clip(max=_FAMILIAR_FREQUENCY)) / math.log(_FAMILIAR_FREQUENCY)
    is_common = frequencies > _COMMON_SHARE * terms.threads
    if affinity is None or ranks is None:
        evidence = 0.7 * unknown + 2.4 * familiarity
    else:
        nearness = _standard_scores(affinity, terms.is_own & (affinity != 0))
        surprise = np.log(frequencies / frequencies[terms.is_own].sum() * ranks * _ZIPF).clip(-2, 4)
        evidence = -0.3 + 1.4 * nearness * familiarity + 0.7 * surprise * (ranks > _EVERYDAY_RANK)
        evidence = np.where(terms.is_own, evidence, unknown + nearness)
        is_common &= nearness < 1
        evidence[(ranks <= _EVERYDAY_RANK) & ~terms.is_own] = 0
    evidence[is_common] = _COMMON
    is_everyday = [word in ENGLISH_FUNCTION_WORDS or (len(word) == 1 and word.isascii()) for word in terms.words]
    evidence[is_everyday] = 0
    evidence[terms.is_tag] = _TAG
    evidence[PADDING], evidence[UNKNOWN] = 0, unknown
    return evidence.astype(np.float32)


def _standard_scores(values: np.ndarray, is_usual: np.ndarray) -> np.ndarray:
    usual = values[is_usual] if is_usual.any() else values
    return np.where(values == 0, 0, (values - usual.mean()) / max(usual.std(), 0.05)).clip(-2, 3)
