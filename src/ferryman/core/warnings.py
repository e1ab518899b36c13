"""The warnings of the verb that is running, which any layer can add to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ferryman.core.names import readable

log = logging.getLogger("ferryman")


@dataclass
class _Collector:
    logs: bool
    messages: list[str] = field(default_factory=list)


_collector: ContextVar[_Collector | None] = ContextVar("collector", default=None)


def warn(*messages: str) -> None:
    """Log each new message now, since a run can be long, and keep it for the result."""
    collector = _collector.get() or _Collector(logs=True)
    for message in map(readable, messages):  # A log file could not hold a name's raw bytes.
        if message not in collector.messages:
            collector.messages.append(message)
            if collector.logs:
                log.warning(message)


def collected() -> list[str]:
    """The running verb's list of warnings. It is not a copy, so it also gets later ones."""
    collector = _collector.get()
    return [] if collector is None else collector.messages


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Collect warnings. Only the outermost block logs them, so a caller passes inner ones on."""
    collector = _Collector(logs=_collector.get() is None)
    token = _collector.set(collector)
    try:
        yield collector.messages
    finally:
        _collector.reset(token)
