"""Which NVIDIA GPUs there are, asked of the driver without loading any framework."""

import ctypes
import sys
from functools import cache

from cqa_runtime.support.errors import CqaError


@cache
def gpu_names() -> list[str]:
    """In CUDA's order, and only those that CUDA_VISIBLE_DEVICES allows."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [
        name.value.decode()
        for index in range(count.value)
        if not (driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetName(name, len(name), device))
    ]


def require_gpu() -> str:
    if not gpu_names():
        raise CqaError("no NVIDIA GPU was found: use a machine with one, and a driver that nvidia-smi can see")
    return gpu_names()[0]
