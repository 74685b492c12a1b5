"""Q-A-CNN, the first paper's baseline: the cosine of a question's CNN encoding and an answer's."""

import numpy as np
from torch import Tensor, nn

from cqa_runtime.answers.inputs import text_inputs
from cqa_runtime.networks.encoders import CnnEncoder, with_weights
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import AnswerModel
from cqa_train.corpus import Corpus
from cqa_train.loop import Options, fit, weights_of
from cqa_train.pairwise.answer_task import WHO, AnswerTask, all_answers, answer_rows
from cqa_train.pairwise.cnn import CnnSettings, TrainingCnn
from cqa_train.pairwise.pairs import split_paired
from cqa_train.settings import build_settings
from cqa_train.vectors.words import community_texts, word_table

Settings = CnnSettings


class QaCnn(nn.Module):
    """The two CNNs have their own filters, and share the word vectors."""

    def __init__(self, questions: CnnEncoder, answers: CnnEncoder) -> None:
        super().__init__()
        self.questions, self.answers = questions, answers
        answers.embedding = questions.embedding

    def forward(self, question_tokens: Tensor, answer_tokens: Tensor, answer_thread: Tensor) -> Tensor:
        return (self.questions(question_tokens)[answer_thread] * self.answers(answer_tokens)).sum(1)


def build_ranker(words: np.ndarray, settings: CnnSettings) -> QaCnn:
    return QaCnn(TrainingCnn(words, settings), TrainingCnn(words, settings))


def fit_method(corpus: Corpus, settings: CnnSettings, options: Options) -> AnswerModel:
    train, dev = split_paired(corpus, all_answers, WHO)
    vocabulary, words = word_table(community_texts(corpus.threads), settings, options.seed)
    inputs = text_inputs(train + dev, vocabulary, settings.max_tokens)
    task = AnswerTask(build_ranker(words, settings), inputs, answer_rows(train + dev), len(train), settings.margin)
    task.mixed_precision = True
    manifest = Manifest(method="q-a-cnn", task="answers", training=fit(task, settings, options, "q-a-cnn"))
    weights = {name: array for name, array in weights_of(task.ranker).items() if "answers.embedding" not in name}
    return AnswerModel(manifest=manifest, vocabulary=vocabulary.words, history=corpus.history(), ranker=weights)


def load_ranker(run: AnswerModel) -> nn.Module:
    settings, weights = build_settings(CnnSettings, run.manifest.settings), dict(run.ranker)
    weights["answers.embedding.weight"] = table = weights["questions.embedding.weight"]
    shape = len(table), settings.word_dimensions, settings.regions, settings.filters, settings.dimensions
    return with_weights(QaCnn(CnnEncoder(*shape), CnnEncoder(*shape)), weights)
