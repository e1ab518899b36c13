"""Name the files of a source that no layout had a use for."""

import re
from contextlib import suppress

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import collecting
from ferryman.data.choice import Choice, ColumnRule, WhichColumnError
from ferryman.data.containers.base import Container
from ferryman.data.label_files import read_labels
from ferryman.data.layouts.image_files import IMAGE_ENDINGS, base_name, ending

# Nobody expects these to be read: a data set's papers, and the notes beside our own sheets.
_PAPERS = re.compile(
    r"(read_?me|licen[cs]e|copying|copyright|citation|changelog)([-_. ].*)?|.*\.training\.json",
    re.I,
)
_TABLES = ("csv", "tsv", "xlsx", "xls", "jsonl", "json", "xml", "parquet", "txt")
_MOST_TRIED, _LARGEST_TRIED = 4, 2**24
_SOURCES = ("tar", "tgz", "gz", "zip", "parquet", "npy", "npz")


def unused_warnings(container: Container, choice: Choice, ids: list[str]) -> list[str]:
    source = choice.source
    names = [
        name
        for name in container.names
        if name not in container.used and not choice.is_passed_over(name)
        if ending(name) in IMAGE_ENDINGS or not _PAPERS.fullmatch(base_name(name))
    ]
    images = [name for name in names if ending(name) in IMAGE_ENDINGS]
    others = [name for name in names if ending(name) not in IMAGE_ENDINGS]
    if choice.column_rule is ColumnRule.UNREAD:  # Labels are not wanted, or one of these has them.
        others = [name for name in others if not _may_be_labels(name) or ending(name) == "parquet"]
    warnings = []
    if container.repeated:
        warnings.append(
            f"{source} holds {len(container.repeated):,} names more than once, and only the last "
            f"file of each is read: {listed(container.repeated)}. Give each a name of its own."
        )
    if images:
        warnings.append(
            f"{source}: {len(images):,} image files are not part of what was read: "
            f"{listed(images)}. To read them, pass a folder that holds only images."
        )
    if others:
        others = _one_of_each_first(others)
        holds_images = any(ending(name) in _SOURCES for name in others)
        warnings.append(
            f"{source}: {len(others):,} {'files are' if others[1:] else 'file is'} not used: "
            f"{listed(others, 12)}.{_how_to_read_labels(container, others, ids, choice.prefix)}"
            + " If one holds images, pass it by itself."
            * holds_images
        )
    return warnings


def _how_to_read_labels(container: Container, names: list[str], ids: list[str], prefix: str) -> str:
    """Only an option that has been tried is advised."""
    stems = {image.rpartition(".")[0] for image in ids}  # A file for one image is no table.
    names = [n for n in names if n.rpartition(".")[0] not in stems or ending(n) == "json"]
    for name in [name for name in names if _may_be_labels(name)][:_MOST_TRIED]:
        if (path := container.local_path(name)) is None:
            return f" If one is a table of labels, unpack it and pass it with --{prefix}labels."
        for tried in (path, *[path.parent] * (ending(name) == "json")):
            with collecting(), suppress(FerrymanError):
                if container.size(name) > _LARGEST_TRIED:
                    return f" If {name} is a table of labels, pass it with --{prefix}labels."
                try:
                    read_labels(tried, ids, Choice(str(tried)), container.path)
                except WhichColumnError:
                    return f" To use {name}, pass it with --{prefix}labels and --label-column."
                return f" To use its labels, pass --{prefix}labels {tried}."
    return ""


def _may_be_labels(name: str) -> bool:
    return ending(name) in _TABLES or "label" in base_name(name).lower()


def _one_of_each_first(names: list[str]) -> list[str]:
    """So that thousands of captions cannot crowd out the one table. Outer files come first."""
    names = sorted(names, key=lambda name: (ending(name) not in _TABLES, name.count("/")))
    firsts = {*{ending(name): name for name in reversed(names)}.values()}
    return sorted(names, key=lambda name: name not in firsts)
