"""cqa-train"""

from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import ThreadsFiles, Until, name_value_pairs, optional_date
from cqa_runtime.support.console import conclude, counted
from cqa_runtime.support.errors import require
from cqa_runtime.support.files import write_json
from cqa_train.cli.options import Assignments, Config, Device, Epochs, Seed, Users
from cqa_train.methods import ANSWER_RANKERS, ROUTERS
from cqa_train.settings import read_settings


@command
def main(
    threads: ThreadsFiles,
    method: Annotated[
        str, typer.Option(help=f"To rank people: {', '.join(ROUTERS)}. To rank answers: {', '.join(ANSWER_RANKERS)}.")
    ] = "router",
    out: Annotated[Path, typer.Option(help="The run folder to write.")] = Path("run"),
    until: Until = None,
    device: Device = "auto",
    seed: Seed = 0,
    epochs: Epochs = None,
    config: Config = None,
    assignments: Assignments = None,
    users: Users = None,
    forgotten_in: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Leave out the people erased and the posts deleted from this model."),
    ] = None,
) -> None:
    """Fit a model to a community's threads. A killed run resumes when it is started again."""
    require("train", "torch")
    from cqa_train.loop import is_first_process
    from cqa_train.training import train

    settings = read_settings(config, name_value_pairs("--set", assignments), epochs=epochs, users=users)
    run = train(
        threads,
        method,
        out,
        until=optional_date(until),
        device=device,
        seed=seed,
        settings=settings,
        forgotten_in=forgotten_in,
    )
    if is_first_process():
        write_json(None, {"method": method, "date": run.manifest.date, "training": run.manifest.training})
        made = f"Trained {method} on {counted(len(run.history), 'thread')}, and wrote {out}."
        conclude(made, "turn the run into a model", "cqa-export", out)


if __name__ == "__main__":
    main()
