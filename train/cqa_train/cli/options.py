"""Options that cqa-train and cqa-eval share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed repeats a run.")]
Epochs = Annotated[int | None, typer.Option(min=1, help="At most this many epochs.")]
Config = Annotated[Path | None, typer.Option(help="A TOML or JSON file of settings.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change one setting.")]
Users = Annotated[Path | None, typer.Option(help='For crmnl: JSON Lines of {"id", "text", "follows"}.')]
