"""The question encoders as torch modules: what is trained, exported to ONNX and run by the torch back end."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.networks.transformer import PREFIX, SentenceNetwork
from cqa_runtime.store.model import SMALLEST_NORM, ExpertModel
from cqa_runtime.text.interleaving import PIECE_COLUMNS, TERM_COLUMNS
from cqa_runtime.text.vocabulary import PADDING

M = TypeVar("M", bound=nn.Module)


def unit_rows(vectors: Tensor) -> Tensor:
    """In float32, since squares overflow half precision."""
    return functional.normalize(vectors.float(), dim=-1, eps=SMALLEST_NORM)


class CnnEncoder(nn.Module):
    """Convolutions over word vectors, ReLU, 1-max pooling and a dense layer.

    A text is padded up to the widest filter and no further: later windows are masked, so the padding that
    its batch adds cannot change it.
    """

    def __init__(
        self, words: int, word_size: int, regions: Sequence[int], filters: int, size: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.regions = tuple(regions)
        self.embedding = nn.Embedding(words, word_size, padding_idx=PADDING)
        self.filters = nn.ModuleList(nn.Conv1d(word_size, filters, region) for region in regions)
        self.dropout = nn.Dropout(dropout)
        self.dense = nn.Linear(filters * len(regions), size)

    def forward(self, tokens: Tensor) -> Tensor:
        widest = max(self.regions)
        tokens = functional.pad(tokens, (0, torch.sym_max(widest - tokens.shape[1], 0)))
        lengths = (tokens != PADDING).sum(1, keepdim=True).clamp(min=widest)
        past_end = torch.arange(tokens.shape[1], device=tokens.device) >= lengths
        vectors = self.embedding(tokens)
        pooled = [
            self.pool(vectors, convolution, past_end[:, region - 1 :])
            for region, convolution in zip(self.regions, self.filters, strict=True)
        ]
        return unit_rows(self.dense(self.dropout(torch.cat(pooled, 1).relu())))

    def pool(self, vectors: Tensor, convolution: nn.Module, masked: Tensor) -> Tensor:
        # A masked window counts as zero, which the ReLU after the maximum would yield anyway.
        return convolution(vectors.transpose(1, 2)).masked_fill(masked[:, None], 0).amax(2)


class WindowCnnEncoder(CnnEncoder):
    """The same, with each convolution as a matrix product.

    On a GPU, cuDNN would plan anew for each shape of batch on each thread, and by default it rounds to TF32.
    """

    def pool(self, vectors: Tensor, convolution: nn.Module, masked: Tensor) -> Tensor:
        weight, bias = convolution.get_parameter("weight"), convolution.get_parameter("bias")
        windows = vectors.unfold(1, weight.shape[2], 1).flatten(2)
        return functional.linear(windows, weight.flatten(1), bias).masked_fill_(masked[..., None], 0).amax(1)


class BagEncoder(nn.Module):
    """The sum of the terms' vectors, which carry their IDF."""

    def __init__(self, terms: int, size: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.zeros(terms, size))

    def forward(self, tokens: Tensor) -> Tensor:
        return unit_rows(functional.embedding(tokens, self.embedding).sum(1))


class TransformerEncoder(BagEncoder):
    """The terms' vector, and beside it a pretrained sentence encoder's."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(*weights["embedding"].shape)
        self.sentence = SentenceNetwork({name.removeprefix(PREFIX): array for name, array in weights.items()})

    def forward(self, tokens: Tensor) -> Tensor:
        terms = super().forward(tokens[:, TERM_COLUMNS])
        sentence = unit_rows(self.sentence(tokens[:, PIECE_COLUMNS])) * self.sentence.weight.float()
        return unit_rows(torch.cat([terms, sentence], 1))


def with_weights(module: M, weights: Mapping[str, np.ndarray]) -> M:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return module.eval()


def load_encoder(model: ExpertModel, cnn: type[CnnEncoder] = CnnEncoder) -> nn.Module:
    weights = model.encoder
    if model.manifest.encoder == "transformer":
        return with_weights(TransformerEncoder(weights), weights)
    if model.manifest.encoder == "bag":
        return with_weights(BagEncoder(*weights["embedding"].shape), weights)
    regions = model.manifest.settings["regions"]
    words, word_size = weights["embedding.weight"].shape
    size, pooled = weights["dense.weight"].shape
    return with_weights(cnn(words, word_size, regions, pooled // len(regions), size), weights)
