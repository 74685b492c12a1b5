"""The scoring step, written once: the torch back end calls it, and its ONNX export is what CUDA and TensorRT run."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cqa_runtime.backends.device import KEPT


class ScoringStep(nn.Module):
    """Scores one tile of users, whose first row is user `first`, and merges its best into those kept so far.

    In half precision, only the product that picks the tile's shortlist is rounded; the shortlist is then scored
    again in float32.
    """

    def __init__(self, half: bool = False) -> None:
        super().__init__()
        self.half_precision = half

    def forward(
        self,
        encodings: Tensor,
        users: Tensor,
        scale: Tensor,
        bias: Tensor,
        first: Tensor,
        rows: Tensor,
        adjusted: Tensor,
        values: Tensor,
        kept_scores: Tensor,
        kept_users: Tensor,
        places: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Row 0 is a spare question, which takes the adjustments that belong to other tiles.
        questions = functional.pad(encodings, (0, 0, 1, 0))
        if self.half_precision:
            rounded = (questions.half() @ users.half().T).float()
            scores = rounded * scale + bias
        else:
            scores = torch.addmm(bias, questions, (users * scale[:, None]).T)
        columns = adjusted - first
        inside = ((columns >= 0) & (columns < users.shape[0])).long()
        cells = (rows + 1) * inside, columns * inside
        # TensorRT's ScatterND cannot add, so each cell is read and then replaced.
        scores[cells] = scores[cells] + values
        best, columns = scores[1:].topk(KEPT)
        if self.half_precision:
            exact = (functional.embedding(columns, users) * encodings[:, None]).sum(2)
            best = best + scale[columns] * (exact - rounded[1:].gather(1, columns))
        next_scores, order = torch.cat([kept_scores, best], 1).topk(KEPT)
        next_users = torch.cat([kept_users, columns + first], 1).gather(1, order)
        return (next_scores, next_users, next_scores.index_select(1, places), next_users.index_select(1, places))
