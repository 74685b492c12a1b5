"""Logs and progress bars, which go to stderr so that results can be piped."""

import logging
import re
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


def progress(steps: Iterable[T], description: str) -> Iterable[T]:
    """Show a bar while a command works through `steps`, if someone is watching."""
    if not (log.handlers and sys.stderr.isatty()):
        return steps
    from rich.console import Console
    from rich.progress import track

    return track(steps, description, console=Console(stderr=True), transient=True)
