"""Text files that people also edit: decoding them, and writing CSV that is safe to open."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ferryman.core.atomic import atomic_path
from ferryman.core.errors import FerrymanError, listed

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def decode_text(content: bytes, source: str) -> tuple[str, bool]:
    """The decoded text, and whether it was Unicode. Old code pages cannot be told apart."""
    for encoding in (json.detect_encoding(content), "cp1252"):
        try:
            return content.decode(encoding).rstrip("\x1a\x00"), encoding != "cp1252"
        except UnicodeDecodeError:
            continue
    raise FerrymanError(f"{source} is neither Unicode nor Windows-1252 text. Save it as UTF-8.")


def not_unicode(source: str, classes: Iterable[str]) -> str:
    """The warning for a file that was read as Windows-1252."""
    shown = listed(sorted(classes, key=str.isascii))
    return (
        f"{source} is not Unicode, so it was read as Windows-1252 (Western European)"
        f"{shown and f', with the classes {shown}'}. If any name is wrong, save it as UTF-8."
    )


@contextmanager
def csv_rows(path: Path, header: Sequence[str]) -> Iterator[Callable[[Iterable[Sequence]], None]]:
    """Yield a function that appends rows. The file appears once the block has succeeded."""
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        yield lambda rows: writer.writerows(map(as_text, row) for row in rows)


def as_text(cell: object) -> object:
    """The cell, with an apostrophe before it if a spreadsheet would take it for a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
