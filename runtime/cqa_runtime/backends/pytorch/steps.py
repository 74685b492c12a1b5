"""What a scoring step in torch takes and gives, and the plain one, which runs wherever torch does."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

# A search must reach a multiple of this many slots.
BLOCK = 128


class Entries(NamedTuple):
    """Adjustments on the device. Entries past the last of `starts` are padding, and all zero."""

    starts: Tensor
    rows: Tensor
    users: Tensor
    slots: Tensor
    values: Tensor


class Listed(NamedTuple):
    """A `Shortlist` on the device, by slot."""

    slots: Tensor
    scores: Tensor
    ceilings: Tensor


class Step(ABC):
    """Holds the user matrix by slot. A step never waits for the device, so that a CUDA graph can record it."""

    def __init__(self, users: Tensor, vectors: Tensor, scale: Tensor) -> None:
        self.users, self.vectors, self.scale = users, vectors, scale
        self.bias = torch.zeros_like(scale)

    def set_bias(self, bias: Tensor) -> None:
        """In place, since a recorded graph holds its address."""
        self.bias.copy_(bias)

    @abstractmethod
    def cells(self, width: int, reach: int) -> int:
        """How many numbers of working memory a question takes."""

    @abstractmethod
    def __call__(self, encodings: Tensor, entries: Entries, width: int, reach: int) -> Listed: ...


class DenseStep(Step):
    def cells(self, width: int, reach: int) -> int:
        return reach

    def __call__(self, encodings: Tensor, entries: Entries, width: int, reach: int) -> Listed:
        table = encodings @ self.vectors[:reach].T
        torch.addcmul(self.bias[:reach], table, self.scale[:reach], out=table)
        table.view(-1).index_add_(0, entries.rows.long() * reach + entries.slots, entries.values)
        scores, slots = table.topk(width)
        return Listed(slots, scores, scores[:, -1])
