"""A pretrained sentence encoder of the BERT family, in plain operators that every back end has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.support.errors import CqaError
from cqa_runtime.text.vocabulary import PADDING

PREFIX = "sentence."  # Of its weights' names in a question encoder.
# Added to the attention that padding would get. Half precision holds it, and its exponential is zero.
_IGNORED = -1e4
# Each of a layer's modules, by its name in the `transformers` library.
_LAYER_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "merge": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "output_norm": "output.LayerNorm",
}


class _Layer(nn.Module):
    def __init__(self, size: int, inner_size: int, heads: int, epsilon: float) -> None:
        super().__init__()
        self.heads, self.head_size = heads, size // heads
        self.query, self.key, self.value, self.merge = (nn.Linear(size, size) for _ in range(4))
        self.widen, self.narrow = nn.Linear(size, inner_size), nn.Linear(inner_size, size)
        self.attention_norm, self.output_norm = nn.LayerNorm(size, epsilon), nn.LayerNorm(size, epsilon)

    def forward(self, states: Tensor, ignored: Tensor) -> Tensor:
        queries, keys, values = (
            linear(states).unflatten(2, (self.heads, self.head_size)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        attention = (queries * self.head_size**-0.5 @ keys.mT + ignored).softmax(3)
        attended = (attention @ values).transpose(1, 2).flatten(2)
        states = self.attention_norm(states + self.merge(attended))
        return self.output_norm(states + self.narrow(functional.gelu(self.widen(states))))


class SentenceNetwork(nn.Module):
    """Word pieces, each stored as its id plus one, to one vector a text. The sizes are those of `weights`."""

    weight: Tensor  # Of this vector beside the terms', both being of length 1.

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        for name in ("heads", "epsilon", "pools_first_piece", "weight"):
            self.register_buffer(name, torch.tensor(weights[name]))
        heads, epsilon = int(weights["heads"]), float(weights["epsilon"])
        self._pools_first_piece = bool(weights["pools_first_piece"])
        inner_size, size = weights["layers.0.widen.weight"].shape
        depth = sum(name.endswith(".widen.weight") for name in weights)
        self.pieces = nn.Parameter(torch.empty(weights["pieces"].shape))
        self.positions = nn.Parameter(torch.empty(weights["positions"].shape))
        self.norm = nn.LayerNorm(size, epsilon)
        self.layers = nn.ModuleList(_Layer(size, inner_size, heads, epsilon) for _ in range(depth))
        self.projection = nn.Linear(size, len(weights["projection.bias"]))

    def forward(self, pieces: Tensor) -> Tensor:
        # Past the last position there is only padding.
        pieces = pieces[:, : torch.sym_min(pieces.shape[1], len(self.positions))]
        positions = functional.embedding(torch.arange(pieces.shape[1], device=pieces.device), self.positions)
        states = self.norm(functional.embedding(pieces, self.pieces) + positions)
        is_padding = (pieces == PADDING).to(states.dtype)
        for layer in self.layers:
            states = layer(states, is_padding[:, None, None] * _IGNORED)
        # A sum points the same way as a mean.
        pooled = states[:, 0] if self._pools_first_piece else (states * (1 - is_padding[..., None])).float().sum(1)
        return self.projection(functional.normalize(pooled.float()).to(states.dtype))


def sentence_weights(
    network: Any,
    pools_first_piece: bool,
    most_pieces: int,
    projection_weight: np.ndarray,
    projection_bias: np.ndarray,
    sentence_weight: float,
) -> dict[str, np.ndarray]:
    """A question encoder's share of the weights, from a model of the `transformers` library.

    The projection is a linear layer, which is applied to the model's pooled vector once that has length 1.
    """
    config = network.config
    if config.model_type not in ("bert", "roberta", "xlm-roberta") or config.hidden_act != "gelu":
        raise CqaError(
            f"encoder=transformer takes BERT and RoBERTa models with GELU, and this one is {config.model_type}; "
            "choose another pretrained encoder, or the default encoder setting"
        )
    theirs = {name: tensor.float().cpu().numpy() for name, tensor in network.state_dict().items()}
    first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
    positions = theirs["embeddings.position_embeddings.weight"][first_position:][:most_pieces]
    ours = {
        "heads": np.array(config.num_attention_heads),
        "epsilon": np.array(config.layer_norm_eps, np.float32),
        "pools_first_piece": np.array(pools_first_piece),
        "weight": np.array(sentence_weight, np.float32),
        "pieces": np.pad(theirs["embeddings.word_embeddings.weight"], ((1, 0), (0, 0))),
        # A lone text is all of the first token type.
        "positions": positions + theirs["embeddings.token_type_embeddings.weight"][0],
        "projection.weight": projection_weight.astype(np.float32),
        "projection.bias": projection_bias.astype(np.float32),
    }
    modules = {"norm": "embeddings.LayerNorm"}
    for layer in range(config.num_hidden_layers):
        modules |= {f"layers.{layer}.{our}": f"encoder.layer.{layer}.{their}" for our, their in _LAYER_NAMES.items()}
    for our, their in modules.items():
        ours |= {f"{our}.{kind}": theirs[f"{their}.{kind}"] for kind in ("weight", "bias")}
    return {PREFIX + name: array for name, array in ours.items()}
