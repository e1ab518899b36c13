"""CSV files whose text a spreadsheet cannot mistake for formulas."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ferryman.core.atomic import atomic_path

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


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
