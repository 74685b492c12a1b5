"""CRMNL (Lu and Kong, 2017): LSTMs over questions, answers and users, trained on windows of random walks."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from cqa_runtime.answers.inputs import text_inputs
from cqa_runtime.networks.encoders import unit_rows, with_weights
from cqa_runtime.posts.threads import Answer
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import SocialAnswerModel
from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.vocabulary import PADDING
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, fit, weights_of
from cqa_train.pairwise.answer_task import WHO, AnswerTask, all_answers, answer_rows
from cqa_train.pairwise.pairs import padded, split_paired, trim, votes_of
from cqa_train.pairwise.social import Network, Social
from cqa_train.settings import Count, NonNegative, Positive
from cqa_train.vectors.words import WordSettings, community_texts, word_table

_USERS_PER_BATCH = 512
_NO_USER = 0


class Settings(WordSettings, kw_only=True, frozen=True):
    optimiser: Literal["adam", "sgd"] = "sgd"
    learning_rate: Positive = 3.0
    weight_decay: NonNegative = 2e-5  # The gradient of the L2 term, so twice the paper's lambda.
    batch_size: Count = 32
    dimensions: Count = 64
    margin: Positive = 0.1
    user_weight: NonNegative = 0.01
    window: Count = 6  # Steps in all, half to each side of the question.
    walks: Count = 3  # Windows drawn per question.
    social: bool = True  # False leaves out the asker's vector, the user term and the follow edges.
    users: str | None = None


class Crmnl(nn.Module):
    """The match of each answer with its question, joined with the asker's vector."""

    def __init__(self, words: int, word_size: int, size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, word_size, padding_idx=PADDING)
        self.q_lstm, self.a_lstm, self.u_lstm = (nn.LSTM(word_size, size, batch_first=True) for _ in range(3))
        self.join = nn.Linear(2 * size, size)

    def read(self, lstm: nn.LSTM, tokens: Tensor) -> Tensor:
        """The mean of the states over a text's own words. Padding comes after them, so it changes nothing."""
        present = (tokens != PADDING)[..., None]
        states, _ = lstm(self.embedding(tokens))
        return (states * present).sum(1) / present.sum(1).clamp(min=1)

    def forward(
        self, question_tokens: Tensor, answer_tokens: Tensor, answer_thread: Tensor, asker_context: Tensor
    ) -> Tensor:
        with_asker = torch.cat([self.read(self.q_lstm, question_tokens), asker_context], 1)
        questions, answers = unit_rows(self.join(with_asker)), unit_rows(self.read(self.a_lstm, answer_tokens))
        return (questions[answer_thread] * answers).sum(1)


def user_distance(vectors: Tensor, present: Tensor) -> Tensor:
    """For each window, the sum of squared distances over all ordered pairs of its users."""
    squares = (vectors[:, :, None] - vectors[:, None]).square().sum(3)
    return (squares * (present[:, :, None] & present[:, None])).sum((1, 2))


class Windows(AnswerTask):
    """A training group is the answers of one question that fell in one window, which has users too."""

    ranker: Crmnl
    user_weight = 0.0

    def run(self, inputs: Mapping[str, Tensor]) -> Tensor:
        texts = dict(inputs)
        context = self.ranker.read(self.ranker.u_lstm, texts.pop("asker_tokens"))
        return self.ranker(**texts, asker_context=context)

    def forward(self, batch: Tensor) -> Tensor:
        loss = super().forward(batch)
        if not self.user_weight:
            return loss
        users = trim(self.get_buffer("window_users")[batch])
        tokens = trim(self.get_buffer("user_tokens")[users.flatten()])
        vectors = self.ranker.read(self.ranker.u_lstm, tokens).view(*users.shape, -1)
        return loss + self.user_weight * user_distance(vectors, users != _NO_USER).mean()


def draw_windows(
    network: Network, settings: Settings, seed: int
) -> tuple[list[list[tuple[int, Answer]]], list[list[int]]]:
    """Of each window with a better and a worse answer to its question: those answers, and its users from 1."""
    random = np.random.default_rng(seed)
    centres = np.tile(np.arange(network.first_answer), settings.walks)
    steps = max(settings.window // 2, 1)
    sides = [network.graph.walks(centres, steps + 1, random)[:, 1:] for _ in range(2)]
    groups, users = [], []
    for centre, window in zip(centres.tolist(), np.hstack(sides).tolist(), strict=True):
        nodes = sorted(set(window))
        rows = [node - network.first_answer for node in nodes if network.first_answer <= node < network.first_user]
        own = [(row, network.answers[row]) for row in rows if network.answered[row] == centre]
        if len({votes_of(answer) for _, answer in own}) > 1:
            groups.append(own)
            users.append([node - network.first_user + 1 for node in nodes if node >= network.first_user] or [_NO_USER])
    return groups, users


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> SocialAnswerModel:
    train, dev = split_paired(corpus, all_answers, WHO)
    vocabulary, words = word_table(community_texts(corpus.threads), settings, options.seed)
    limit = settings.max_tokens
    social = Social(corpus.threads, settings.users, limit) if settings.social else Social([], None, limit)
    network = Network(train, social.follows)
    windows, window_users = draw_windows(network, settings, options.seed)
    if not windows:
        raise CqaError("no window of a walk holds a better and a worse answer to one question; raise the walks setting")
    ranker = Crmnl(len(words), settings.word_dimensions, settings.dimensions)
    ranker.embedding.weight.data.copy_(torch.from_numpy(words))
    inputs = text_inputs(train + dev, vocabulary, limit)
    inputs["asker_tokens"] = vocabulary.matrix(
        social.text(thread.asker, social.moment(thread)) if settings.social else [] for thread in train + dev
    )
    dev_groups = answer_rows(train + dev)[len(train) :]
    task = Windows(ranker, inputs, windows + dev_groups, len(windows), settings.margin)
    task.user_weight = settings.user_weight if settings.social else 0
    task.hold(
        window_users=padded(window_users, _NO_USER, np.int64),
        user_tokens=vocabulary.matrix([[], *map(social.text, network.users)]),
    )
    manifest = Manifest(method="crmnl", task="answers", training=fit(task, settings, options, "crmnl"))
    return SocialAnswerModel(
        manifest=manifest,
        vocabulary=vocabulary.words,
        history=corpus.history(),
        ranker=weights_of(ranker),
        authors=social.authors,
        contexts=_contexts(ranker, vocabulary.matrix(map(social.text, social.authors))),
    )


def load_ranker(run: SocialAnswerModel) -> nn.Module:
    weights = run.ranker
    words, size = weights["embedding.weight"].shape
    return with_weights(Crmnl(words, size, run.manifest.settings["dimensions"]), weights)


@torch.no_grad()
def _contexts(ranker: Crmnl, tokens: np.ndarray) -> np.ndarray:
    """The model keeps each person's U-LSTM vector, and not the text it came from."""
    if not len(tokens):
        return np.zeros((0, ranker.u_lstm.hidden_size), np.float32)
    batches = torch.from_numpy(tokens).split(_USERS_PER_BATCH)
    return torch.cat([ranker.read(ranker.u_lstm, batch) for batch in batches]).numpy()
