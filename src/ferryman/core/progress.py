"""Progress on standard error: a bar in a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta

from ferryman.core.names import readable

_SECONDS_BETWEEN_LINES = 30
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)
_watcher: ContextVar[Callable[[str, float], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watched(watcher: Callable[[str, float], None]) -> Iterator[None]:
    """Inside the block, `watcher` is also called with each title and the fraction that is done."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    """Hide progress inside the block. An inner block cannot undo an outer one."""
    token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


def announce(text: str) -> None:
    """Print a line on standard error, unless progress is hidden."""
    if not _quiet.get():
        print_to_stderr(text)


def print_to_stderr(text: str) -> None:
    """Print a line on standard error. A full disk or a closed pipe does not stop the work."""
    with suppress(OSError):
        print(readable(text), file=sys.stderr)


@contextmanager
def progress(title: str | None, total: float, start: float = 0) -> Iterator[Callable[..., None]]:
    """Yield `report(done, note="")`. Work without a title shows nothing."""
    watcher = _watcher.get()
    with _shown(title, total, start) as show:

        def report(done: float, note: str = "") -> None:
            show(done, note)
            if watcher and title:
                watcher(title, done / (total or 1))

        yield report


@contextmanager
def _shown(title: str | None, total: float, start: float) -> Iterator[Callable[..., None]]:
    if title is None or _quiet.get():
        yield lambda done, note="": None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        yield from _bar(title, total, start)
    else:
        yield _lines(title, total, start)


def _bar(title: str, total: float, start: float) -> Iterator[Callable[..., None]]:
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left  {task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(title, total=total, completed=start, note="")  # type: ignore[arg-type]
        yield lambda done, note="": bar.update(task, completed=done, note=note)


def _lines(title: str, total: float, start: float) -> Callable[..., None]:
    began = last = time.monotonic()

    def report(done: float, note: str = "") -> None:
        nonlocal last
        now = time.monotonic()
        if now - last >= _SECONDS_BETWEEN_LINES and done > start:
            last = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - start)))
            print_to_stderr(f"{title}: {done / total:.0%}, {left} left  {note}".rstrip())

    return report
