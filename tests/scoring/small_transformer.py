"""A transformer encoder with random weights, and what the `transformers` library makes of the same weights."""

from dataclasses import replace

import numpy as np
import torch

from cqa_runtime.networks.transformer import sentence_weights

MOST_PIECES = 12


def unit(vector):
    return vector / max(np.linalg.norm(vector), 1e-3)


def small_transformer(model, family, pools_first_piece=False):
    """The model with that encoder, and a function from one question's pieces and terms to its encoding."""
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    network = AutoModel.from_config(AutoConfig.for_model(family, vocab_size=70, **sizes)).eval().requires_grad_(False)
    for weight in network.parameters():
        weight += 0.3 * torch.randn_like(weight)
    random = np.random.default_rng(0)
    terms, weight, bias = (random.standard_normal(shape, np.float32) for shape in ((400, 14), (8, 16), 8))
    terms[:2] = 0  # Padding and unknown terms count for nothing.

    def encode(pieces, term_rows):
        states = network(torch.tensor([pieces])).last_hidden_state[0].numpy()
        pooled = unit(states[0] if pools_first_piece else states.mean(axis=0))
        return unit(np.r_[unit(terms[term_rows].sum(axis=0)), 1.5 * unit(weight @ pooled + bias / 4)])

    weights = {"embedding": terms} | sentence_weights(network, pools_first_piece, MOST_PIECES, weight, bias / 4, 1.5)
    return replace(model, encoder=weights).changed(encoder="transformer"), encode
