"""File names as text. Python keeps a byte that it could not decode as a lone surrogate."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_UNDECODED = re.compile("[\udc80-\udcff]+")


def readable(text: str) -> str:
    """The text with undecoded bytes read as UTF-8 or, failing that, as Latin-1."""
    return text if text.isascii() else _UNDECODED.sub(_decoded, text)


def is_unicode(path: object) -> bool:
    """Whether a path is valid Unicode, which libraries written in Rust or C++ require."""
    return not _UNDECODED.search(str(path))


@contextmanager
def openable(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary link to it if its name is not valid Unicode."""
    if is_unicode(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "link")).symlink_to(path.absolute())
        yield link


def _decoded(found: re.Match[str]) -> str:
    content = found[0].encode("ascii", "surrogateescape")
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")
