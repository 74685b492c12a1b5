"""cqa-eval"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from cqa_runtime.cli.command import command
from cqa_runtime.cli.options import Report, ThreadsFiles, Until, name_value_pairs, optional_date
from cqa_runtime.formats.outputs import RECORD_FORMATS, open_records, output_format
from cqa_runtime.support.console import conclude
from cqa_runtime.support.errors import require
from cqa_runtime.support.files import STDIO, open_packed, refuse_overwrite, write_json
from cqa_train.cli.options import Assignments, Config, Device, Epochs, Seed, Users
from cqa_train.evaluation.report import Rank, Verdict
from cqa_train.settings import read_settings

_METHODS = "Add q-user-cnn; or compare answer rankers: answers, q-a-cnn, crmnl, bow, doc2vec, deepwalk."


@command
def main(
    threads: ThreadsFiles,
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_METHODS)] = None,
    report: Report = None,
    ranks: Annotated[Path | None, typer.Option(help="Write a line per test question and method here.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a self-contained page here.")] = None,
    cap: Annotated[list[int] | None, typer.Option(min=1, help="Daily caps to try, in place of 10, 3 and 1.")] = None,
    dev_from: Annotated[str | None, typer.Option(metavar="DATE", help="Start dev here, not 80% of the way.")] = None,
    test_from: Annotated[str | None, typer.Option(metavar="DATE", help="Start test here, not 90% of the way.")] = None,
    until: Until = None,
    device: Device = "auto",
    seed: Seed = 0,
    epochs: Epochs = None,
    config: Config = None,
    assignments: Assignments = None,
    users: Users = None,
) -> None:
    """Back-test the router against simple baselines on a community's own history."""
    require("train", "torch", *(["matplotlib", "jinja2"] if html else []))
    from cqa_train.evaluation.evaluate import DEFAULT_CAPS, evaluate
    from cqa_train.evaluation.terminal import report_text

    refuse_overwrite([*threads, config, users], [report, ranks, html])
    output_format(ranks, RECORD_FORMATS)
    output_format(html, ["html"])
    results, lines = evaluate(
        threads,
        method or (),
        until=optional_date(until),
        dev_from=optional_date(dev_from),
        test_from=optional_date(test_from),
        caps=cap or DEFAULT_CAPS,
        settings=read_settings(config, name_value_pairs("--set", assignments), epochs=epochs, users=users),
        device=device,
        seed=seed,
    )
    if report:
        write_json(report, results)
    if ranks:
        with open_records(ranks, Rank) as write:
            write(msgspec.json.Encoder().encode_lines(line._asdict() for line in lines))
    if html:
        from cqa_train.evaluation.page import render_page

        with open_packed(html) as stream:
            stream.write(render_page(results).encode())
    outputs = [str(path) for path in (report, ranks, html) if path]
    typer.echo(report_text(results) + "\n", err=STDIO in outputs)
    _conclude(results["verdict"], [name for name in outputs if name != STDIO], threads)


def _conclude(verdict: Verdict | None, files: Sequence[str], threads: Sequence[Path]) -> None:
    made = f"Wrote {', '.join(files)}." if files else "Wrote no file; --html FILE makes a page to share."
    if verdict is None or verdict["outcome"] == "worse":
        conclude(made)
    else:
        method = [] if verdict["method"] == "router" else ["--method", verdict["method"]]
        conclude(made, "train on the whole history", "cqa-train", *threads, *method)
