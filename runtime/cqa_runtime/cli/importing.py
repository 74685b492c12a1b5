"""cqa-import"""

from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import DateOrderOption, Encoding, Report, name_value_pairs
from cqa_runtime.formats.text import ReadOptions
from cqa_runtime.importers.any_csv import ROLES
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.importing import READERS, import_threads
from cqa_runtime.support.files import STDIO, refuse_overwrite, write_json


@command
def main(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Export files or folders.")],
    out: Annotated[Path, typer.Option(help="The threads file to write; gzipped if it ends in .gz.")],
    format: Annotated[str | None, typer.Option(help=f"Skip recognition: {', '.join(READERS)}.")] = None,
    site: Annotated[str | None, typer.Option(help="The prefix of every id; keep it from export to export.")] = None,
    bot: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Drop this account's answers.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=COLUMN", help=f"Name a CSV's column. Roles: {', '.join(ROLES)}.")
    ] = None,
    private: Annotated[bool, typer.Option("--private", help="Also read Slack's private conversations.")] = False,
    encoding: Encoding = None,
    date_order: DateOrderOption = None,
    report: Report = None,
) -> None:
    """Turn Stack Exchange, Discourse, GitHub, Slack or CSV exports into a threads file."""
    refuse_overwrite([*sources, out], [report])
    options = SourceOptions(ReadOptions(encoding, date_order), name_value_pairs("--column", column), private)
    summary = import_threads(sources, out, format=format, site=site, bots=bot or (), options=options)
    if report:
        write_json(report, summary)
    typer.echo("\n".join(summary.lines()), err=STDIO in (str(out), str(report)))
