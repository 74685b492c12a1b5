"""The methods that cqa-train fits, one module each.

Each has `Settings` and `fit_method(corpus, settings, options)`, which returns a run.
A router also has `deploy(run)`, which adds the user matrix, and `reference(run, deployed, questions)`,
which scores with the torch networks. An answer ranker has `load_ranker(run)`, its torch module.
"""

from importlib import import_module
from types import ModuleType

from cqa_runtime.support.errors import CqaError

ROUTERS = ("router", "q-user-cnn")
ANSWER_RANKERS = ("answers", "q-a-cnn", "crmnl")


def load_method(name: str) -> ModuleType:
    if name not in ROUTERS + ANSWER_RANKERS:
        raise CqaError(f"there is no method named {name!r}; choose from {', '.join(ROUTERS + ANSWER_RANKERS)}")
    return import_module(f"{__name__}.{name.replace('-', '_')}")
