"""Hands freed memory back to the system."""

import ctypes
import platform


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread alone, so every stage of a long job would add to it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
