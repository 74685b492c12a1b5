"""The first paper's CNN as it is trained: its settings, its starting weights and a faster backward pass."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.networks.encoders import CnnEncoder
from cqa_train.settings import Count, Positive, Share
from cqa_train.vectors.words import WordSettings


class CnnSettings(WordSettings, kw_only=True, frozen=True):
    regions: Annotated[Sequence[Count], msgspec.Meta(min_length=1)] = (2, 3, 4, 5)
    filters: Count = 500
    dimensions: Count = 200
    dropout: Share = 0.5
    margin: Positive = 0.1
    learning_rate: Positive = 3e-4


class TrainingCnn(CnnEncoder):
    def __init__(self, word_vectors: np.ndarray, settings: CnnSettings) -> None:
        words, size = word_vectors.shape
        super().__init__(words, size, settings.regions, settings.filters, settings.dimensions, settings.dropout)
        self.embedding.weight.data.copy_(torch.from_numpy(word_vectors))

    def pool(self, vectors: Tensor, convolution: nn.Module, masked: Tensor) -> Tensor:
        if not vectors.is_cpu:
            return super().pool(vectors, convolution, masked)
        best: Tensor = _BestWindow.apply(vectors, convolution.get_parameter("weight"), masked)
        return best + convolution.get_parameter("bias")


class _BestWindow(torch.autograd.Function):
    """Each filter's best product with any window.

    Only that one window gets a gradient, so the backward pass is two sparse sums in place of two convolutions.
    """

    @staticmethod
    def forward(context: Any, vectors: Tensor, weight: Tensor, masked: Tensor) -> Tensor:
        texts, length, _ = vectors.shape
        # With filters as the last axis in memory, both the convolution and the pooling are vectorised over them.
        products = functional.conv2d(vectors[:, :, None].permute(0, 3, 1, 2), weight[..., None])
        products.permute(0, 2, 3, 1)[masked.nonzero(as_tuple=True)] = -torch.inf
        best, starts = functional.max_pool2d(products, (products.shape[2], 1), return_indices=True)
        text_starts = torch.arange(texts)[:, None] * length  # Among the words of all the texts.
        context.save_for_backward(vectors, weight, starts.flatten(1) + text_starts)
        return best.flatten(1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, weight, starts = (tensor.detach() for tensor in context.saved_tensors)
        words, filters = vectors.flatten(0, 1), len(weight)
        # Dropout and the ReLU have zeroed most gradients.
        which, texts = gradient.T.nonzero(as_tuple=True)
        rows, live = starts[texts, which], gradient[texts, which]
        order = rows.argsort(stable=True)
        by_filter, by_row = _bag_starts(which, filters), _bag_starts(rows, len(words))
        sorted_filters, sorted_live = which[order], live[order]
        for_words, for_weight = torch.zeros_like(words), []
        for offset, column in enumerate(weight.permute(2, 0, 1).contiguous()):
            for_weight.append(_weighted_sums(words, rows + offset, by_filter, live))
            for_words[offset:] += _weighted_sums(column, sorted_filters, by_row, sorted_live)[: len(words) - offset]
        return for_words.view_as(vectors), torch.stack(for_weight, 2), None


def _bag_starts(bags: Tensor, count: int) -> Tensor:
    sizes = bags.bincount(minlength=count)
    return sizes.cumsum(0) - sizes


def _weighted_sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(rows, table, starts, per_sample_weights=weights, mode="sum")
