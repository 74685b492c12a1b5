"""cqa-update"""

from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import ModelFolder, Until, optional_date
from cqa_runtime.support.console import conclude, counted
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import write_json


@command
def main(
    threads: Annotated[list[Path] | None, typer.Argument(metavar="THREADS...", help="New or changed threads.")] = None,
    model: ModelFolder = Path("model"),
    until: Until = None,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="PERSON", help="Erase this person for good: an id, handle, address or name."),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Bar a person who has not posted yet, add a site whose ids resemble the model's, or leap years ahead.",
        ),
    ] = False,
) -> None:
    """Fold new and changed threads into a model folder, without retraining."""
    from cqa_runtime.jobs.updating import update

    if not (threads or until or forget):
        raise CqaError("nothing to do: give threads files, --until DATE or --forget PERSON")
    result = update(threads or (), model, until=optional_date(until), forget=forget or (), force=force)
    write_json(None, result)
    erased = f" {counted(result.forgotten, 'person', 'people')} erased so far." if forget else ""
    made = f"{model} now holds {counted(result.threads, 'thread')}, {result.new_threads:,} of them new.{erased}"
    conclude(made, "score questions", "cqa-score", "QUESTIONS", "--model", model)
