"""What the benchmarks share: their arguments, timing of whole processes, resuming, and tables."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from cqa_runtime.support.cpus import usable_cpus


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of real data; see docs/data.md")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for models, inputs and results")
    return parser


def hardware():
    from cqa_runtime.backends.cpu import simd
    from cqa_runtime.backends.gpus import gpu_names

    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    vectors = f"{simd.LANES * 32}-bit vectors, {'with' if simd.HAS_VNNI else 'no'} VNNI"
    gpus = ", ".join(gpu_names()) or "none"
    return f"{names[0] if names else platform.machine()}, {usable_cpus()} cores, {vectors}; GPU: {gpus}"


def command(name):
    return str(Path(sys.executable).with_name(name))


@dataclass
class Finished:
    seconds: float
    megabytes: float
    output: str


# A child inherits its parent's peak memory, so a small launcher stands between this process and the one measured.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - started} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run(*words, env=None):
    """Run a whole process, and measure its wall time and peak memory."""
    with tempfile.NamedTemporaryFile("r") as measures:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, measures.name, *map(str, words)]
        process = subprocess.run(launch, capture_output=True, text=True, env=os.environ | (env or {}))
        if process.returncode:
            raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{process.stderr[-3000:]}")
        seconds, kilobytes = map(float, measures.read().split())
    return Finished(seconds, kilobytes / 1024, process.stdout)


def fastest(function, repeats=3):
    """The least wall time of some calls."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def remembered(path, compute):
    """A result that is computed once, so that a long benchmark resumes where it stopped."""
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_text(json.dumps(result))
        path.with_suffix(".partial").replace(path)
    return json.loads(path.read_text())


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
