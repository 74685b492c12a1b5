"""cqa-score"""

from pathlib import Path
from typing import Annotated, Any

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
    Prefer,
    Report,
    TopK,
    WeeklyCap,
    optional_date,
)
from cqa_runtime.formats.text import ReadOptions
from cqa_runtime.jobs.job import Job
from cqa_runtime.jobs.output.formatter import OutputFormat
from cqa_runtime.jobs.scoring import score
from cqa_runtime.live.dispatcher import Policy
from cqa_runtime.routing.preference import ANSWERERS
from cqa_runtime.support.console import conclude, counted, log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import STDIO, refuse_overwrite, write_json


@command
def main(
    questions: Annotated[
        list[Path] | None,
        typer.Argument(metavar="QUESTIONS...", help="JSON Lines, JSON, CSV, TSV, Parquet or plain text; - for stdin."),
    ] = None,
    model: ModelFolder = Path("model"),
    top_k: TopK = 10,
    prefer: Prefer = ANSWERERS,
    backend: BackendName = "auto",
    out: Annotated[
        Path | None, typer.Option(help="Write results here in place of stdout; gzipped if it ends in .gz.")
    ] = None,
    report: Report = None,
    format: Annotated[
        OutputFormat | None, typer.Option(help="By default, what the name of --out promises, or else jsonl.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Give each expert's reasons.")] = False,
    min_confidence: MinConfidence = None,
    people: PeopleFile = None,
    group: Annotated[str | None, typer.Option(help="Ask only this group of the people file.")] = None,
    cap: Annotated[int | None, typer.Option(min=0, help="Most questions per person in this batch.")] = None,
    daily_cap: DailyCap = None,
    weekly_cap: WeeklyCap = None,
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
        prefer=prefer,
    )
    summary = score(
        questions,
        out,
        Job(model, policy, backend, threads, format, people, ledger, ReadOptions(encoding, date_order)),
        ray,
    )
    if report:
        write_json(report, summary)
    if "labelled" in summary:
        log.info("%s", _accuracy_in_words(summary))
    made = f"Scored {counted(summary['questions'], 'question')}" + (f" and wrote the results to {out}." if out else ".")
    model_option = () if model == Path("model") else ("--model", model)
    if summary["task"] != "experts":
        conclude(made)
    elif explain or STDIO in map(str, questions) or len(questions) > 1:
        conclude(made, "try questions in a browser", "cqa-serve", *model_option)
    else:
        why = ("--top-k", 3, "--explain", "--format", "table")
        conclude(made, "see why each person is named", "cqa-score", *questions, *model_option, *why)


def _accuracy_in_words(summary: dict[str, Any]) -> str:
    judged = summary["labelled"] - summary["seen"]
    if not judged:
        return "Top-1: none, as no question with a known result is new to the model."
    sentences = [
        f"Top-1: {summary['top1']:.3f}. The first choice was right for {round(summary['top1'] * judged):,} of "
        f"{counted(judged, 'new question')} with a known result."
    ]
    if summary["unknown_expert"]:
        sentences.append(f"For {summary['unknown_expert']:,} of them, the model does not know the right person.")
    if summary["seen"]:
        sentences.append(f"This leaves out {summary['seen']:,} that the model has seen or is newer than.")
    return " ".join(sentences)
