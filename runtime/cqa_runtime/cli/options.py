"""Options that several commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.formats.dates import parse_date
from cqa_runtime.formats.outputs import output_format
from cqa_runtime.formats.text import DateOrder
from cqa_runtime.routing.preference import Preference
from cqa_runtime.support.errors import CqaError


def _json_file(path: Path | None) -> Path | None:
    output_format(path, ["json"])
    return path


ThreadsFiles = Annotated[list[Path], typer.Argument(metavar="THREADS...", help="Threads files, gzipped or not.")]
ModelFolder = Annotated[Path, typer.Option(help="The model folder.")]
Until = Annotated[
    str | None, typer.Option(metavar="DATE", help="Ignore every question and answer dated at or after this.")
]
Report = Annotated[Path | None, typer.Option(callback=_json_file, help="Also write a JSON report here.")]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1252, if it is not Unicode.")]
DateOrderOption = Annotated[DateOrder | None, typer.Option(help="How to read 01/02/2024.")]
BackendName = Annotated[str, typer.Option(help="auto, cpu, numpy, onnx, torch, cuda or tensorrt.")]
TopK = Annotated[int, typer.Option(min=1, help="How many people per question.")]
MinConfidence = Annotated[
    float | None, typer.Option(min=0, max=1, help="Name only people at least this likely to answer.")
]
PeopleFile = Annotated[Path | None, typer.Option(help="Opt-outs, absences, groups, caps and added experts.")]
DailyCap = Annotated[int | None, typer.Option(min=0, help="Most questions per person per UTC day.")]
Prefer = Annotated[
    Preference, typer.Option(help="Those likeliest to answer, or those with the best record on the topic.")
]
WeeklyCap = Annotated[int | None, typer.Option(min=0, help="Most questions per person in any seven days running.")]
LedgerFile = Annotated[Path, typer.Option(help="Where daily and weekly caps are counted.")]


def optional_date(text: str | None) -> datetime | None:
    return None if text is None else parse_date(text)


def name_value_pairs(option: str, assignments: list[str] | None) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in assignments or []]
    for name, equals, _ in pairs:
        if not equals:
            raise CqaError(f"{option} takes NAME=VALUE, not {name!r}")
    return {name.strip(): value for name, _, value in pairs}
