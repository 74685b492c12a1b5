"""From a run folder to a model folder."""

from pathlib import Path
from typing import Literal

from cqa_export.graphs import encoder_graph, ranker_graph
from cqa_export.parity import check_ranker, check_rankings, check_router, trial_questions
from cqa_runtime.backends.tensorrt.provenance import check_tensorrt, provenance
from cqa_runtime.routing.router import Router
from cqa_runtime.routing.state.keys import MOST_TAGS
from cqa_runtime.store import folder
from cqa_runtime.store.erasure import Forgotten
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import log
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import PathLike
from cqa_train.methods import load_method

Precision = Literal["float16", "float32"]


def export(
    run: PathLike = "run",
    out: PathLike = "model",
    *,
    trt: bool = False,
    precision: Precision = "float16",
    force: bool = False,
) -> Model:
    """Check and publish the ONNX model. With `trt`, then do the same for engines of that precision."""
    trained = folder.load(run, "cqa-run")
    folder.check_ours(out)
    forgotten = _forgotten_in(Path(out), force)
    model = build_model(forgotten.erase_from(trained))
    with folder.locked(out) as path:
        if _forgotten_in(path, force).hashes != forgotten.hashes:
            raise CqaError(f"someone was erased from {path} during this export; run it again")
        if not force and (path / folder.MANIFEST).exists():
            _refuse_to_lose_posts(path, model)
        folder.save(model, path)
    log.info("Wrote %s.", out)
    return _add_engines(model, Path(out), precision) if trt else model


def build_model(run: Model) -> Model:
    """The checked model, in memory."""
    if run.manifest.task == "answers":
        model = run.changed({"ranker.onnx": ranker_graph(run)}, format="cqa-model")
        check_ranker(run, model)
        return model
    model = load_method(run.manifest.method).deploy(run)
    model = model.changed({"encoder.onnx": encoder_graph(model)}, format="cqa-model")
    if model["user_ids.json"]:
        check_router(run, model)
    return model


def _forgotten_in(path: Path, force: bool) -> Forgotten:
    try:
        return Forgotten(folder.read_manifest(path) if (path / folder.MANIFEST).exists() else None)
    except CqaError as error:
        if not force:
            raise CqaError(f"{error}. --force replaces it, and loses its list of erased people") from None
        return Forgotten(None)


def _refuse_to_lose_posts(path: Path, model: Model) -> None:
    try:
        missing = folder.load(path).history.posts_missing_from(model.history)
    except CqaError as error:
        raise CqaError(f"{error}. --force replaces the folder") from None
    if missing:
        raise CqaError(
            f"{path} holds {missing} post(s) that this run lacks; train on all the threads, "
            "choose another --out, or replace it with --force"
        )


def with_engines(model: Model, precision: Precision) -> Model:
    """The model with checked TensorRT engines for this machine, in memory."""
    if model.manifest.task == "answers":
        raise CqaError("TensorRT engines are for routers, and this model ranks answers")
    check_tensorrt()
    from cqa_runtime.backends.tensorrt.building import build_encoder, build_step

    graph = model.blob("encoder.onnx") if precision == "float32" else encoder_graph(model, precision)
    engines = {
        "encoder.engine": build_encoder(graph, model.manifest.settings["max_tokens"] + MOST_TAGS),
        "scoring.engine": build_step(model.array("users").shape[1], precision),
    }
    model = model.changed(engines | {"engines.json": provenance(model, precision)})
    _check_engines(model)
    return model


def _add_engines(model: Model, out: Path, precision: Precision) -> Model:
    try:
        built = with_engines(model, precision)
    except (CqaError, ImportError) as error:
        raise CqaError(f"no TensorRT engine was made: {error}. The ONNX model in {out} is ready to use") from None
    with folder.locked(out) as path:
        # An update may have come in while they were built. Engines serve any user matrix.
        model = folder.load(path).changed({name: part for name, part in built.parts.items() if name not in model})
        folder.save(model, path)
    log.info("Added TensorRT engines in %s.", precision)
    return model


def _check_engines(model: Model) -> None:
    """Of the first stage alone, which is all that an engine runs."""
    model = model.changed(shortlist=0)
    questions, reference = trial_questions(model), Router(model, "onnx")
    everyone = reference.rank(reference.batcher.batch(questions), len(reference.users))
    expected = everyone.by_user(len(reference.users))
    check_rankings(Router(model, "tensorrt"), questions, expected, "the engine", "the ONNX graph")
