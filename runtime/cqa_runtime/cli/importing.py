"""cqa-import"""

from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import DateOrderOption, Encoding, Report, name_value_pairs
from cqa_runtime.formats.text import ReadOptions
from cqa_runtime.importers.any_csv.roles import ROLES
from cqa_runtime.importers.base import SourceOptions
from cqa_runtime.importers.recognition import READERS
from cqa_runtime.importers.summary import Summary
from cqa_runtime.jobs.importing import import_threads
from cqa_runtime.support.console import conclude, counted
from cqa_runtime.support.files import STDIO, refuse_overwrite, write_json


@command
def main(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Export files or folders, or a site's address.")
    ],
    out: Annotated[Path, typer.Option(help="The threads file to write: .jsonl, .json or .parquet; .gz compresses.")],
    format: Annotated[str | None, typer.Option(help=f"Skip recognition: {', '.join(READERS)}.")] = None,
    site: Annotated[str | None, typer.Option(help="The prefix of every id; keep it from export to export.")] = None,
    site_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The site's address, for links, if the export lacks it.")
    ] = None,
    bot: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Drop this account's answers.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=COLUMN", help=f"Name a CSV's column. Roles: {', '.join(ROLES)}.")
    ] = None,
    private: Annotated[bool, typer.Option("--private", help="Also read Slack's private conversations.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With an address: only this category, label or channel, even a private one."),
    ] = None,
    encoding: Encoding = None,
    date_order: DateOrderOption = None,
    report: Report = None,
) -> None:
    """Turn Stack Exchange, Discourse, GitHub, Slack or CSV exports into a threads file.

    Given the address of a Discourse forum, GitHub repository or Slack workspace, download its history. A token, if
    the site needs one, is read from CQA_SITE_TOKEN.
    """
    refuse_overwrite([*sources, out], [report])
    options = SourceOptions(ReadOptions(encoding, date_order), name_value_pairs("--column", column), private)
    summary = import_threads(
        sources, out, format=format, site=site, site_url=site_url, bots=bot or (), only=only or (), options=options
    )
    if report:
        write_json(report, summary)
    typer.echo("\n".join(summary.lines()), err=STDIO in (str(out), str(report)))
    _conclude(summary, out)


def _conclude(summary: Summary, out: Path) -> None:
    written = counted(summary.questions, "thread")
    if summary.deletions:
        written += f" and {counted(summary.deletions, 'deletion')}"
    if str(out) == STDIO:
        conclude(f"Wrote {written}.")
    elif summary.answerers:
        conclude(f"Wrote {written} to {out}.", "train a model", "cqa-train", out)
    else:
        conclude(f"Wrote {written} to {out}.", "apply them to a model that you already have", "cqa-update", out)
