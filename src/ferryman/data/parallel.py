"""Decode a whole set on every core, and deal with the images that cannot be read."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from ferryman.core.errors import FerrymanError, counted
from ferryman.core.progress import progress
from ferryman.data.composing import Omitted
from ferryman.data.decoding import ToDecode, decode
from ferryman.data.images import ImageSet
from ferryman.data.omissions import Omissions
from ferryman.data.rasters.raster import UnreadableImageError

T = TypeVar("T")
_CHUNK = 32


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_images(
    images: ImageSet,
    work: Callable[[ToDecode], T],
    title: str | None,
    failures: dict[int, str],
    omissions: Omissions | None = None,
) -> Iterator[T]:
    """Yield the result of `work` for each readable image, in order.

    `failures` collects the cause for each other row. Threads suffice, since Pillow decodes and
    resizes outside the interpreter lock. Files are read on this thread and in order, which is
    fastest for archives and parquet files.
    """

    def attempt(function: Callable, argument: object, row: int) -> object:
        try:
            return function(argument)
        except UnreadableImageError as error:
            failures[row] = str(error)
            return None

    def run(chunk: dict[int, Any]) -> list[tuple[int, Omitted, Any]]:
        done = {row: attempt(work, raw, row) for row, raw in chunk.items() if row not in failures}
        return [
            (row, chunk[row].omitted, made) for row, made in done.items() if row not in failures
        ]

    def finished() -> Iterator[T]:
        for row, omitted, made in pending.popleft().result():
            if omissions:
                omissions.add(images.ids[row], omitted)
            yield made

    workers = min(core_count(), 32)
    pending: deque[Future[list[tuple[int, Omitted, Any]]]] = deque()
    with ThreadPoolExecutor(workers) as pool, progress(title, len(images)) as report:
        for start in range(0, len(images), _CHUNK):
            rows = range(start, min(start + _CHUNK, len(images)))
            chunk = {row: attempt(images._to_decode, row, row) for row in rows}
            pending.append(pool.submit(run, chunk))
            if len(pending) > 2 * workers:
                yield from finished()
            report(start)
        while pending:
            yield from finished()


def map_all(images: ImageSet, work: Callable[[ToDecode], T]) -> Iterator[T]:
    """As `map_images`, for images that were already checked, so that any failure is an error."""
    failures: dict[int, str] = {}
    for made in map_images(images, work, None, failures):
        if failures:  # A file changed after the check, and rows would no longer line up.
            break
        yield made
    without_unreadable(images, failures, skip=False)


def describe_failures(images: ImageSet, failures: dict[int, str]) -> str:
    shown = "; ".join(f"{images.ids[row]} ({failures[row]})" for row in sorted(failures)[:5])
    return f"{len(failures):,} of {counted(len(images), 'image')} cannot be read: {shown}"


def without_unreadable(images: ImageSet, failures: dict[int, str], skip: bool) -> ImageSet:
    """Drop the failed rows with a warning if that was asked for, else name them and stop."""
    if not failures:
        return images
    problem = f"{images.name}: {describe_failures(images, failures)}"
    if not skip or len(failures) == len(images):
        remedy = "" if len(failures) == len(images) else ", or pass --skip-unreadable"
        if all("--" in cause for cause in failures.values()):  # The cause names its own remedy.
            raise FerrymanError(
                f"{problem}. The images are read with {images._composite}, as the options, the "
                f"model or most of the images require. Pass other options{remedy}."
            )
        raise FerrymanError(
            f"{problem}. Replace or remove them{remedy}. `ferryman inspect` lists them all."
        )
    kept = images.take(np.setdiff1d(np.arange(len(images)), list(failures)))
    return kept.with_warnings([f"{problem}. They are skipped."])


def readable(images: ImageSet, skip: bool) -> ImageSet:
    """Check every image by decoding it at the smallest size that still reads all of its bytes."""
    failures, omissions = dict[int, str](), Omissions(images._composite)
    deque(map_images(images, lambda raw: decode(raw, 1).mode, "Checking", failures, omissions), 0)
    return without_unreadable(with_omissions(images, omissions.told()), failures, skip)


def with_omissions(images: ImageSet, messages: list[str]) -> ImageSet:
    return images.with_warnings([f"{images.name}: {each}" for each in messages])
