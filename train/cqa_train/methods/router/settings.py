"""The default router's settings."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from cqa_train.settings import Count, NonNegative, Positive, Schedule, Share

Signal = Literal[
    "words",
    "tags",
    "hours",
    "weekday",
    "style",
    "asker",
    "topics",
    "themes",
    "answers",
    "second-stage",
    "waiting",
    "precedents",
]


class Settings(Schedule, kw_only=True, frozen=True):
    """The schedule is the second stage's. The first stage takes `days_per_batch` days a step."""

    epochs: Count = 8
    batch_size: Count = 128
    learning_rate: Positive = 6e-3
    rate_decay: Positive = 0.65
    weight_decay: NonNegative = 0.01
    pretrained: str = "auto"  # A sentence encoder's folder or name on the model hub, or none.
    encoder: Literal["bag", "transformer"] = "bag"
    max_tokens: Count = 256
    title_weight: Annotated[int, msgspec.Meta(ge=1, le=8)] = 3  # Of a title's word or a tag, next to a body's word.
    min_count: Count = 2
    max_terms: Count = 200_000
    dimensions: Count = 128  # At most, of which half are the pretrained encoder's.
    tag_weight: NonNegative = 2.0
    max_questions: Count = 40_000  # The latest answered ones are learned from. All threads count towards user state.
    max_days: Count = 3000
    days_per_batch: Count = 8
    shortlist: Count = 64
    units: Annotated[int, msgspec.Meta(ge=48, multiple_of=48)] = 48
    other_answerers: NonNegative = 0.5  # Their weight as right answers, next to the best answerer's 1.
    bare_share: Share = 0.15  # Of training questions, shown as only a title.
    # Signals to leave out, for ablations. Quality is no longer read at all.
    without: Sequence[Signal | Literal["quality"]] = ()
