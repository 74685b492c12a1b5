"""Logs and progress bars, which go to stderr so that results can be piped."""

import logging
import re
import shlex
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("cqa")

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters with which text could control a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


def log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PlainFormatter())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)


def conclude(made: str, next_step: str | None = None, *command: object) -> None:
    """End a command with a sentence on what it made, and one on what to run next.

    `conclude("Wrote 5 threads to t.jsonl.", "train a model", "cqa-train", "t.jsonl")` logs
    "Wrote 5 threads to t.jsonl. Next, train a model: cqa-train t.jsonl".
    """
    if next_step is None:
        log.info("%s", made)
    elif command:
        log.info("%s Next, %s: %s", made, next_step, shlex.join(map(str, command)))
    else:
        log.info("%s Next, %s.", made, next_step)


def counted(count: int, one: str, many: str | None = None) -> str:
    """A count with its noun, as in "1 question" and "2,500 questions"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def progress(steps: Iterable[T], description: str) -> Iterable[T]:
    """Show a bar while a command works through `steps`, if someone is watching."""
    if not (log.handlers and sys.stderr.isatty()):
        return steps
    from rich.console import Console
    from rich.progress import track

    return track(steps, description, console=Console(stderr=True), transient=True)
