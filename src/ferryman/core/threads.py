"""A pool of threads that stops promptly after a failure."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def thread_pool(
    threads: int, initializer: Callable[[], None] | None = None
) -> Iterator[ThreadPoolExecutor]:
    """On leaving, it drops the work that has not begun."""
    pool = ThreadPoolExecutor(threads, initializer=initializer)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
