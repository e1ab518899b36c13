"""The process's standard streams and locale, which may be full, closed or limited to ASCII."""

import codecs
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ferryman.core.progress import print_to_stderr


class WarningLines(logging.Handler):
    """Prints each warning as a line on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print_to_stderr(f"Warning: {record.getMessage()}")


def prefer_utf8_to_ascii() -> None:
    """Use UTF-8 where the locale says ASCII, which only means that no locale was chosen.

    Python fixes the encoding of file names when it starts, so this may restart the process.
    """
    if _is_ascii(sys.getfilesystemencoding()):
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # It was closed.
            setattr(sys, name, Path(os.devnull).open("w", errors="ignore"))  # noqa: SIM115
        else:
            encoding = "utf-8" if _is_ascii(stream.encoding) else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def is_standard_output(path: str) -> bool:
    with suppress(OSError, ValueError):
        found = Path(path).stat()
        discarded = os.path.samestat(found, Path(os.devnull).stat())
        return os.path.samestat(found, os.fstat(1)) and not discarded
    return False


@contextmanager
def reporting_failed_output() -> Iterator[None]:
    """Report a failure to print. Verbs handle their own `OSError`s, so any other is from that."""
    try:
        yield
    except OSError as error:
        print_to_stderr(
            f"Error: standard output could not be written: {error.strerror}. Send it elsewhere."
        )
        sys.exit(1)
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and change the status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_ascii(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "ascii"
