"""The entry points. `cqa` lists the commands and runs one, and each also has a script of its own.

This module imports next to nothing, so that Ctrl-C is handled before the slow imports begin.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

INTERRUPTED_EXIT = 130
_USAGE_EXIT = 2


class Command(NamedTuple):
    module: str
    purpose: str


COMMANDS = {
    "import": Command("cqa_runtime.cli.importing", "Turn a site's export into a threads file."),
    "eval": Command("cqa_train.cli.evaluate", "Test on your own history how well routing would have worked."),
    "train": Command("cqa_train.cli.train", "Learn from a threads file who answers what."),
    "export": Command("cqa_export.cli", "Turn a trained run into a model folder."),
    "score": Command("cqa_runtime.cli.score", "Find the best people for each question in a file."),
    "serve": Command("cqa_runtime.cli.serve", "Do the same over HTTP, with a page to try it on."),
    "bot": Command("cqa_runtime.cli.bot", "Watch a community, and ask people about questions that are waiting."),
    "update": Command("cqa_runtime.cli.update", "Add new threads to a model, or erase a person from it."),
}


def launch(name: str) -> None:
    """Import one command and run it on this process's arguments."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop_at_once)
    gc.disable()  # Importing makes many objects and no garbage. The command turns collection on again.
    import_module(COMMANDS[name].module).main()


def main() -> None:
    """The `cqa` command."""
    first, *rest = sys.argv[1:] or ["--help"]
    if first == "help" and rest:
        first, rest = rest[0], ["--help"]
    if first in COMMANDS:
        sys.argv = [f"cqa {first}", *rest]
        launch(first)
    elif first in ("--help", "-h", "help"):
        sys.stdout.write(f"{_overview()}\n")  # In one piece, in case the reader stops early.
    elif first == "--version":
        print(version_line())
    else:
        print(f"error: cqa has no command named {first!r}.\n\n{_overview()}", file=sys.stderr)
        sys.exit(_USAGE_EXIT)


def version_line() -> str:
    from cqa_runtime import __version__

    return f"cqa {__version__}"


def _overview() -> str:
    listed = "\n".join(f"  {name:<8}{command.purpose}" for name, command in COMMANDS.items())
    return (
        "Usage: cqa COMMAND [OPTIONS]\n\n"
        "cqa finds the right people to answer a question.\n\n"
        f"Commands, in the order you are likely to need them:\n{listed}\n\n"
        "cqa COMMAND --help explains a command, and cqa --version prints the version.\n"
        "Each command is also installed by itself: cqa-score is the same as cqa score."
    )


def _stop_at_once(*_: object) -> None:
    """Nothing has been written yet, and an exception would surface as a traceback from some half-imported module."""
    os.write(2, b"Interrupted.\n")
    os._exit(INTERRUPTED_EXIT)


def _script(name: str) -> Callable[[], None]:
    return partial(launch, name)


cqa_import = _script("import")
cqa_eval = _script("eval")
cqa_train = _script("train")
cqa_export = _script("export")
cqa_score = _script("score")
cqa_serve = _script("serve")
cqa_bot = _script("bot")
cqa_update = _script("update")
