"""Q-USER-CNN (Zheng, Zhai and Zhang, 2018): the cosine of a question's CNN encoding and a user's vector."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.networks.encoders import load_encoder
from cqa_runtime.posts.threads import Answer, Thread, helpful_answers
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import ExpertModel, UserMatrix
from cqa_runtime.support.console import log
from cqa_runtime.text.tokeniser import question_words
from cqa_runtime.text.vocabulary import Vocabulary
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, Task, fit, weights_of
from cqa_train.pairwise.cnn import CnnSettings, TrainingCnn
from cqa_train.pairwise.pairs import (
    ordered_pairs,
    padded,
    pair_accuracy,
    pair_hinge,
    split_paired,
    spread,
    trim,
    votes_of,
)
from cqa_train.settings import Count
from cqa_train.vectors.files import read_vectors, starting_table, write_vectors
from cqa_train.vectors.walks import Graph, deepwalk
from cqa_train.vectors.words import community_texts, word_table

_MOST_ALONGSIDE = 50  # Edges grow with the square of a thread's answerers.


class Settings(CnnSettings, kw_only=True, frozen=True):
    user_vectors: str = "deepwalk"  # Or "random", or the path of a vectors file.
    walks: Count = 10
    walk_length: Count = 40


class QUserCnn(Task):
    mixed_precision = True
    tokens: Tensor
    answerers: Tensor
    votes: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        people: np.ndarray,
        tokens: np.ndarray,
        answerers: np.ndarray,
        votes: np.ndarray,
        examples: int,
        margin: float,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.people = nn.Parameter(torch.tensor(people))
        self.hold(tokens=tokens, answerers=answerers, votes=votes)
        self.examples, self.margin = examples, margin
        self.lengths = np.count_nonzero(tokens[:examples], axis=1)
        self.pairs_per_thread = int(ordered_pairs(self.votes[:examples]).sum()) / examples

    def cosines(self, batch: Tensor) -> Tensor:
        """A question is encoded once for all of its pairs."""
        people = functional.normalize(functional.embedding(self.answerers[batch], self.people), dim=-1)
        return (people * self.encoder(trim(self.tokens[batch]))[:, None]).sum(2)

    def forward(self, batch: Tensor) -> Tensor:
        return pair_hinge(self.cosines(batch), self.votes[batch], self.margin).mean() / self.pairs_per_thread

    def dev_score(self) -> float | None:
        return pair_accuracy(self.cosines, self.votes, self.examples)


def contenders(thread: Thread) -> list[Answer]:
    """Each helper's best answer."""
    worst_first = sorted(helpful_answers(thread), key=votes_of)
    best_of_each = {answer.user: answer for answer in worst_first}
    return spread(list(best_of_each.values()))


def build_task(corpus: Corpus, settings: Settings, seed: int) -> tuple[QUserCnn, Vocabulary, list[str]]:
    users = sorted({answer.user or "" for thread in corpus.threads for answer in helpful_answers(thread)})
    train, dev = split_paired(corpus.settled(), contenders, "answerers besides the asker")
    # Each has its own stream of chance, and their kernels let go of Python's lock.
    with ThreadPoolExecutor(1) as beside:
        word_job = beside.submit(word_table, community_texts(corpus.threads), settings, seed)
        people = _user_table(corpus.threads, users, settings, seed)
        vocabulary, words = word_job.result()
    rows = {user: row for row, user in enumerate(users)}
    answers = list(map(contenders, train + dev))
    task = QUserCnn(
        TrainingCnn(words, settings),
        people,
        vocabulary.matrix([question_words(thread, settings.max_tokens) for thread in train + dev]),
        padded([[rows[answer.user or ""] for answer in row] for row in answers], 0, np.int64),
        padded([list(map(votes_of, row)) for row in answers], np.nan),
        len(train),
        settings.margin,
    )
    return task, vocabulary, users


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> ExpertModel:
    task, vocabulary, users = build_task(corpus, settings, options.seed)
    manifest = Manifest(method="q-user-cnn", encoder="cnn", training=fit(task, settings, options, "q-user-cnn"))
    return ExpertModel(
        manifest=manifest,
        vocabulary=vocabulary.words,
        history=corpus.history(),
        encoder=weights_of(task.encoder),
        users=UserMatrix.of_directions(users, task.people.detach().numpy()),
    )


def deploy(run: ExpertModel) -> ExpertModel:
    """Training has made its user matrix already."""
    return run


def reference(run: ExpertModel, deployed: ExpertModel, questions: Sequence[Thread]) -> np.ndarray:
    """[question, user] scores by the torch model."""
    words = [question_words(question, run.manifest.settings["max_tokens"]) for question in questions]
    encodings = load_encoder(run)(torch.from_numpy(Vocabulary(deployed.vocabulary).matrix(words)))
    return (encodings @ functional.normalize(torch.tensor(run.users.vectors)).T).numpy()


def social_edges(threads: Sequence[Thread]) -> Iterator[tuple[str, str]]:
    """Who answered whom, and who answered alongside whom."""
    for thread in threads:
        helpers = [answer.user or "" for answer in helpful_answers(thread)]
        if thread.asker:
            yield from ((thread.asker, helper) for helper in helpers)
        # By name, so that the graph does not depend on votes.
        yield from combinations(sorted(set(helpers))[:_MOST_ALONGSIDE], 2)


def _user_table(threads: Sequence[Thread], users: list[str], settings: Settings, seed: int) -> np.ndarray:
    source, size = settings.user_vectors, settings.dimensions
    log.info("User vectors (%s) for %d answerers.", source, len(users))
    if source == "deepwalk":
        edges = sorted(social_edges(threads))
        names = sorted(set(users).union(*edges))
        nodes = {name: node for node, name in enumerate(names)}
        graph = Graph(len(names), ((nodes[one], nodes[other]) for one, other in edges))
        vectors = deepwalk(graph, names, size, settings.walks, settings.walk_length, seed)
    else:
        vectors = {} if source == "random" else read_vectors(Path(source), set(users), size)
    table = starting_table(users, vectors, size, seed)
    if settings.save_vectors:
        write_vectors(Path(settings.save_vectors, "users.txt"), users, table)
    return table
