"""Tuning of the memory allocator. Its settings are changed only in Ferryman's own processes."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's parameters.


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)


def release_freed_memory() -> None:
    """Small arrays that are kept split the space that large ones have freed, so the heap grows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
