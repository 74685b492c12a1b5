"""Word2Vec, over words or over walks."""

from collections.abc import Iterable

from cqa_runtime.support.errors import require
from cqa_train.vectors.files import Vectors


def skipgram(sentences: Iterable[list[str]], size: int, epochs: int, min_count: int, seed: int) -> Vectors:
    require("word2vec", "gensim")
    from gensim.models import Word2Vec

    # gensim repeats exactly only with one worker.
    model = Word2Vec(vector_size=size, sg=1, window=5, min_count=min_count, workers=1, seed=seed)
    model.build_vocab(sentences)
    if len(model.wv) < 2:
        return {}
    model.train(sentences, total_examples=model.corpus_count, epochs=epochs)
    return dict(zip(model.wv.index_to_key, model.wv.vectors, strict=True))
