"""The lock between processes. A kill releases it, and a normal exit leaves no file behind."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def held(file: Path, *, wait: bool = False) -> Iterator[bool | None]:
    """Hold the lock `file` during the block, waiting for it if `wait` is set.

    It yields True if the lock was acquired, False if another process holds it, and None on a file
    system without locks. The block runs in every case.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(file)
    acquired: bool | None = True
    try:
        lock.acquire(blocking=wait)
        while not file.exists():  # Its last holder removed it just as it was opened here.
            lock.release()
            lock.acquire(blocking=wait)
    except (Timeout, FileNotFoundError):
        acquired = False
    except (OSError, NotImplementedError):
        acquired = None
    try:
        yield acquired
    finally:
        if acquired:
            with suppress(OSError):
                file.unlink()
            lock.release()
