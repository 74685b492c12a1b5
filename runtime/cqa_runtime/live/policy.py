"""What a caller may choose about routing."""

from dataclasses import dataclass
from datetime import date

from cqa_runtime.routing.preference import ANSWERERS, Preference, check_preference
from cqa_runtime.support.errors import CqaError


@dataclass(frozen=True)
class Policy:
    """How many people to name, whom to leave out, and how often one person may be asked."""

    top_k: int = 10
    group: str | None = None  # Ask only this group of the people file.
    cap: int | None = None  # Most questions per person in this batch.
    daily_cap: int | None = None
    preview: bool = False  # Count nothing towards daily and weekly caps.
    skip_answered: bool | None = None  # Leave out those who have answered already. By default, when there are caps.
    explain: bool = False
    min_confidence: float | None = None
    day: date | None = None  # For absences and caps. By default, today in UTC.
    weekly_cap: int | None = None  # Most questions per person in any seven days running.
    prefer: Preference = ANSWERERS  # Those likeliest to answer, or "experts" for the best record on the topic.

    def __post_init__(self) -> None:
        check_preference(self.prefer)
        for name, least in (("top_k", 1), ("cap", 0), ("daily_cap", 0), ("weekly_cap", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise CqaError(f"{name} must be at least {least}, not {value}")
