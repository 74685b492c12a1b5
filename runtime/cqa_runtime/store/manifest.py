"""What a model or run folder says of itself."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from cqa_runtime.text.tokeniser import TOKENISER

FORMAT_VERSION = 2

Kind = Literal["cqa-model", "cqa-run"]


class Signals(Struct, frozen=True):
    """What a model's networks read, by name and in the order of their inputs.

    The code computes each by its name, so a new one leaves stored models as they are.
    """

    person_features: list[str] = []
    channels: list[str] = []
    pair_features: list[str] = []
    wait_features: list[str] = []  # Read after the pair features, for a question that has waited.
    answer_features: list[str] = []
    answer_dimensions: int = 0  # How many of an encoding's last ones a router also has for the text of an answer.

    def second_stage_inputs(self, has_waited: bool) -> list[str]:
        return [*self.pair_features, *(self.wait_features if has_waited else ())]


class Erasure(Struct, frozen=True):
    """Salted hashes, by which erased people are recognised."""

    salt: str
    ids: list[str] = []
    aliases: list[str] = []  # Their other spellings, such as handles.
    barred: list[str] = []  # Names that were erased in advance, of people whom the model did not know.


class Manifest(Struct, kw_only=True, frozen=True):
    format: Kind = "cqa-run"
    version: int = FORMAT_VERSION
    method: str
    task: Literal["experts", "answers"] = "experts"
    tokeniser: str = TOKENISER
    encoder: Literal["cnn", "bag", "transformer"] | None = None
    shortlist: int = 0  # How many people the second stage re-ranks, if there is one.
    signals: Signals = Signals()
    settings: dict[str, Any] = {}
    training: dict[str, Any] = {}
    date: datetime | None = None
    latest_post: datetime | None = None
    erased: list[Erasure] = []  # One for each folder that people were erased from, as each has its own salt.
