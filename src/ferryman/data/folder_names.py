"""What the name of a folder means.

A wrapper is a folder such as `images` or `data`, which only holds the images and is not a class,
split or domain. A folder such as `unlabeled` holds images that have no label yet.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from ferryman.data.selection import split_called

Folders = tuple[str, ...]
_CONTENTS = r"(?:images?|imgs?|data|photos|pictures|pics|files)"
_UNLABELLED = re.compile(
    r"(?:(?:un|non?|not|without|to|to be|needs?) ?(?:label+(?:ed|s|ing)?|annotat(?:ed?|ions?))"
    rf"|unsorted|no class)(?: {_CONTENTS})?(?: ?\d+)?"
)
_WRAPPER = re.compile(
    r"(?:(?:all|raw|original|jpeg|jpg|png) ?)?(?:images|imgs|data ?set|data)"
    rf"|label+ed(?: {_CONTENTS})?|(?:\w+ )*images ?(?:part ?)?\d+"
)
# These are classes or domains too often to be taken for wrappers where they have neighbours.
_LONE_WRAPPER = re.compile(
    r"(?:\w+ )*(?:images?|imgs?|inputs?)|photos|pictures|pics|files|frames|jpe?gs?|pngs?|tiffs?"
    r"|raw|default|datasets|dcim|media|obj train data"
)
_COMPANION = re.compile(r"masks?|segmentations?|annotations?|labels?|ground ?truths?", re.I)
_SPLIT_WRAPPER = re.compile(rf"([a-z]+) {_CONTENTS}|{_CONTENTS} ([a-z]+)")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def means_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(_words(name)))


def is_wrapper(name: str) -> bool:
    return bool(_WRAPPER.fullmatch(_words(name)) or _split_wrapped(name))


def _split_wrapped(name: str) -> str | None:
    """The split in a name such as `train_images`."""
    parts = _SPLIT_WRAPPER.fullmatch(_words(name))
    word = parts and (parts[1] or parts[2])
    return word if word and split_called(word) and not means_unlabelled(name) else None


def unwrapped(
    counts: Mapping[Folders, int], split: str | None, domain: str | None
) -> dict[Folders, Folders]:
    """Each folder path without its wrappers. `counts` gives the number of images per path.

    A path ends early where it branches off next to the wrapper that holds most images, as `masks`
    does next to `images`. Such a folder is not a class either.
    """
    below: dict[Folders, Counter[str]] = defaultdict(Counter)
    for path, count in counts.items():
        for depth, name in enumerate(path):
            below[path[:depth]][name] += count
    groups = {
        above: [name for name in names if not means_unlabelled(name)]
        for above, names in below.items()
    }
    accompanied = {name for names in groups.values() if len(names) > 1 for name in names}
    # One class among several stays a class where a split has no other.
    classes = {
        name
        for above, names in groups.items()
        if sum(
            not (is_wrapper(name) or split_called(name) or _COMPANION.fullmatch(name))
            for name in names
        )
        > 1
        for name in names
        if (*above, name) not in below
    }
    meanings: dict[Folders, Folders | None] = {}  # What stands for a folder. None ends the path.
    for above, names in groups.items():
        chosen = {split, domain} - {*above}
        wrappers = [name for name in names if is_wrapper(name) and name not in classes]
        if len(names) == 1:
            lone = names[0] not in accompanied and _LONE_WRAPPER.fullmatch(_words(names[0]))
            wrappers = names if lone or (names[0],) == above[-1:] else wrappers
        others = [name for name in names if name not in wrappers]
        if not wrappers or chosen & {*names}:
            continue
        if others and (domain or not _are_extras(others, wrappers, above, below)):
            continue
        for name in wrappers:
            word = split and _split_wrapped(name)
            meanings[(*above, name)] = (word,) if word else ()
        meanings |= {(*above, name): None for name in others}

    def plain(path: Folders) -> Folders:
        kept: Folders = ()
        for depth, name in enumerate(path, 1):
            if (meaning := meanings.get(path[:depth], (name,))) is None:
                break
            kept += meaning
        return kept

    return {path: plain(path) for path in counts}


def _are_extras(
    others: list[str], wrappers: list[str], above: Folders, below: Mapping[Folders, Counter[str]]
) -> bool:
    """Whether the folders next to a wrapper are mere extras, and not classes or domains."""
    peers = [name for name in others if not _COMPANION.fullmatch(name)]
    wrapped = {inner for name in wrappers for inner in below.get((*above, name), ())}
    if any(split_called(n) or wrapped & {*below.get((*above, n), ())} for n in peers):
        return False
    sizes = [sum(below[above][name] for name in names) for names in (wrappers, peers)]
    return len(peers) < 2 or (bool(wrapped) and sizes[0] >= sizes[1])
