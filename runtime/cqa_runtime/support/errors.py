"""Errors that a user can act on."""

import shlex
import sys
from importlib.util import find_spec


class CqaError(Exception):
    """A problem with the input or the installation. The message names the cause and the remedy."""


class InputError(CqaError):
    """A fault at one line of one file."""

    def __init__(self, source: object, line: int, cause: object) -> None:
        super().__init__(source, line, cause)

    def __str__(self) -> str:
        return "{}, line {}: {}".format(*self.args)


def require(extra: str, *modules: str) -> None:
    """Say how to install an extra if one of its modules is absent."""
    for module in modules:
        if find_spec(module) is None:
            raise CqaError(f"{module} is not installed. {install_hint(extra)}")


def install_hint(extra: str) -> str:
    """cqa is on no package index, so the command names the extra's own requirements, and this very Python."""
    from importlib.metadata import distributions

    from packaging.requirements import Requirement

    declared = (Requirement(line) for cqa in distributions(name="cqa") for line in cqa.requires or ())
    needed = {}
    for requirement in declared:
        marker, requirement.marker = requirement.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            needed[requirement.name] = f'"{requirement}"'
    hint = f"It comes with the '{extra}' extra (in a clone of cqa, pip install \".[{extra}]\")."
    if not needed:
        return hint
    return f"{hint} To add it here, run: {shlex.quote(sys.executable)} -m pip install {' '.join(needed.values())}"
