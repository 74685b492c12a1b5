"""Compiles the fused step's kernels for GPUs that are not here, from the very arguments that the step passes.

It is a process of its own, since the other tests have Triton interpret. It prints a line of JSON for each kernel.
"""

import json
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from cqa_runtime.backends.pytorch.fused import FusedStep
from cqa_runtime.backends.pytorch.steps import Entries

launch = JITFunction.run


def compile_only(kernel, *arguments, warmup, **options):
    compiled = launch(kernel, *arguments, warmup=True, **options)
    facts = {"name": compiled.name, "architecture": compiled.metadata.target.arch, "shared": compiled.metadata.shared}
    print(json.dumps(facts | {"cubin": len(compiled.asm["cubin"]), "tensor_cores": "mma" in compiled.asm["ptx"]}))


def pretend(architecture):
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )


def search(users, size, questions):
    whole, real = torch.zeros(questions + 1, dtype=torch.int32), torch.zeros(questions + 1)
    step = FusedStep(torch.zeros(users, dtype=torch.int32), torch.empty(users, size), torch.ones(users))
    step(torch.zeros(questions, size), Entries(whole, whole, whole, whole, real), 18, 1024)


if __name__ == "__main__":
    JITFunction.run = compile_only
    for architecture in (80, 90):
        pretend(architecture)
        search(users=1024, size=200, questions=200)
        search(users=1 << 18, size=22, questions=1)
