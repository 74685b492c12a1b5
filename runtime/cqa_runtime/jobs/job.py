"""The options of a scoring job."""

from dataclasses import dataclass, field

from cqa_runtime.formats.text import DEFAULT_READING, ReadOptions
from cqa_runtime.jobs.output.formatter import OutputFormat
from cqa_runtime.live.dispatcher import Policy
from cqa_runtime.support.files import PathLike


@dataclass(frozen=True)
class Job:
    """How to score: everything that a worker needs besides the questions."""

    model: PathLike = "model"
    policy: Policy = field(default_factory=Policy)
    backend: str = "auto"
    threads: int | None = None
    format: OutputFormat | None = None  # By default what the output's name promises, or else JSON Lines.
    people: PathLike | None = None
    ledger: PathLike = "ledger.sqlite"
    reading: ReadOptions = DEFAULT_READING
