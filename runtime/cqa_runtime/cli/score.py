"""cqa-score"""

from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import (
    BackendName,
    DailyCap,
    DateOrderOption,
    Encoding,
    LedgerFile,
    MinConfidence,
    ModelFolder,
    PeopleFile,
    Report,
    TopK,
    optional_date,
)
from cqa_runtime.formats.text import ReadOptions, extension
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.output import OutputFormat
from cqa_runtime.jobs.scoring import score
from cqa_runtime.live.dispatcher import Policy
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import refuse_overwrite, write_json

_FORMATS: dict[str, OutputFormat] = {".csv": "csv", ".tsv": "tsv"}


@command
def main(
    questions: Annotated[
        list[Path] | None,
        typer.Argument(metavar="QUESTIONS...", help="JSON Lines, JSON, CSV, TSV or plain text; - for stdin."),
    ] = None,
    model: ModelFolder = Path("model"),
    top_k: TopK = 10,
    backend: BackendName = "auto",
    out: Annotated[Path | None, typer.Option(help="Write results here in place of stdout.")] = None,
    report: Report = None,
    format: Annotated[
        OutputFormat | None, typer.Option(help="By default, csv or tsv if --out ends so, else jsonl.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Give each expert's reasons.")] = False,
    min_confidence: MinConfidence = None,
    people: PeopleFile = None,
    group: Annotated[str | None, typer.Option(help="Ask only this group of the people file.")] = None,
    cap: Annotated[int | None, typer.Option(min=0, help="Most questions per person in this batch.")] = None,
    daily_cap: DailyCap = None,
    weekly_cap: Annotated[
        int | None, typer.Option(min=0, help="Most questions per person in any seven days, counted in the ledger.")
    ] = None,
    ledger: LedgerFile = Path("ledger.sqlite"),
    preview: Annotated[bool, typer.Option("--preview", help="Use no daily quota.")] = False,
    skip_answered: Annotated[
        bool | None, typer.Option(help="Leave out people who have answered already. On by default under caps.")
    ] = None,
    day: Annotated[
        str | None, typer.Option(metavar="DATE", help="The day for absences and caps, if not today.")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="By default, every usable CPU.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Share the files over a Ray cluster.")] = None,
    encoding: Encoding = None,
    date_order: DateOrderOption = None,
    doctor: Annotated[bool, typer.Option("--doctor", help="Describe this machine and each back end.")] = False,
) -> None:
    """Find the top-k experts for each question, or rank each thread's answers, and report Top-1 accuracy."""
    if doctor:
        from cqa_runtime.jobs.doctor import diagnose

        return typer.echo("\n".join(diagnose(model)))
    if not questions:
        raise CqaError("give a questions file, or - to read stdin")
    refuse_overwrite([*questions, model, people, ledger], [out, report])
    today = optional_date(day)
    policy = Policy(
        top_k=top_k,
        group=group,
        cap=cap,
        daily_cap=daily_cap,
        weekly_cap=weekly_cap,
        preview=preview,
        skip_answered=skip_answered,
        explain=explain,
        min_confidence=min_confidence,
        day=today and today.date(),
    )
    format = format or _FORMATS.get(extension(out or ""), "jsonl")
    summary = score(
        questions,
        out,
        Job(model, policy, backend, threads, format, people, ledger, ReadOptions(encoding, date_order)),
        ray,
    )
    if report:
        write_json(report, summary)
    if "labelled" not in summary:
        return log.info("Scored %(questions)d questions.", summary)
    top1 = "none, as no labelled question is new to the model" if summary["top1"] is None else f"{summary['top1']:.3f}"
    counts = ", ".join(f"{name} {summary[name]}" for name in ("questions", "labelled", "seen", "unknown_expert"))
    log.info("Top-1: %s (%s).", top1, counts)
