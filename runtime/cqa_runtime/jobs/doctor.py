"""Describes this machine and installation: most of a bug report."""

import platform
from importlib import metadata
from pathlib import Path

from cqa_runtime.backends.choice import BACKENDS, check_installed
from cqa_runtime.backends.gpus import gpu_names
from cqa_runtime.routing.router import Router
from cqa_runtime.store import folder
from cqa_runtime.support.cpus import usable_cpus

_PACKAGES = ("cqa", "numpy", "numba", "onnxruntime", "onnxruntime-gpu", "torch", "tensorrt-cu13", "cupy-cuda13x")
_FEATURES = ("avx2", "fma", "avxvnni", "avx512bw", "avx512vnni", "neon")


def diagnose(model: Path) -> list[str]:
    """If there is a model, each back end is tried on it."""
    from cqa_runtime.backends.cpu import simd

    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    lines = [f"python: {platform.python_version()} on {platform.platform()}"]
    lines += [f"{name}: {installed.get(name, 'not installed')}" for name in _PACKAGES]
    features = " ".join(name for name in _FEATURES if f"+{name}" in simd.FEATURES) or "no vector extensions"
    lines += [f"CPU: {usable_cpus()} usable; {features}", f"GPUs: {', '.join(gpu_names()) or 'none found'}"]
    for name in BACKENDS:
        try:
            check_installed(name)
            verdict = "usable (not tried: no router model is given)"
            if (model / folder.MANIFEST).exists() and folder.read_manifest(model).task == "experts":
                router = Router(model, name)
                router.route("a trial question")
                verdict = f"usable, on {router.backend.device} in {router.backend.precision}"
        except Exception as error:  # Whatever went wrong is the finding.
            verdict = f"not usable: {error}"
        lines.append(f"back end {name}: {verdict}")
    return lines
