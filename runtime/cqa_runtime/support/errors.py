"""Errors that a user can act on."""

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
    """Name the install line if one of an extra's modules is absent."""
    for module in modules:
        if find_spec(module) is None:
            raise CqaError(
                f"{module} is not installed. It comes with the '{extra}' extra: "
                f'in a clone of cqa, run pip install ".[{extra}]"'
            )
