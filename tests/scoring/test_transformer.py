"""The transformer encoder on every back end, against the `transformers` library."""

import numpy as np
import pytest
import torch

from cqa_runtime.backends.base import Adjustments
from cqa_runtime.networks.encoders import load_encoder
from cqa_runtime.store import folder
from cqa_runtime.text.interleaving import interleaved
from scoring.small_transformer import MOST_PIECES, small_transformer

# The first piece has the id of our padding. The last question has more terms than the network has positions.
PIECES = [[0, 5, 9, 2], [7], list(range(20, 20 + MOST_PIECES)), [0, 33, 2]]
TERMS = np.array([np.pad(row, (0, 20 - len(row))) for row in ([9, 0, 4], [0], [3], range(2, 22))], np.int32)


def expected_encodings(encode):
    return np.array([encode(*question) for question in zip(PIECES, TERMS, strict=True)])


def test_padding_among_the_terms_does_not_lengthen_a_row():
    assert interleaved([[0, 5, 9]], np.array([[0, 0, 0, 4, 0, 7, 4, 0]])).tolist() == [[1, 7, 6, 4, 10, 4]]


def test_every_back_end_encodes_and_ranks(open_router, transformer_model, formula_model):
    expected = expected_encodings(small_transformer(formula_model, "bert")[1])
    backend, users = open_router(transformer_model).backend, transformer_model.users
    np.testing.assert_allclose(backend.encode(interleaved(PIECES, TERMS)), expected, atol=1e-5)
    scores = users.scale * (expected @ users.vectors.T) + users.bias
    alone = interleaved(PIECES[1:2], TERMS[1:2, :1])
    for tokens, rows in ((interleaved(PIECES, TERMS), slice(None)), (alone, slice(1, 2))):
        best = backend.top_k(tokens, Adjustments.none(len(tokens)), np.zeros(len(users.ids), bool), 5)
        assert best.users.tolist() == np.argsort(-scores[rows])[:, :5].tolist()


@pytest.mark.parametrize("family, pools_first_piece", [("bert", True), ("xlm-roberta", False)])
def test_other_families_and_poolings_also_when_stored_and_in_half(formula_model, family, pools_first_piece, tmp_path):
    model, encode = small_transformer(formula_model, family, pools_first_piece)
    with folder.locked(tmp_path / "model") as path:
        folder.save(model, path)
    encoder, tokens = load_encoder(folder.load(path)).requires_grad_(False), torch.tensor(interleaved(PIECES, TERMS))
    np.testing.assert_allclose(encoder(tokens), expected_encodings(encode), atol=1e-5)
    np.testing.assert_allclose(encoder.half()(tokens), expected_encodings(encode), atol=5e-3)
