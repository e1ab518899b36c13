"""Decode a whole set on every core, and report what was unreadable or lost in decoding."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np

from ferryman.core.addresses import REQUESTS_AT_ONCE
from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.progress import progress
from ferryman.core.threads import thread_pool
from ferryman.data.decoding import ToDecode, decode
from ferryman.data.images import ImageSet, Unread, to_decode
from ferryman.data.rasters.composing import Omitted
from ferryman.data.rasters.raster import UnreadableImageError

_SHOWN = 3
_SEE = "`ferryman inspect --out sheet.png` shows the result."
_REDO = "The run, model or embeddings were made that way. Create them again to use all of the data."
_FEW_LEVELS, _FEW_LEVELS_IN_A_RANGE = 128, 16
T = TypeVar("T")
_CHUNK = 32


class NothingReadableError(FerrymanError):
    """No image of a set can be read."""


class Omissions:
    """Collects what was lost in each decoded image."""

    def __init__(self, composite: Composite) -> None:
        self._composite = composite
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)
        self._levels: list[tuple[float, float]] = []

    def add(self, image_id: str, omitted: Omitted) -> None:
        for kind, found in vars(omitted).items():
            if found:
                self._counts[kind] += 1
                self._examples[kind] += [image_id] * (self._counts[kind] <= _SHOWN)
        self._levels += [omitted.levels] if omitted.levels else []

    def messages(self) -> list[str]:
        """One message per kind of loss, with its remedy."""
        texts = {
            "bands": f"more bands or pages than the first ones, and only those are read. {_REDO}",
            "levels": self._narrow_range(),
            "clipped": f"most values outside {Composite(range=self._composite.range)}, and will "
            f"look black or white. If that is wrong, pass another --range. {_SEE}",
        }
        return [
            f"{counted(count, 'image')} "
            f"({'such as ' * (count > _SHOWN)}{listed(self._examples[kind])}) "
            f"{'have' if count > 1 else 'has'} {text}"
            for kind, text in texts.items()
            if (count := self._counts[kind]) and text
        ]

    def _narrow_range(self) -> str | None:
        if not self._levels:
            return None
        darkest, lightest = np.array(self._levels).T
        low, high, composite = darkest.min(), np.quantile(lightest, 0.98), self._composite
        used = f"only about {high - low + 1:.0f} of the 256 grey levels"
        looks = "dark" if high < 64 else "white" if low > 192 else "flat"
        if composite.range and high - low < _FEW_LEVELS_IN_A_RANGE:
            return (
                f"{used} with {Composite(range=composite.range)}, and will look {looks}. If that "
                f"is wrong, pass another --range. {_SEE}"
            )
        if composite.first_bands and not composite.range and high - low < _FEW_LEVELS:
            return f"more than 8 bits, of which {used} remain, and will look {looks}. {_REDO}"
        return None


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
    resizes outside the interpreter lock. Archives and parquet files are read on this thread and in
    order, which is fastest. Remote files are requested ahead, many at once.
    """

    def attempt(function: Callable, argument: object, row: int) -> object:
        try:
            return function(argument)
        except UnreadableImageError as error:
            failures[row] = str(error)
            return None

    def started(row: int) -> ToDecode | Future[ToDecode]:
        image = images._located(row)
        if isinstance(image, Unread) and image.is_request:
            return requests.submit(copy_context().run, to_decode, image)
        return to_decode(image)

    def run(chunk: dict[int, Any]) -> list[tuple[int, Omitted, Any]]:
        for row, raw in chunk.items():
            chunk[row] = attempt(Future.result, raw, row) if isinstance(raw, Future) else raw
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
    with (
        thread_pool(workers) as pool,
        thread_pool(REQUESTS_AT_ONCE) as requests,
        progress(title, len(images)) as report,
    ):
        for start in range(0, len(images), _CHUNK):
            rows = range(start, min(start + _CHUNK, len(images)))
            chunk = {row: attempt(started, row, row) for row in rows}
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
        kind = FerrymanError if remedy else NothingReadableError
        if all("--" in cause for cause in failures.values()):  # The cause names its own remedy.
            raise kind(
                f"{problem}. The images are read with {images._composite}, as the options, the "
                f"model or most of the images require. Pass other options{remedy}."
            )
        raise kind(f"{problem}. Replace or remove them{remedy}. `ferryman inspect` lists them all.")
    kept = images.take(np.setdiff1d(np.arange(len(images)), list(failures)))
    return kept.with_warnings([f"{problem}. They are skipped."])


def readable(images: ImageSet, skip: bool) -> ImageSet:
    """Check every image by decoding it at the smallest size that still reads all of its bytes."""
    failures, omissions = dict[int, str](), Omissions(images._composite)
    deque(map_images(images, lambda raw: decode(raw, 1).mode, "Checking", failures, omissions), 0)
    return without_unreadable(with_omissions(images, omissions.messages()), failures, skip)


def with_omissions(images: ImageSet, messages: list[str]) -> ImageSet:
    return images.with_warnings([f"{images.name}: {each}" for each in messages])
