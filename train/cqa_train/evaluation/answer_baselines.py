"""Baselines for ranking answers. Each is fitted on past threads, and scores one thread's answers."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from cqa_runtime.answers.turns import in_posting_order
from cqa_runtime.posts.threads import Thread
from cqa_runtime.support.errors import require
from cqa_runtime.text.tokeniser import answer_words, question_words
from cqa_train.pairwise.answer_task import all_answers
from cqa_train.pairwise.social import Network, Social
from cqa_train.vectors.walks import deepwalk
from cqa_train.vectors.words import community_texts

ThreadScorer = Callable[[Thread], Sequence[float]]

_SIZE = 100


def _cosine(left: np.ndarray, right: np.ndarray) -> float:
    return float(left @ right / max(np.linalg.norm(left) * np.linalg.norm(right), 1e-12))


def random_order(past: Sequence[Thread], seed: int) -> ThreadScorer:
    random = np.random.default_rng(seed)
    return lambda thread: random.random(len(all_answers(thread))).tolist()


def earliest_first(past: Sequence[Thread], seed: int) -> ThreadScorer:
    return lambda thread: (-np.argsort(in_posting_order(thread, all_answers(thread)))).tolist()


def bag_of_words(past: Sequence[Thread], seed: int) -> ThreadScorer:
    def score(thread: Thread) -> list[float]:
        bags = [Counter(question_words(thread)), *(Counter(answer_words(a.text)) for a in all_answers(thread))]
        words = sorted(set().union(*bags))
        question, *answers = np.array([[bag[word] for word in words] for bag in bags], float)
        return [_cosine(question, answer) for answer in answers]

    return score


def doc2vec(past: Sequence[Thread], seed: int) -> ThreadScorer:
    """The distributed bag of words. New texts are inferred with the word weights fixed."""
    require("train", "gensim")
    from gensim.models.doc2vec import Doc2Vec, TaggedDocument

    documents = [TaggedDocument(text, [number]) for number, text in enumerate(community_texts(past))]
    model = Doc2Vec(documents, dm=0, vector_size=_SIZE, min_count=2, epochs=10, workers=1, seed=seed)

    def score(thread: Thread) -> list[float]:
        question = model.infer_vector(question_words(thread))
        return [_cosine(question, model.infer_vector(answer_words(a.text))) for a in all_answers(thread)]

    return score


def graph_vectors(past: Sequence[Thread], seed: int) -> ThreadScorer:
    """DeepWalk on the past network. A new post is no node of it, so its author's node stands in."""
    network = Network(past, Social(past, None, 1).follows)
    names = list(map(str, range(network.first_user + len(network.users))))
    vectors = deepwalk(network.graph, names, _SIZE, rounds=3, length=20, seed=seed)
    nobody = np.zeros(_SIZE)
    people = {user: vectors.get(str(network.first_user + row), nobody) for row, user in enumerate(network.users)}
    random = np.random.default_rng(seed)

    def score(thread: Thread) -> list[float]:
        asker = people.get(thread.asker or "", nobody)
        cosines = [_cosine(asker, people.get(answer.user or "", nobody)) for answer in all_answers(thread)]
        # Most askers are new, which ties all their answers; chance then decides.
        return (cosines + 1e-9 * random.random(len(cosines))).tolist()

    return score


BASELINES = {
    "random": random_order,
    "earliest-first": earliest_first,
    "bow": bag_of_words,
    "doc2vec": doc2vec,
    "deepwalk": graph_vectors,
}
ALWAYS = ("random", "earliest-first")
