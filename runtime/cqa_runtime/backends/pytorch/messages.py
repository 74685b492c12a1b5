"""A search goes to the device as one array of 32-bit words and comes back as another, since each copy is a launch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cqa_runtime.backends.device import Search, Shortlist
from cqa_runtime.backends.pytorch.steps import Entries, Step

# A lone question is padded to multiples of these, so that a few recorded graphs serve them all.
_LONE_LENGTH, _LONE_ENTRIES = 32, 256


class Shape(NamedTuple):
    """All that decides which kernels a search launches."""

    questions: int
    length: int  # Of a row of tokens, or of an encoding.
    is_encoded: bool
    entries: int
    width: int
    reach: int


def pack(search: Search, slots: np.ndarray) -> tuple[np.ndarray, Shape]:
    """`slots` gives each user's."""
    (questions, length), adjustments = search.questions.shape, search.adjustments
    used = len(adjustments.users)
    entries = max(used, 1)
    if questions == 1:
        entries += -entries % _LONE_ENTRIES
        length += 0 if search.is_encoded else -length % _LONE_LENGTH
    shape = Shape(questions, length, search.is_encoded, entries, search.width, search.reach)
    message = np.zeros(sum(_sizes(shape)), np.int32)
    starts_at, entries_at = questions * length, questions * length + questions + 1
    rows = message[:starts_at].reshape(questions, length).view(np.float32 if search.is_encoded else np.int32)
    rows[:, : search.questions.shape[1]] = search.questions
    message[starts_at:entries_at] = adjustments.starts
    if used:
        columns = adjustments.rows, adjustments.users, slots[adjustments.users], adjustments.values.view(np.int32)
        message[entries_at:].reshape(len(columns), entries)[:, :used] = columns
    return message, shape


def _sizes(shape: Shape) -> list[int]:
    """Of the questions, and then of each field of `Entries`."""
    return [shape.questions * shape.length, shape.questions + 1, *[shape.entries] * (len(Entries._fields) - 1)]


class Answerer(NamedTuple):
    """The device's whole share of a search, from message to reply."""

    encoder: nn.Module
    step: Step
    centre: Tensor

    def __call__(self, message: Tensor, shape: Shape) -> Tensor:
        questions, starts, rows, users, slots, values = message.split(_sizes(shape))
        entries = Entries(starts, rows, users, slots, values.view(torch.float32))
        questions = questions.view(shape.questions, shape.length)
        encodings = questions.view(torch.float32) if shape.is_encoded else self.encoder(questions)
        listed = self.step(encodings, entries, shape.width, shape.reach)
        distances = torch.linalg.vector_norm(encodings - self.centre, dim=1, keepdim=True)
        numbers = torch.cat([listed.scores, listed.ceilings[:, None], distances], dim=1)
        return torch.cat([self.step.users[listed.slots], numbers.view(torch.int32)], dim=1)


def unpack(reply: np.ndarray, shape: Shape) -> Shortlist:
    users, numbers = reply[:, : shape.width], reply.view(np.float32)[:, shape.width :]
    ceilings, distances = numbers[:, shape.width :].T
    return Shortlist(users, numbers[:, : shape.width], ceilings, distances)
