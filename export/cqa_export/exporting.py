"""From a run folder to a model folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cqa_export.graphs import ranker_graph, token_lengths
from cqa_export.parity import check_ranker, check_rankings, check_router, trial_questions
from cqa_export.succession import succeeding
from cqa_runtime.backends.tensorrt.provenance import check_tensorrt, provenance
from cqa_runtime.routing.router import Router
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.model import AnswerModel, Engines, ExpertModel, Model
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_runtime.support.memory import release_freed_memory
from cqa_train.methods import load_method
from cqa_train.tracing import encoder_graph

Precision = Literal["float16", "float32"]


def export(
    run: PathLike = "run",
    out: PathLike = "model",
    *,
    trt: bool = False,
    precision: Precision = "float16",
    force: bool = False,
) -> Model:
    """Check and publish the ONNX model. With `trt`, then do the same for engines of that precision.

    A model that is in `out` already passes on its erasures and deletions and, unless `force`, its later updates.
    """
    folder.read_manifest(run, "cqa-run")
    folder.check_ours(out)
    while True:
        version = folder.version_of(out)
        model = build_model(_run_to_publish(run, out, force))
        with folder.locked(out) as path:
            if folder.version_of(path) == version:
                folder.save(model, path)
                break
        log.info("%s was updated meanwhile, so the export starts again.", out)
    return _add_engines(model, Path(out), precision) if trt else model


def build_model(run: Model) -> Model:
    """The checked model, in memory."""
    if isinstance(run, AnswerModel):
        ranker = replace(run, ranker_graph=ranker_graph(run)).changed(format="cqa-model")
        check_ranker(run, ranker)
        return ranker
    assert isinstance(run, ExpertModel)
    deployed = load_method(run.manifest.method).deploy(run)
    release_freed_memory()
    model = with_graph(deployed).changed(format="cqa-model")
    if model.users.ids:
        check_router(run, model)
    return model


def with_graph(model: ExpertModel) -> ExpertModel:
    return replace(model, encoder_graph=encoder_graph(model))


def _run_to_publish(run: PathLike, out: PathLike, force: bool) -> Model:
    trained = folder.load(run, "cqa-run")
    if not folder.exists(out):
        return trained
    try:
        old = folder.load(out, skip=["state"])
    except CqaError as error:
        if not force:
            raise CqaError(f"{error}. --force replaces the folder, and loses its record of deletions") from None
        with suppress(CqaError):  # The list of erased people outlasts damage to any other file.
            return Forgotten(folder.read_manifest(out), trained.manifest).erase_from(trained)
        return trained
    return succeeding(trained, old, force)


def with_engines(model: Model, precision: Precision) -> ExpertModel:
    """The model with checked TensorRT engines for this machine, in memory."""
    if not isinstance(model, ExpertModel):
        raise CqaError("TensorRT engines are for routers, and this model ranks answers")
    check_tensorrt()
    from cqa_runtime.backends.tensorrt.building import build_encoder, build_step

    graph = model.encoder_graph if precision == "float32" else encoder_graph(model, precision)
    engines = Engines(
        encoder=build_encoder(graph, *token_lengths(model)),
        step=build_step(model.users.vectors.shape[1], precision),
        built_for=provenance(model, precision),
    )
    model = replace(model, engines=engines)
    _check_engines(model)
    return model


def _add_engines(model: Model, out: Path, precision: Precision) -> Model:
    try:
        engines = with_engines(model, precision).engines
    except (CqaError, ImportError) as error:
        raise CqaError(f"no TensorRT engine was made: {error}. The ONNX model in {out} is ready to use") from None
    with folder.locked(out) as path:
        # An update may have come in while they were built. Engines serve any user matrix.
        current = folder.load(path)
        assert isinstance(current, ExpertModel)
        current = replace(current, engines=engines)
        folder.save(current, path)
    log.info("Added TensorRT engines in %s.", precision)
    return current


def _check_engines(model: Model) -> None:
    """Of the first stage alone, which is all that an engine runs."""
    model = model.changed(shortlist=0)
    questions, reference = trial_questions(model), Router(model, "onnx")
    everyone = reference.rank(reference.batcher.batch(questions), len(reference.users))
    expected = everyone.by_user(len(reference.users))
    check_rankings(Router(model, "tensorrt"), questions, expected, "the engine", "the ONNX graph")
