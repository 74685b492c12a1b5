"""cqa-serve"""

import os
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
    Prefer,
    TopK,
    WeeklyCap,
)
from cqa_runtime.formats.text import ReadOptions
from cqa_runtime.jobs.job import Job
from cqa_runtime.live.policy import Policy
from cqa_runtime.routing.preference import ANSWERERS
from cqa_runtime.service.server import serve


@command
def main(
    model: ModelFolder = Path("model"),
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(help="Any address but the loopback needs a token in CQA_TOKEN.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Also accept this Host header.")] = None,
    top_k: TopK = 10,
    min_confidence: MinConfidence = None,
    prefer: Prefer = ANSWERERS,
    people: PeopleFile = None,
    daily_cap: DailyCap = None,
    weekly_cap: WeeklyCap = None,
    ledger: LedgerFile = Path("ledger.sqlite"),
    backend: BackendName = "auto",
    encoding: Encoding = None,
    date_order: DateOrderOption = None,
) -> None:
    """Route questions over HTTP. Updates to the model and the people file are picked up while it runs."""
    policy = Policy(top_k, daily_cap=daily_cap, weekly_cap=weekly_cap, min_confidence=min_confidence, prefer=prefer)
    job = Job(model, policy, backend, people=people, ledger=ledger, reading=ReadOptions(encoding, date_order))
    serve(job, host, port, token=os.environ.get("CQA_TOKEN"), allowed_hosts=allow_host)
