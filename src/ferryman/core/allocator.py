"""Tuning of the memory allocator, for Ferryman's own processes and never for a library call."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's parameters.


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
