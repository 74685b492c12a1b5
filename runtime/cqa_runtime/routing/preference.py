"""Whom to put first: those likeliest to answer, or those with the best record on the topic."""

from typing import Literal

from cqa_runtime.support.errors import CqaError

Preference = Literal["answerers", "experts"]
ANSWERERS: Preference = "answerers"
EXPERTS: Preference = "experts"


def check_preference(prefer: str) -> None:
    if prefer not in (ANSWERERS, EXPERTS):
        raise CqaError(f"prefer must be {ANSWERERS} or {EXPERTS}, not {prefer!r}")
