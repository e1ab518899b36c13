"""One class that was typed in several ways, such as `cat`, `Cat` and `cat.`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import warn

MINUS_ONE = "-1"
_SHORT = 2  # In names this short, case tells classes apart: letters, elements, genotypes.
_RARE = 0.1


def spelling_key(name: str) -> str:
    """Equal for names that differ in case, width, spacing or a mark at the end."""
    return _in_plain_letters(name).casefold()


def _in_plain_letters(name: str) -> str:
    # Only the wide forms, since x² is not x2.
    narrow = "".join(unicodedata.normalize("NFKC", c) if c >= "\u3000" else c for c in name)
    trimmed = re.sub(r"(?<=\w)[.,;。]+$", "", narrow.strip())
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])", "", trimmed)


def one_spelling_each(counts: Mapping[str, int]) -> dict[str, str]:
    """For each name its class's commonest spelling."""
    groups = defaultdict(list)
    for name in sorted(counts, key=lambda n: (-counts[n], not n.isascii(), len(n), n.swapcase())):
        plain = _in_plain_letters(name)
        groups[plain if len(plain) <= _SHORT else plain.casefold()].append(name)
    _refuse_stray_case(groups, counts)
    merged = {name: names[0] for names in groups.values() for name in names}
    if changed := [f"{name!r} as {usual!r}" for name, usual in merged.items() if name != usual]:
        warn(f"Spellings of one class are read alike: {', '.join(changed[:8])}.")
    return merged


def _refuse_stray_case(groups: Mapping[str, list[str]], counts: Mapping[str, int]) -> None:
    """`a` beside `A` is a class of its own among letters, but one in many may be a slip."""
    totals = defaultdict(list)
    for key, names in groups.items():
        totals[key.casefold()].append((sum(map(counts.__getitem__, names)), names[0]))
    pairs = [found for found in totals.values() if len(found) > 1]
    if pairs and all(
        min(found)[0] <= max(1, _RARE * max(found)[0]) < max(found)[0] for found in pairs
    ):
        raise FerrymanError(
            f"The labels {listed(name for _, name in pairs[0])} differ only in case, and one is "
            "rare. If they are one class, spell them alike. If they are two, rename one."
        )


def spelt_as(names: Sequence[str], known: Collection[str]) -> list[str]:
    """Each of `names` as `known` spells it, where only one of those fits."""
    candidates = defaultdict(list)
    for name in set(known) - set(names):
        candidates[spelling_key(name)].append(name)
    keys = [spelling_key(name) for name in names]
    known, repeats = set(known), Counter(keys)
    return [
        fitting[0]
        if name not in known and len(fitting := candidates[key]) == repeats[key] == 1
        else name
        for name, key in zip(names, keys, strict=True)
    ]
