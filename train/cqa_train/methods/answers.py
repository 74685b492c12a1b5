"""Our own answer ranker: a small network over what is known when an answer is posted, plus its words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.answers.bags import Bags, Lexicon
from cqa_runtime.answers.features import FEATURES, PRETRAINED_FEATURES, AnswerFeatures
from cqa_runtime.answers.inputs import Inputs, feature_inputs
from cqa_runtime.answers.records import Records
from cqa_runtime.answers.words import WordReader
from cqa_runtime.networks.encoders import unit_rows, with_weights
from cqa_runtime.posts.threads import Thread, merit
from cqa_runtime.store.manifest import Manifest, Signals
from cqa_runtime.store.model import FeatureAnswerModel
from cqa_runtime.text.tokeniser import question_text, strip_markup, tokenise
from cqa_runtime.text.vocabulary import PADDING, UNKNOWN
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, fit, weights_of
from cqa_train.pairwise.answer_task import WHO, AnswerTask, all_answers, answer_rows
from cqa_train.pairwise.pairs import dev_batches, ordered_pairs, split_paired
from cqa_train.ranking import standardiser
from cqa_train.settings import Count, NonNegative, Positive, Share
from cqa_train.vectors.distilling import distil
from cqa_train.vectors.pretrained import AUTO, SentenceEncoder, choose_encoder
from cqa_train.vectors.words import WordSettings, community_texts, word_table

_WIDEST_FEATURE = 5  # In standard deviations.
_TEXT_SCALE = 3  # How much the text counts, beside features whose spread is 1.
_SHORT_TEXT_WORDS = 5  # Added to a text's count of words, so that a lone word does not decide too much.
_DIRECT_TEXT_PENALTY = 3  # Times the network's penalty.

_DISTILLED_DIMENSIONS = 128
_DISTILLING_RIDGE = 5.0  # With less, the vectors fit the texts that they were made from better than new ones.
_WORDS_ENCODED = 400_000  # In all. This bounds the encoder's work on a large history.
_WORDS_PER_TEXT = 96  # About as many as the encoder reads.


class Settings(WordSettings, kw_only=True, frozen=True):
    epochs: Count = 30
    patience: Count = 10
    batch_size: Count = 32
    learning_rate: Positive = 3e-3
    rate_decay: Positive = 0.9
    weight_decay: NonNegative = 0.01
    max_tokens: Count = 200
    word_dimensions: Count = 64
    pretrained: str = AUTO  # Or "none", a folder, or a name on the model hub.
    units: Count = 128
    dropout: Share = 0.3
    # L2 penalties over the whole training set, so that they matter less as it grows.
    word_penalty: NonNegative = 10.0
    network_penalty: NonNegative = 2.0


class Ranker(nn.Module):
    """Each answer is scored by itself, so a later answer never changes an earlier one's score.

    `width` counts all that the layers read: the features, the mean word vector, and any meanings.
    """

    vectors: Tensor
    centre: Tensor
    inverse_spread: Tensor

    def __init__(self, vectors: np.ndarray, features: int, width: int, units: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.tensor(vectors))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("inverse_spread", torch.ones(features))
        self.words = nn.Parameter(torch.zeros(len(vectors), 1))
        self.direct = nn.Linear(width, 1, bias=False)
        self.thinned = nn.Dropout(dropout)
        self.deep = nn.Sequential(nn.Linear(width, units), nn.ReLU(), nn.Dropout(dropout), nn.Linear(units, 1))
        nn.init.zeros_(self.direct.weight)

    def forward(self, answer_features: Tensor, answer_tokens: Tensor, answer_meanings: Tensor | None = None) -> Tensor:
        features = ((answer_features - self.centre) * self.inverse_spread).clamp(-_WIDEST_FEATURE, _WIDEST_FEATURE)
        mean_word = unit_rows(functional.embedding(answer_tokens, self.vectors).sum(1))
        meanings = [] if answer_meanings is None else [_TEXT_SCALE * answer_meanings]
        inputs = torch.cat([features, _TEXT_SCALE * mean_word, *meanings], 1)
        layers = self.direct(inputs) + self.deep(self.thinned(inputs))

        present = answer_tokens != PADDING
        word_weights = functional.embedding(answer_tokens, self.words).squeeze(2) * present
        wording = word_weights.sum(1) / (present.sum(1) + _SHORT_TEXT_WORDS).sqrt()
        return layers.squeeze(1) + _TEXT_SCALE * wording

    def network_size(self) -> Tensor:
        """The sum of the squared weights, but for the direct ones of the features, which are too few to overfit."""
        direct_text = self.direct.weight[:, len(self.centre) :].square().sum()
        deep = sum(layer.weight.square().sum() for layer in self.deep if isinstance(layer, nn.Linear))
        return _DIRECT_TEXT_PENALTY * direct_text + deep


def pair_logistic(scores: Tensor, votes: Tensor) -> Tensor:
    """For each thread, the mean of log(1 + exp(worse's score - better's score)) over its pairs."""
    pairs = ordered_pairs(votes)
    losses = functional.softplus(scores[:, None, :] - scores[:, :, None]) * pairs
    return losses.sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)


def standing_logistic(scores: Tensor, votes: Tensor) -> Tensor:
    """For each thread, the mean cross-entropy with where its answers stand, from 0 for the worst to 1 for the best."""
    present = ~votes.isnan()
    worst = votes.nan_to_num(torch.inf).amin(1, keepdim=True)
    best = votes.nan_to_num(-torch.inf).amax(1, keepdim=True)
    standing = ((votes - worst) / (best - worst)).nan_to_num()
    losses = functional.binary_cross_entropy_with_logits(scores, standing, reduction="none")
    return (losses * present).sum(1) / present.sum(1)


class _Threads(AnswerTask):
    ranker: Ranker
    settings: Settings
    lengths: np.ndarray

    def forward(self, batch: Tensor) -> Tensor:
        scores, votes = self.scores(batch), self.votes[batch]
        losses = pair_logistic(scores, votes) + standing_logistic(scores, votes)
        # Every answer counts alike, however long its thread.
        weights = (~votes.isnan()).sum(1) / float(self.lengths.mean())
        penalty = self.settings.word_penalty * self.ranker.words.square().sum()
        penalty = penalty + self.settings.network_penalty * self.ranker.network_size()
        return (weights * losses).mean() + penalty / self.examples

    def dev_score(self) -> float | None:
        batches = dev_batches(self.votes, self.examples)
        losses = [pair_logistic(self.scores(batch), self.votes[batch]) for batch in batches]
        return -float(torch.cat(losses).mean()) if losses else None


def fit_method(corpus: Corpus, settings: Settings, options: Options) -> FeatureAnswerModel:
    train, dev = split_paired(corpus, all_answers, WHO)
    encoder = choose_encoder(settings.pretrained, corpus.threads)
    lexicon, names = _community_lexicon(corpus.threads, settings, options.seed), list(FEATURES)
    provenance = encoder and encoder.provenance
    if encoder:
        lexicon = lexicon._replace(distilled=_distilled(encoder, corpus.threads, lexicon, options.seed))
        names += PRETRAINED_FEATURES
    history = corpus.history()
    inputs = feature_inputs(train + dev, AnswerFeatures(names, lexicon, Records(history), settings.max_tokens))
    ranker = _new_ranker(lexicon, inputs, settings)
    task = _Threads(ranker, inputs, answer_rows(train + dev), len(train), margin=0, worth=merit)
    task.settings = settings
    # A checkpoint from before the encoder could be fetched, or from another revision of it, fits other inputs.
    options = replace(options, fingerprint=f"{options.fingerprint} {provenance}")
    training = fit(task, settings, options, "answers") | {"pretrained": provenance}
    return FeatureAnswerModel(
        manifest=Manifest(method="answers", task="answers", signals=Signals(answer_features=names), training=training),
        vocabulary=lexicon.vocabulary.words,
        history=history,
        ranker=weights_of(ranker),
        idf=lexicon.idf,
        distilled=lexicon.distilled,
    )


def load_ranker(run: FeatureAnswerModel) -> nn.Module:
    weights = run.ranker
    units, width = weights["deep.0.weight"].shape
    return with_weights(Ranker(weights["vectors"], len(weights["centre"]), width, units), weights)


def _new_ranker(lexicon: Lexicon, inputs: Inputs, settings: Settings) -> Ranker:
    features = inputs["answer_features"]
    meanings = inputs["answer_meanings"].shape[1] if "answer_meanings" in inputs else 0
    width = features.shape[1] + settings.word_dimensions + meanings
    ranker = Ranker(lexicon.vectors, features.shape[1], width, settings.units, settings.dropout)
    ranker.centre, ranker.inverse_spread = standardiser(features)
    return ranker


def _community_lexicon(threads: Sequence[Thread], settings: Settings, seed: int) -> Lexicon:
    texts = community_texts(threads)
    vocabulary, vectors = word_table(texts, settings, seed)
    rows, _ = vocabulary.flat(list(set(text)) for text in texts)
    idf = np.log((len(texts) + 1) / (np.bincount(rows, minlength=len(vocabulary)) + 1)).astype(np.float32)
    # Word2Vec's vectors share a large common part, which would make all texts look alike.
    vectors -= np.average(vectors, axis=0, weights=np.exp(-idf))
    vectors[: UNKNOWN + 1] = 0
    return Lexicon(vocabulary, idf, vectors)


def _distilled(encoder: SentenceEncoder, threads: Sequence[Thread], lexicon: Lexicon, seed: int) -> np.ndarray:
    """Term vectors that imitate the encoder, fitted on a sample of the questions and answers."""
    texts: list[str] = []
    words = 0
    for place in np.random.default_rng(seed).permutation(len(threads)):
        thread = threads[place]
        posts = [question_text(thread), *(strip_markup(answer.text) for answer in thread.answers if answer.text)]
        texts += posts
        words += sum(len(tokenise(text, _WORDS_PER_TEXT)) for text in posts)
        if words > _WORDS_ENCODED:
            break
    bags = Bags(WordReader(lexicon.vocabulary)(texts), lexicon, _WORDS_PER_TEXT).rows
    encodings = encoder.encode(texts)
    vectors = distil(encoder, lexicon.vocabulary.words, bags, encodings, _DISTILLED_DIMENSIONS, _DISTILLING_RIDGE)
    return vectors.astype(np.float32)
