"""Settings that all methods share, and how any method's settings are read."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from cqa_runtime.support.errors import CqaError

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Schedule(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """How the training loop runs. Each method's settings extend this, with their own defaults."""

    epochs: Count = 30
    patience: Count = 3  # Epochs with no better dev score before stopping.
    batch_size: Count = 64
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 1e-3
    rate_decay: Positive = 1.0  # The rate is multiplied by this after each epoch.
    weight_decay: NonNegative = 0.0


S = TypeVar("S", bound=Schedule)


def build_settings(kind: type[S], given: Mapping[str, Any]) -> S:
    try:
        return msgspec.convert(dict(given), kind, strict=False)
    except msgspec.ValidationError as error:
        raise CqaError(f"bad setting: {error}. The settings are: {', '.join(kind.__struct_fields__)}") from None


def read_settings(config: Path | None, assignments: Mapping[str, str], **options: object) -> dict[str, Any]:
    """A TOML or JSON file of settings, overlaid with typed values and then with the options that were given."""
    settings: dict[str, Any] = {}
    if config is not None:
        try:
            text = config.read_text(encoding="utf-8-sig")
            settings = msgspec.json.decode(text, type=dict) if config.suffix == ".json" else tomllib.loads(text)
        except ValueError as error:
            raise CqaError(f"{config}: {error}") from None
    for name, value in assignments.items():
        try:
            settings[name] = msgspec.json.decode(value)
        except ValueError:
            settings[name] = value
    settings |= {name: str(value) for name, value in options.items() if value is not None}
    return {name.replace("-", "_"): value for name, value in settings.items()}
