"""Names that say where images came from, such as `slide3` or `patient_id`."""

import re
from collections.abc import Iterable

_SOURCES = re.compile(
    r"(slide|wsi|patient|subject|donor|specimen|case|scene|part|video|"
    r"group|site|hospital|area|plate|well|lot|batch|session)s?(id)?"
)


def is_source_word(word: str) -> bool:
    """Whether it names something that several images come from, such as `slide`."""
    return bool(_SOURCES.fullmatch(word))


def are_numbered_sources(names: Iterable[str]) -> bool:
    """Whether all of the names are like `slide3` or `Patient_12`."""
    return all(
        re.search(r"\d", name) and any(map(is_source_word, words_of(name))) for name in names
    )


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
