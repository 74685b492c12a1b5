"""From threads files to a run folder."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import torch

from cqa_runtime.posts.dates import in_utc
from cqa_runtime.store import folder
from cqa_runtime.store.model import Model
from cqa_runtime.support.console import log
from cqa_runtime.support.files import PathLike
from cqa_train.corpus import Corpus, Removals
from cqa_train.devices import training_device
from cqa_train.loop import CHECKPOINTS, Options, is_first_process
from cqa_train.methods import load_method
from cqa_train.settings import build_settings


def train(
    threads: PathLike | Iterable[PathLike],
    method: str = "router",
    out: PathLike = "run",
    *,
    until: datetime | None = None,
    device: str = "auto",
    seed: int = 0,
    settings: Mapping[str, Any] = {},
    forgotten_in: PathLike | None = None,
) -> Model:
    """Fit a method and write its run folder. A killed run resumes when it is started again unchanged.

    `forgotten_in` is a model folder, whose erased people and deleted posts are left out of training, and stay out of
    every model made from this run.
    """
    chosen = build_settings(load_method(method).Settings, settings)
    folder.check_ours(out, "cqa-run")
    with training_device(device) as target:
        removals = Removals(None if forgotten_in is None else folder.load(forgotten_in, skip=["state"]))
        corpus = Corpus.read(threads, until and in_utc(until), removals, spooled=method == "router")
        del removals
        log.info("Training %s on %d threads, on %s.", method, len(corpus.threads), target)
        fingerprint = f"{method} {chosen} {seed} {corpus.fingerprint()}"
        options = Options(target, seed, Path(out), fingerprint)
        if not is_first_process():
            return fit_run(corpus, method, settings, options)
        with folder.locked(out, "cqa-run") as path:
            run = fit_run(corpus, method, settings, options)
            folder.save(run, path)
            for checkpoint in path.glob(CHECKPOINTS):
                checkpoint.unlink()
    return run


def fit_run(corpus: Corpus, method: str, settings: Mapping[str, Any] = {}, options: Options | None = None) -> Model:
    """Fit a method in memory."""
    module = load_method(method)
    chosen = build_settings(module.Settings, settings)
    options = options or Options()
    torch.manual_seed(options.seed)
    run: Model = module.fit_method(corpus, chosen, options)
    run = run.with_history(run.history.merged(corpus.markers))
    return run.changed(settings=msgspec.to_builtins(chosen), date=corpus.date, erased=corpus.forgotten.erasures())
