"""Words for the vocabulary of a small history, whose questions have too few of their own."""

from collections import Counter
from collections.abc import Sequence

from cqa_runtime.posts.threads import Thread
from cqa_runtime.text.tokeniser import answer_words, question_words, tokenise
from cqa_train.corpus import Corpus
from cqa_train.vectors.pretrained import ENGLISH_FUNCTION_WORDS, SentenceEncoder, is_english

_THREADS_WITH_ENOUGH_WORDS = 20_000
_MOST_ENGLISH_WORDS, _MOST_WORDS_OF_POSTS = 12_000, 20_000
_WORDS_PER_POST = 100


def borrowed_words(corpus: Corpus, encoder: SentenceEncoder | None) -> list[str]:
    """Even without an encoder there are the function words, which must not look strange in a small history."""
    if len(corpus.threads) >= _THREADS_WITH_ENOUGH_WORDS:
        return []
    if not is_english(corpus.threads):
        # A multilingual encoder's commonest words are mostly of other languages.
        return _words_of_posts(corpus.threads, encoder) if encoder else []
    common = encoder.common_words(_MOST_ENGLISH_WORDS) if encoder else []
    return list(dict.fromkeys([*sorted(ENGLISH_FUNCTION_WORDS), *common]))


def _words_of_posts(threads: Sequence[Thread], encoder: SentenceEncoder) -> list[str]:
    """Commonest first. Members' names are left out, and so is an unusual word in one thread, which may be a secret."""
    counts: Counter[str] = Counter()
    names: set[str | None] = set()
    for thread in threads:
        words = question_words(thread, _WORDS_PER_POST)
        names.update((thread.asker, thread.asker_handle, thread.asker_name))
        for answer in thread.answers:
            words += answer_words(answer.text, _WORDS_PER_POST)
            names.update((answer.user, answer.user_handle, answer.user_name))
        counts.update(dict.fromkeys(words, 1))
    in_names = {word for name in names if name for word in tokenise(name)}
    usable = (word for word, count in counts.most_common() if count > 1 or encoder.knows(word))
    return [word for word in usable if word not in in_names][:_MOST_WORDS_OF_POSTS]
