"""Finds the right people to answer a question. This package needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cqa_runtime.answers.ranker import AnswerRanker
    from cqa_runtime.jobs.importing import import_threads
    from cqa_runtime.jobs.job import Job
    from cqa_runtime.jobs.output.frames import to_frame
    from cqa_runtime.jobs.scoring import score
    from cqa_runtime.jobs.updating import update
    from cqa_runtime.live.dispatcher import Dispatcher, Policy
    from cqa_runtime.routing.router import Router
    from cqa_runtime.support.errors import CqaError

__all__ = [
    "AnswerRanker",
    "CqaError",
    "Dispatcher",
    "Job",
    "Policy",
    "Router",
    "import_threads",
    "score",
    "to_frame",
    "update",
]

# Each is imported when first used, so that a command loads only what it runs.
_HOMES = {
    "AnswerRanker": "answers.ranker",
    "CqaError": "support.errors",
    "Dispatcher": "live.dispatcher",
    "Job": "jobs.job",
    "Policy": "live.dispatcher",
    "Router": "routing.router",
    "import_threads": "jobs.importing",
    "score": "jobs.scoring",
    "to_frame": "jobs.output.frames",
    "update": "jobs.updating",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("cqa")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
