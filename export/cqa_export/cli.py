"""cqa-export"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.store import folder
from cqa_runtime.store.model import ExpertModel, Model
from cqa_runtime.support.console import conclude, counted
from cqa_runtime.support.errors import CqaError, require


@command
def main(
    run: Annotated[
        Path, typer.Argument(help="The run folder that cqa-train wrote. With --portable, it may be a model folder.")
    ] = Path("run"),
    out: Annotated[Path, typer.Option(help="The model folder to write.")] = Path("model"),
    trt: Annotated[bool, typer.Option("--trt", help="Also build TensorRT engines for this machine's GPU.")] = False,
    precision: Annotated[Literal["float16", "float32"], typer.Option(help="Of the TensorRT engines.")] = "float16",
    force: Annotated[bool, typer.Option("--force", help="Replace a model that holds posts this run lacks.")] = False,
    portable: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the first stage here, in files that need no cqa.")
    ] = None,
) -> None:
    """Write a run's ONNX graphs and user matrix to a model folder, once they match the torch model."""
    require("cpu", "onnxruntime")
    if portable:
        require("train", "onnx")
        from cqa_export.portable import check_portable_folder, export_portable

        check_portable_folder(portable)
        if portable.resolve() == out.resolve():
            raise CqaError(f"--portable and --out both name {out}; give each a folder of its own")
        if not trt and _is_model(run):
            export_portable(run, portable)
            return conclude(f"Wrote the first stage of {run} to {portable}.", "load it as docs/portable.md shows")
    require("train", "torch", "onnx", "onnxscript")
    from cqa_export.exporting import export

    model = export(run, out, trt=trt, precision=precision, force=force)
    made = f"Wrote {_description(model)} to {out}"
    if portable:
        export_portable(model, portable)
        made += f", and its first stage to {portable}"
    if isinstance(model, ExpertModel):
        conclude(f"{made}.", "find experts for a file of questions", "cqa-score", "QUESTIONS", "--model", out)
    else:
        conclude(f"{made}.", "rank the answers in a file of threads", "cqa-score", "THREADS", "--model", out)


def _is_model(path: Path) -> bool:
    with suppress(CqaError):
        return bool(folder.read_manifest(path, "cqa-model"))
    return False


def _description(model: Model) -> str:
    if not isinstance(model, ExpertModel):
        return "a model that ranks answers"
    engines = " with TensorRT engines" if model.engines else ""
    return f"a model of {counted(len(model.users.ids), 'person', 'people')}{engines}"
