"""The one training loop: CPU or CUDA, one process or several, repeatable, resumable, stopping early on dev."""

import gc
import math
import os
import pickle
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from cqa_runtime.support.console import log, progress
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import open_output
from cqa_train.settings import Schedule

CHECKPOINTS = "checkpoint-*.pt"
_BATCHES_SORTED_TOGETHER = 50


@dataclass(frozen=True)
class Options:
    """Where and how a run happens, as opposed to what it learns."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    seed: int = 0
    checkpoints: Path | None = None
    fingerprint: str = ""  # Of the data and the settings. A checkpoint with another one is ignored.


class Task(nn.Module):
    """A network with its examples. Data is held in buffers, so that it moves to the device once."""

    examples: int
    lengths: np.ndarray | None = None  # If given, examples of like length share a batch.
    mixed_precision = False

    def hold(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.as_tensor(array), persistent=False)

    def forward(self, batch: Tensor) -> Tensor:
        """The mean loss of these examples. It must not read a value back from the device."""
        raise NotImplementedError

    def dev_score(self) -> float | None:
        """Higher is better. None if there are no dev examples, and the training loss decides."""
        raise NotImplementedError


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def fit(task: Task, schedule: Schedule, options: Options, stage: str) -> dict[str, Any]:
    """Leave the task on the CPU with the weights of its best epoch, and report how it went."""
    task.to(options.device)
    optimiser = _optimiser(task, schedule)
    checkpoint = options.checkpoints / CHECKPOINTS.replace("*", stage) if options.checkpoints else None
    state = _resume(checkpoint, options, task, optimiser) or {"scores": [], "seconds": 0.0}
    scores: list[float] = state["scores"]
    step: nn.Module = task
    if distributed.is_initialized():
        step = nn.parallel.DistributedDataParallel(task, broadcast_buffers=False)

    while len(scores) < schedule.epochs and not _stalled(scores, schedule):
        started, epoch = time.perf_counter(), len(scores) + 1
        for group in optimiser.param_groups:
            group["lr"] = schedule.learning_rate * schedule.rate_decay ** (epoch - 1)
        task.train()
        loss = float(run_epoch(step, optimiser, _batches(task, schedule, options, epoch), task, stage))
        task.eval()
        with torch.no_grad():
            finite = math.isfinite(loss) and all(weight.isfinite().all() for weight in task.parameters())
            if not finite:
                raise CqaError(f"{stage} diverged in epoch {epoch} (NaN or infinite loss); lower learning_rate")
            score = task.dev_score()
        log.info("%s, epoch %d: loss %.4f%s", stage, epoch, loss, "" if score is None else f", dev {score:.4f}")
        score = -loss if score is None else score
        if score > max(scores, default=-math.inf):
            state["best"] = {name: tensor.clone() for name, tensor in task.state_dict().items()}
        scores.append(score)
        state["seconds"] += time.perf_counter() - started
        if checkpoint and is_first_process():
            latest = {"weights": task.state_dict(), "optimiser": optimiser.state_dict()}
            with open_output(checkpoint) as stream:
                torch.save(state | latest | {"fingerprint": options.fingerprint}, stream)

    task.load_state_dict(state["best"])
    task.cpu().eval()
    return {
        "epochs": len(scores),
        "best_epoch": int(np.argmax(scores)) + 1,
        "dev_score": max(scores),
        "stopped_early": _stalled(scores, schedule),
        "seconds": round(state["seconds"], 2),
    }


def run_epoch(
    step: nn.Module, optimiser: torch.optim.Optimizer, batches: list[Tensor], task: Task, stage: str
) -> Tensor:
    """The mean loss, still on the device. Each process takes its share of every batch."""
    rank, processes = (distributed.get_rank(), distributed.get_world_size()) if step is not task else (0, 1)
    device = batches[0].device
    half = task.mixed_precision and device.type == "cuda" and torch.cuda.is_bf16_supported(False)
    total = torch.zeros((), device=device)
    for batch in progress(batches, stage):
        share = batch[rank::processes]
        # bfloat16 has the range of float32, so there is no loss scaling, which would synchronise.
        with torch.autocast("cuda", torch.bfloat16, enabled=half):
            loss = step(share if len(share) else batch[:1]) * (len(share) * processes / len(batch))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.detach()
    if processes > 1:
        distributed.all_reduce(total)
    return total / (len(batches) * processes)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def _optimiser(task: Task, schedule: Schedule) -> torch.optim.Optimizer:
    kind = torch.optim.AdamW if schedule.optimiser == "adam" else torch.optim.SGD
    optimiser = kind(task.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)
    # Making the first one leaves a cycle that holds every caller's frame, and so the examples, after they return.
    gc.collect()
    return optimiser


def _stalled(scores: list[float], schedule: Schedule) -> bool:
    return bool(scores) and len(scores) - 1 - int(np.argmax(scores)) >= schedule.patience


def _batches(task: Task, schedule: Schedule, options: Options, epoch: int) -> list[Tensor]:
    """All chance in an epoch comes from the seed and its number, so a resumed run repeats an unbroken one."""
    random = np.random.default_rng([options.seed, epoch])
    torch.manual_seed(int(random.integers(1 << 62)) + (distributed.get_rank() if distributed.is_initialized() else 0))
    order = random.permutation(task.examples)
    if task.lengths is not None:
        runs = np.arange(task.examples) // (schedule.batch_size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((task.lengths[order], runs))]
    batches = torch.as_tensor(order, device=options.device).split(schedule.batch_size)
    return [batches[index] for index in random.permutation(len(batches))]


def _resume(
    checkpoint: Path | None, options: Options, task: Task, optimiser: torch.optim.Optimizer
) -> dict[str, Any] | None:
    if checkpoint is None or not checkpoint.exists():
        return None
    try:
        state: dict[str, Any] = torch.load(checkpoint, map_location=options.device, weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise CqaError(f"{checkpoint} is damaged; delete it to train from the start") from None
    if state.get("fingerprint") != options.fingerprint:
        return None
    task.load_state_dict(state.pop("weights"))
    optimiser.load_state_dict(state.pop("optimiser"))
    log.info("Resuming after epoch %d from %s.", len(state["scores"]), checkpoint)
    return state
