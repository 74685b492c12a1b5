"""cqa-update"""

from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import ModelFolder, Until, optional_date
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import write_json


@command
def main(
    threads: Annotated[list[Path] | None, typer.Argument(metavar="THREADS...", help="New or changed threads.")] = None,
    model: ModelFolder = Path("model"),
    until: Until = None,
    forget: Annotated[list[str] | None, typer.Option(metavar="USER", help="Erase this person for good.")] = None,
) -> None:
    """Fold new and changed threads into a model folder, without retraining."""
    from cqa_runtime.jobs.updating import update

    if not (threads or until or forget):
        raise CqaError("nothing to do: give threads files, --until DATE or --forget USER")
    write_json(None, update(threads or (), model, until=optional_date(until), forget=forget or ()))
