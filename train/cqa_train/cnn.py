"""The first paper's CNN as it is trained: its settings, its starting weights and a faster backward pass."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.backends.pytorch.encoders import CnnEncoder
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
        super().__init__(
            words, size, settings.regions, settings.filters, settings.dimensions, settings.dropout
        )
        self.embedding.weight.data.copy_(torch.from_numpy(word_vectors))

    def pool(self, vectors: Tensor, convolution: nn.Module, masked: Tensor) -> Tensor:
        if not vectors.is_cpu:
            return super().pool(vectors, convolution, masked)
        weight = convolution.get_parameter("weight").transpose(1, 2).flatten(1)
        region, size = weight.shape[1] // vectors.shape[2], vectors.shape[2]
        windows = vectors.flatten(1).unfold(1, region * size, size).contiguous()
        best: Tensor = _BestWindow.apply(windows, weight, masked)
        return best + convolution.get_parameter("bias")


class _BestWindow(torch.autograd.Function):
    """Each filter's best product with any window.

    Only that one window gets a gradient, so the backward pass is two sparse sums in place of two convolutions.
    """

    @staticmethod
    def forward(context: Any, windows: Tensor, weight: Tensor, masked: Tensor) -> Tensor:
        texts, positions, _ = windows.shape
        flat = windows.flatten(0, 1)
        products = flat @ weight.T
        products.index_fill_(0, masked.flatten().nonzero()[:, 0], -torch.inf)
        # Pooling is vectorised over filters in this layout; `max` over positions is not.
        image = products.view(texts, positions, 1, -1).permute(0, 3, 1, 2)
        best, where = functional.max_pool2d(image, (positions, 1), return_indices=True)
        context.save_for_backward(flat, weight, where.flatten(1) + torch.arange(texts)[:, None] * positions)
        return best.flatten(1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        flat, weight, rows = (tensor.detach() for tensor in context.saved_tensors)
        for_weight = functional.embedding_bag(
            rows.T.contiguous(), flat, per_sample_weights=gradient.T.contiguous(), mode="sum"
        )
        # Dropout and the ReLU have zeroed most gradients.
        live = gradient.flatten().nonzero()[:, 0]
        live_rows, order = rows.flatten()[live].sort(stable=True)
        live, starts = live[order], torch.searchsorted(live_rows, torch.arange(len(flat)))
        for_windows = functional.embedding_bag(
            live % len(weight), weight, starts, per_sample_weights=gradient.flatten()[live], mode="sum"
        )
        return for_windows.view(len(rows), -1, flat.shape[1]), for_weight, None
