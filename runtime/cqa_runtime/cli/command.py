"""What all commands share: logging, and turning failures into a message and an exit code."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from cqa_runtime.support.console import log, log_to_stderr
from cqa_runtime.support.errors import CqaError

_CLOSED_PIPE_EXIT = 141


def command(function: Callable[..., None]) -> Callable[[], None]:
    """Make a console script of a Typer-annotated function."""

    @wraps(function)
    def guarded(**options: Any) -> None:
        log_to_stderr()
        try:
            function(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes stdout again on exit, which would print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_CLOSED_PIPE_EXIT) from None
        except (CqaError, OSError) as error:
            log.error("error: %s", error)
            raise typer.Exit(1) from None

    def main() -> None:
        # A polite kill then removes its temporary files, as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Commands make millions of lists and few cycles, so most collections would be wasted.
        gc.set_threshold(500_000, 50, 50)
        app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
        app.command()(guarded)
        app()

    return main
