"""What all commands share: logging, --version, and turning failures into a message and an exit code."""

import atexit
import gc
import inspect
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Annotated, Any

import typer

from cqa_runtime.cli.launcher import INTERRUPTED_EXIT, version_line
from cqa_runtime.support.console import log, log_to_stderr
from cqa_runtime.support.errors import CqaError

_CLOSED_PIPE_EXIT = 141
_SECONDS_TO_STOP = 0.5


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version_line())
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")]


def command(function: Callable[..., None]) -> Callable[[], None]:
    """Make a console script of a Typer-annotated function."""

    def main() -> None:
        app = _new_app()
        app.command()(_as_command(function))
        _run(app)

    return main


def command_group(purpose: str, subcommands: dict[str, Callable[..., None]]) -> Callable[[], None]:
    """Make a console script whose first argument names one of several Typer-annotated functions."""

    def main() -> None:
        app = _new_app(help=purpose, no_args_is_help=True)
        app.callback()(_as_command(lambda: None))
        for name, function in subcommands.items():
            app.command(name)(_as_command(function))
        _run(app)

    return main


def _new_app(**options: Any) -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
        **options,
    )


def _as_command(function: Callable[..., None]) -> Callable[..., None]:
    """The function with a --version option, and quiet when whoever reads its output stops reading."""

    @wraps(function)
    def extended(version: bool, **options: Any) -> None:
        try:
            function(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes stdout again on exit, which would print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_CLOSED_PIPE_EXIT) from None

    version = inspect.Parameter("version", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Version)
    signature = inspect.signature(function)
    extended.__signature__ = signature.replace(parameters=[*signature.parameters.values(), version])  # type: ignore[attr-defined]
    extended.__annotations__ = function.__annotations__ | {"version": _Version}
    return extended


def _skip_last_collection() -> None:
    """It would visit every object, only to free memory that the system is about to take back."""
    if "torch" not in sys.modules:  # Triton, which torch loads, would print every uncollected object as a leak.
        gc.freeze()


class _Interrupt:
    """A signal handler that raises KeyboardInterrupt, and again later if that may have been swallowed."""

    def __init__(self) -> None:
        self.happened = False
        self._repeats: list[threading.Timer] = []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.happened = True
        # Some compiled modules discard any exception while they load.
        if any("importlib" in caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)):
            repeat = threading.Timer(_SECONDS_TO_STOP, os.kill, (os.getpid(), number))
            repeat.daemon = True
            repeat.start()
            self._repeats.append(repeat)
        raise KeyboardInterrupt

    def settle(self) -> None:
        for repeat in self._repeats:
            repeat.cancel()


def _run(app: typer.Typer) -> None:
    interrupt = _Interrupt()
    # A polite kill then removes its temporary files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    # Commands make millions of lists and few cycles, so most collections would be wasted.
    gc.set_threshold(500_000, 50, 50)
    gc.enable()
    atexit.register(_skip_last_collection)
    try:
        log_to_stderr()
        app()
    except BaseException as error:
        interrupt.settle()
        # A library that is interrupted while it loads may raise any error in place of KeyboardInterrupt.
        if interrupt.happened and not (isinstance(error, SystemExit) and not error.code):
            log.error("Interrupted.")
            sys.exit(INTERRUPTED_EXIT)
        if isinstance(error, CqaError | OSError):
            log.error("error: %s", error)
            sys.exit(1)
        raise
