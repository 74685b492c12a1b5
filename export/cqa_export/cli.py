"""cqa-export"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cqa_runtime.cli.command import command
from cqa_runtime.support.errors import require


@command
def main(
    run: Annotated[Path, typer.Argument(help="The run folder that cqa-train wrote.")] = Path("run"),
    out: Annotated[Path, typer.Option(help="The model folder to write.")] = Path("model"),
    trt: Annotated[bool, typer.Option("--trt", help="Also build TensorRT engines for this machine's GPU.")] = False,
    precision: Annotated[Literal["float16", "float32"], typer.Option(help="Of the TensorRT engines.")] = "float16",
    force: Annotated[bool, typer.Option("--force", help="Replace a model that holds posts this run lacks.")] = False,
) -> None:
    """Write a run's ONNX graphs and user matrix to a model folder, once they match the torch model."""
    require("train", "torch", "onnx", "onnxscript")
    require("cpu", "onnxruntime")
    from cqa_export.exporting import export

    export(run, out, trt=trt, precision=precision, force=force)
