"""The fused step, which never builds the table of every question's score for every user.

A product in half precision gives a bound for each group of users. The groups with the highest bounds are scored again
in float32, and no one outside them scores more than the lowest of those bounds.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv

from cqa_runtime.backends.pytorch import kernels
from cqa_runtime.backends.pytorch.steps import BLOCK, Entries, Listed, Step

# Larger groups leave fewer bounds to choose among, but more users to score again.
_SMALL_GROUP, _LARGE_GROUP, _MANY_USERS = 32, 64, 250_000
_FEWEST_ROWS = 16  # That tl.dot takes.


class Shares(NamedTuple):
    """How much of the work one program of each kernel takes."""

    rows: int = 128
    slots: int = BLOCK
    entries: int = 32
    picks: int = 1


def rounding_error(depth: int) -> float:
    """The most by which the kernels' half and float32 products differ, for vectors no longer than 1.

    Rounding to half precision changes a number by at most 2**-11 of itself, and so a product by 2**-10. The second
    term covers subnormal numbers, and sums that a tensor core cuts off where it could round.
    """
    return 2**-10 + (depth + 8) * 2**-21


class FusedStep(Step):
    shares = Shares()

    def __init__(self, users: Tensor, vectors: Tensor, scale: Tensor) -> None:
        super().__init__(users, _padded(vectors), scale)
        self._half_vectors = self.vectors.half()
        self._raised_bias = torch.zeros_like(scale)
        self._depth = self.vectors.shape[1]
        self._group = _LARGE_GROUP if len(users) > _MANY_USERS else _SMALL_GROUP

    def set_bias(self, bias: Tensor) -> None:
        super().set_bias(bias)
        margin = self.scale.abs() * rounding_error(self._depth) + self.bias.abs() * 2**-21
        self._raised_bias.copy_(self.bias + margin)

    def cells(self, width: int, reach: int) -> int:
        return reach // self._group + min(width * self._group, reach)

    def __call__(self, encodings: Tensor, entries: Entries, width: int, reach: int) -> Listed:
        encodings = _padded(encodings)
        bounds = self.bounds(encodings, entries, reach)
        picked_bounds, groups = bounds.topk(min(width, bounds.shape[1]), sorted=False)
        scores, places = self._rescored(encodings, entries, groups).topk(width)
        slots = groups.gather(1, places // self._group) * self._group + places % self._group
        ceilings = scores[:, -1]
        if groups.shape[1] < bounds.shape[1]:
            ceilings = torch.maximum(ceilings, picked_bounds.amin(1))
        return Listed(slots, scores, ceilings)

    def bounds(self, encodings: Tensor, entries: Entries, reach: int) -> Tensor:
        """[question, group]"""
        questions, groups = len(encodings), reach // self._group
        bounds = encodings.new_empty(questions, groups)
        rows = _FEWEST_ROWS if questions <= _FEWEST_ROWS else self.shares.rows
        kernels.bound_groups[(cdiv(questions, rows) * (reach // self.shares.slots),)](
            encodings.half(),
            self._half_vectors,
            self.scale,
            self._raised_bias,
            bounds,
            questions,
            groups,
            DEPTH=self._depth,
            GROUP=self._group,
            ROWS=rows,
            SLOTS=self.shares.slots,
            enable_fp_fusion=True,
        )
        kernels.raise_bounds[(cdiv(len(entries.values), self.shares.entries),)](
            encodings,
            self.vectors,
            self.scale,
            self._raised_bias,
            entries.rows,
            entries.slots,
            entries.values,
            bounds,
            len(entries.values),
            groups,
            DEPTH=self._depth,
            GROUP=self._group,
            ENTRIES=self.shares.entries,
            enable_fp_fusion=True,
        )
        return bounds

    def _rescored(self, encodings: Tensor, entries: Entries, groups: Tensor) -> Tensor:
        questions, width = groups.shape
        scores = encodings.new_empty(questions, width * self._group)
        kernels.rescore_groups[(cdiv(groups.numel(), self.shares.picks),)](
            encodings,
            self.vectors,
            self.scale,
            self.bias,
            self.users,
            entries.starts,
            entries.users,
            entries.values,
            groups.contiguous(),
            scores,
            groups.numel(),
            width,
            DEPTH=self._depth,
            GROUP=self._group,
            PICKS=self.shares.picks,
            enable_fp_fusion=True,
        )
        return scores


def _padded(vectors: Tensor) -> Tensor:
    spare = -vectors.shape[1] % kernels.COLUMNS.value
    return (functional.pad(vectors, (0, spare)) if spare else vectors).contiguous()
