"""A Q-USER-CNN model with random weights, and titles for it, for benchmarks that must need no data."""

import numpy as np

from cqa_runtime.store.history import History
from cqa_runtime.store.manifest import Manifest
from cqa_runtime.store.model import ExpertModel, UserMatrix

_REGIONS, _WORD_SIZE, _SIZE = [2, 3, 4, 5], 100, 200
_FEWEST_WORDS, _MOST_WORDS = 4, 16


def made_up_model(users, words, filters):
    """The encoder is the same for any number of users."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    embedding, pooled = normal(words, _WORD_SIZE), filters * len(_REGIONS)
    embedding[0] = 0
    encoder = {"embedding.weight": embedding, "dense.weight": normal(_SIZE, pooled) / pooled**0.5}
    encoder["dense.bias"] = np.zeros(_SIZE, np.float32)
    for index, region in enumerate(_REGIONS):
        encoder[f"filters.{index}.weight"] = normal(filters, _WORD_SIZE, region) / (_WORD_SIZE * region) ** 0.5
        # With few filters firing for any title, encodings differ enough that each has its own experts.
        encoder[f"filters.{index}.bias"] = np.full(filters, -1, np.float32)
    settings = {"regions": _REGIONS, "max_tokens": 50}
    return ExpertModel(
        manifest=Manifest(format="cqa-model", method="q-user-cnn", encoder="cnn", settings=settings),
        vocabulary=["<pad>", "<unknown>", *(f"w{row}" for row in range(2, words))],
        history=History(),
        encoder=encoder,
        users=UserMatrix.of_directions([f"u{row:07}" for row in range(users)], normal(users, _SIZE)),
    )


def made_up_titles(count, words):
    """Records whose words follow Zipf's law."""
    random = np.random.default_rng(0)
    for length in random.integers(_FEWEST_WORDS, _MOST_WORDS + 1, count):
        rows = 1 + (words - 1) ** random.random(length)
        yield {"title": " ".join(f"w{row}" for row in rows.astype(int))}
