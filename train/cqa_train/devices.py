"""Chooses the device, and joins the other processes under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from cqa_runtime.support.cpus import usable_cpus
from cqa_runtime.support.errors import CqaError


@contextmanager
def training_device(name: str) -> Iterator[torch.device]:
    torch.set_num_threads(min(torch.get_num_threads(), usable_cpus()))
    device = _resolve(name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or distributed.is_initialized():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def _resolve(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise CqaError(f"there is no device named {name!r}; choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise CqaError(
            f"--device {name} needs a GPU and a CUDA build of torch, and torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPU(s); use --device cpu"
        )
    return torch.device(name)
