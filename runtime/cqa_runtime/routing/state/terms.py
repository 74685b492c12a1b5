"""Reduces a thread's text to the sets of terms that the history keeps."""

from collections.abc import Callable
from functools import partial

from cqa_runtime.posts.threads import Thread
from cqa_runtime.routing.state.answer_encoding import AnswerEncoder
from cqa_runtime.routing.state.keys import tag_terms
from cqa_runtime.store.history import stored_form
from cqa_runtime.store.model import Model, RouterModel
from cqa_runtime.store.tables import StoredThread
from cqa_runtime.text.tokeniser import question_words, tokenise
from cqa_runtime.text.vocabulary import Vocabulary


def storer_for(model: Model) -> Callable[[str, Thread], StoredThread]:
    """How this model keeps a thread, given its key. Only the router reads terms."""
    if not isinstance(model, RouterModel):
        return stored_form
    vocabulary, limit = Vocabulary(model.vocabulary), model.manifest.settings["max_tokens"]
    size = model.manifest.signals.answer_dimensions
    answers = AnswerEncoder(vocabulary, model.term_vectors[:, -size:], limit) if size else None
    return partial(stored_with_terms, vocabulary=vocabulary, limit=limit, answers=answers)


def stored_with_terms(
    key: str, thread: Thread, vocabulary: Vocabulary, limit: int, answers: AnswerEncoder | None = None
) -> StoredThread:
    stored, title = stored_form(key, thread), tokenise(thread.title or "", limit)
    if thread.title is not None:
        stored.title_terms = vocabulary.known(title)
    if thread.body is not None:
        stored.body_terms = vocabulary.known(question_words(thread, limit)[len(title) :])
    if thread.tags is not None:
        stored.tag_terms = vocabulary.known(tag_terms(thread.tags))
    if answers:
        stored.answers = [answers.stored(answer) for answer in thread.answers]
    return stored
