"""Turns threads into the inputs of an answer ranker. Training and scoring both use this.

An input whose name starts with "answer" has a row per answer, and the others a row per thread.
"""

from collections.abc import Sequence

import numpy as np

from cqa_runtime.answers.bags import Lexicon
from cqa_runtime.answers.features import AnswerFeatures
from cqa_runtime.answers.records import Records
from cqa_runtime.posts.threads import Thread, named_answers
from cqa_runtime.store.model import AnswerModel, FeatureAnswerModel, SocialAnswerModel
from cqa_runtime.text.tokeniser import answer_words, question_words
from cqa_runtime.text.vocabulary import Vocabulary

Inputs = dict[str, np.ndarray]

_THREADS_AT_ONCE = 256


def text_inputs(threads: Sequence[Thread], vocabulary: Vocabulary, limit: int) -> Inputs:
    answers = [named_answers(thread) for thread in threads]
    return {
        "question_tokens": vocabulary.matrix([question_words(thread, limit) for thread in threads]),
        "answer_tokens": vocabulary.matrix([answer_words(a.text, limit) for group in answers for _, a in group]),
        "answer_thread": np.repeat(np.arange(len(threads)), list(map(len, answers))),
    }


def feature_inputs(threads: Sequence[Thread], describe: AnswerFeatures) -> Inputs:
    answered = [thread for thread in threads if named_answers(thread)]
    batches = (answered[first : first + _THREADS_AT_ONCE] for first in range(0, len(answered), _THREADS_AT_ONCE))
    parts = list(map(describe, batches))
    return {name: _stacked([part[name] for part in parts]) for name in parts[0]}


def _stacked(matrices: list[np.ndarray]) -> np.ndarray:
    """One below another, padded to the widest."""
    width = max(matrix.shape[1] for matrix in matrices)
    return np.concatenate([np.pad(matrix, ((0, 0), (0, width - matrix.shape[1]))) for matrix in matrices])


class InputBuilder:
    def __init__(self, model: AnswerModel) -> None:
        self._model, self._vocabulary = model, Vocabulary(model.vocabulary)
        self._limit: int = model.manifest.settings["max_tokens"]
        self._describe = None
        if isinstance(model, FeatureAnswerModel):
            lexicon = Lexicon(self._vocabulary, model.idf, model.ranker["vectors"], model.distilled)
            names = model.manifest.signals.answer_features
            self._describe = AnswerFeatures(names, lexicon, Records(model.history), self._limit)
        if isinstance(model, SocialAnswerModel):
            self._authors = {user: row for row, user in enumerate(model.authors)}

    def __call__(self, threads: Sequence[Thread]) -> Inputs:
        """At least one of the threads must have an answer."""
        if self._describe is not None:
            return feature_inputs(threads, self._describe)
        inputs = text_inputs(threads, self._vocabulary, self._limit)
        if isinstance(self._model, SocialAnswerModel):
            inputs["asker_context"] = self._asker_contexts(self._model, threads)
        return inputs

    def _asker_contexts(self, model: SocialAnswerModel, threads: Sequence[Thread]) -> np.ndarray:
        contexts = np.zeros((len(threads), model.contexts.shape[1]), np.float32)
        from_posts = not model.manifest.settings.get("users")
        seen = model.history.has_seen(threads, model.manifest.latest_post)
        for row, thread in enumerate(threads):
            # The stored text of a seen thread's asker may include that very thread.
            if thread.asker in self._authors and not (from_posts and seen[row]):
                contexts[row] = model.contexts[self._authors[thread.asker]]
        return contexts
