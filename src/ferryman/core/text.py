"""Bytes as text: UTF-8, UTF-16 or UTF-32, and otherwise Windows-1252."""

import json
from collections.abc import Iterable

from ferryman.core.errors import FerrymanError, listed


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
