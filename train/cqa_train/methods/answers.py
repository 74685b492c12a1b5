"""Our own answer ranker: a small network over what is known when an answer is posted, plus its words."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.answers.bags import Lexicon
from cqa_runtime.answers.features import FEATURES, AnswerFeatures
from cqa_runtime.answers.inputs import feature_inputs
from cqa_runtime.answers.records import Records
from cqa_runtime.networks.encoders import unit_rows, with_weights
from cqa_runtime.posts.threads import merit
from cqa_runtime.store.manifest import Manifest, Signals
from cqa_runtime.store.model import FeatureAnswerModel
from cqa_runtime.text.vocabulary import PADDING, UNKNOWN, Vocabulary
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, fit, weights_of
from cqa_train.pairwise.answer_task import WHO, AnswerTask, all_answers, answer_rows
from cqa_train.pairwise.pairs import ordered_pairs, split_paired
from cqa_train.ranking import standardiser
from cqa_train.settings import Count, NonNegative, Positive, Share
from cqa_train.vectors.words import WordSettings, community_texts, word_table

_DEV_BATCH = 256


class Settings(WordSettings, kw_only=True, frozen=True):
    epochs: Count = 20
    patience: Count = 4
    batch_size: Count = 32
    learning_rate: Positive = 3e-3
    rate_decay: Positive = 0.85
    weight_decay: NonNegative = 0.01
    max_tokens: Count = 200
    word_dimensions: Count = 64
    units: Count = 64
    dropout: Share = 0.3
    # L2 penalties over the whole training set, so that they matter less as it grows.
    word_penalty: NonNegative = 20.0
    network_penalty: NonNegative = 3.0


class Ranker(nn.Module):
    """Each answer is scored by itself, so a later answer never changes an earlier one's score."""

    vectors: Tensor
    centre: Tensor
    inverse_spread: Tensor

    def __init__(self, features: int, words: int, size: int, units: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(words, size))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("inverse_spread", torch.ones(features))
        self.words = nn.Parameter(torch.zeros(words, 1))
        self.direct = nn.Linear(features + size, 1, bias=False)
        self.deep = nn.Sequential(
            nn.Linear(features + size, units), nn.ReLU(), nn.Dropout(dropout), nn.Linear(units, 1)
        )
        nn.init.zeros_(self.direct.weight)

    def forward(self, answer_features: Tensor, answer_tokens: Tensor) -> Tensor:
        present = answer_tokens != PADDING
        meaning = unit_rows(functional.embedding(answer_tokens, self.vectors).sum(1))
        inputs = torch.cat([((answer_features - self.centre) * self.inverse_spread).clamp(-5, 5), 3 * meaning], 1)
        wording = (functional.embedding(answer_tokens, self.words)[..., 0] * present).sum(1)
        return (self.direct(inputs) + self.deep(inputs))[:, 0] + 3 * wording / (present.sum(1) + 5).sqrt()


def pair_logistic(scores: Tensor, votes: Tensor) -> Tensor:
    """For each thread, the mean of log(1 + exp(worse's score - better's score)) over its pairs."""
    pairs = ordered_pairs(votes)
    return (functional.softplus(scores[:, None, :] - scores[:, :, None]) * pairs).sum((1, 2)) / pairs.sum((1, 2)).clamp(
        min=1
    )


class _Threads(AnswerTask):
    ranker: Ranker
    settings: Settings

    def forward(self, batch: Tensor) -> Tensor:
        ranker, settings = self.ranker, self.settings
        layers = [layer.weight for layer in ranker.deep if isinstance(layer, nn.Linear)]
        network = sum(weight.square().sum() for weight in (*layers, 2 * ranker.direct.weight[0, len(ranker.centre) :]))
        penalty = settings.word_penalty * ranker.words.square().sum() + settings.network_penalty * network
        return pair_logistic(self.scores(batch), self.votes[batch]).mean() + penalty / self.examples

    def dev_score(self) -> float | None:
        dev = torch.arange(self.examples, len(self.votes), device=self.votes.device)
        losses = (pair_logistic(self.scores(batch), self.votes[batch]).sum() for batch in dev.split(_DEV_BATCH))
        return -float(sum(losses)) / len(dev) if len(dev) else None


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> FeatureAnswerModel:
    train, dev = split_paired(corpus, all_answers, WHO)
    vocabulary, vectors = word_table(corpus.threads, settings, options.seed)
    idf, history = _idf(corpus, vocabulary), corpus.history()
    # Word2Vec's vectors share a large common part, which would make all texts look alike.
    vectors -= np.average(vectors, axis=0, weights=np.exp(-idf))
    vectors[: UNKNOWN + 1] = 0
    names = list(FEATURES)
    describe = AnswerFeatures(names, Lexicon(vocabulary, idf, vectors), Records(history), settings.max_tokens)
    inputs = feature_inputs(train + dev, describe)
    ranker = Ranker(len(names), len(vectors), settings.word_dimensions, settings.units, settings.dropout)
    ranker.vectors = torch.from_numpy(vectors)
    ranker.centre, ranker.inverse_spread = standardiser(inputs["answer_features"])
    task = _Threads(ranker, inputs, answer_rows(train + dev), len(train), margin=0, worth=merit)
    task.settings = settings
    manifest = Manifest(
        method="answers",
        task="answers",
        signals=Signals(answer_features=names),
        training=fit(task, settings, options, "answers"),
    )
    return FeatureAnswerModel(
        manifest=manifest, vocabulary=vocabulary.words, history=history, ranker=weights_of(ranker), idf=idf
    )


def load_ranker(run: FeatureAnswerModel) -> nn.Module:
    weights = run.ranker
    words, size = weights["vectors"].shape
    return with_weights(Ranker(len(weights["centre"]), words, size, run.manifest.settings["units"]), weights)


def _idf(corpus: Corpus, vocabulary: Vocabulary) -> np.ndarray:
    texts = community_texts(corpus.threads)
    rows = [vocabulary.rows.get(word, UNKNOWN) for text in texts for word in set(text)]
    return np.log((len(texts) + 1) / (np.bincount(rows, minlength=len(vocabulary)) + 1)).astype(np.float32)
