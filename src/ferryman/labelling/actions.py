"""What a person can do to the labels. Each function is one step of the history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ferryman.core.errors import FerrymanError, counted
from ferryman.data.groups.names import are_numbered_sources
from ferryman.data.tables.editing import as_stored
from ferryman.labelling.notes import Notes
from ferryman.labelling.store import LabelStore


@dataclass(frozen=True)
class Change:
    """It is refused unless the image's label still `was` what its maker saw."""

    row: int
    label: str
    was: str | None


def label(store: LabelStore, changes: Sequence[Change]) -> str:
    with store.acting() as action:
        _check_unchanged(store, changes)
        batch, blind = max(store.notes.batches.values(), default=0) + 1, {*store.reserve}
        wanted = {each.row: checked_name(each.label) for each in changes}
        for row, name in wanted.items():
            if name != (entry := store.entry(row)).label:
                if entry.label is None and row not in blind:
                    entry = entry._replace(batch=batch)
                action.after[row] = entry._replace(label=name, skipped=False, confirmed=False)
            store.lost.pop(row, None)
        names = {each.label for each in action.after.values()}
        replaced = sum(row in store.labels for row in action.after)
        action.message = (
            f"Saved {_images(store, action.after)} as "
            f"{next(iter(names)) if len(names) == 1 else 'suggested'}"
            + f", replacing {counted(replaced, 'label')}"
            * bool(replaced)
        )
    return action.message if action.after else "Those labels were already there"


def keep(store: LabelStore, changes: Sequence[Change], kept: bool) -> str:
    """Mark labels as right, so that they are not suspected again, or take that mark away."""
    with store.acting() as action:
        _check_unchanged(store, changes)
        action.after = {c.row: store.entry(c.row)._replace(confirmed=kept) for c in changes}
        action.message = f"{'Kept' if kept else 'Released'} {counted(len(changes), 'label')}"
    return action.message


def skip(store: LabelStore, rows: Sequence[int] | None, skipped: bool) -> str:
    """Without `rows`, it applies to all that were skipped."""
    with store.acting() as action:
        chosen = store.notes.skipped if rows is None else rows
        action.after = {row: store.entry(row)._replace(skipped=skipped) for row in chosen}
        action.message = f"{'Skipped' if skipped else 'Brought back'} {_images(store, chosen)}"
    return action.message


def rename(store: LabelStore, old: str | None, new: str | None) -> str:
    with store.acting() as action:
        new = None if new is None else checked_name(new)
        action.message = rename_slot(store.notes, old, new, old in store.labels.values())
        if old is not None and new is not None:
            action.renamed = old, new, store.file.rename(old, new)
    return action.message


def rename_slot(notes: Notes, old: str | None, new: str | None, is_used: bool) -> str:
    """Add a class, rename one, merge it into another, or drop an empty one."""
    if old is not None and old not in notes.slots:
        raise FerrymanError(f"There is no class {old!r} any more, so nothing was changed.")
    if old is None:
        message = f"Added {new}"
    elif new is None:
        if is_used:
            raise FerrymanError(f"{old!r} has labelled images. Merge it into another class.")
        message = f"Dropped {old}"
    else:
        message = f"Merged {old} into {new}" if new in notes.slots else f"Renamed {old} to {new}"
    slot = None if old is None else notes.slots.pop(old)
    if new is not None:
        notes.add_classes([new], None if slot is None else {new: slot})
    return message


def restore(store: LabelStore, wanted: bool) -> str:
    """Bring back the labels that an outside edit removed or replaced, or let them go."""
    with store.acting() as action:
        if wanted:
            action.after = {r: store.entry(r)._replace(label=n) for r, n in store.lost.items()}
            action.message = f"Restored {counted(len(store.lost), 'label')}"
    store.lost = {}
    return action.message


def start(store: LabelStore, classes: Sequence[str], own: Mapping[int, str]) -> int:
    """Add the given classes, and the images' `own` labels where the file does not list them.

    Those are left out if the file or the classes use other names, or if they are like slide1 and
    slide2. It returns the number of labels that were taken.
    """
    with store.editing():
        store.notes.add_classes(map(checked_name, classes))
    known, names = {*store.notes.slots}, {*own.values()}
    are_classes = bool(known & names) if known else not are_numbered_sources(names)
    if not (store.notes.own_labels and len(names) > 1 and are_classes):
        return 0
    with store.acting() as action:
        listed = {*store.labels, *store.file.blank, *store.notes.skipped}
        # A folder whose class was renamed on the page must not bring the old name back.
        renamed = {own[row] for row in store.labels if row in own} - known
        new = {row: name for row, name in own.items() if row not in listed and name not in renamed}
        action.after = {row: store.entry(row)._replace(label=name) for row, name in new.items()}
        action.message = f"Took {counted(len(new), 'label')} that came with the images"
        action.took_own_labels = True
    return len(new)


def checked_name(name: str) -> str:
    if (stored := as_stored(name)) is None:
        raise FerrymanError(f"{name!r} means 'no label' in a label file. Choose another name.")
    return stored


def _check_unchanged(store: LabelStore, changes: Sequence[Change]) -> None:
    for each in changes:
        if (now := store.labels.get(each.row)) not in (each.was, each.label):
            happened = "lost its label" if now is None else f"was labelled {now!r}"
            raise FerrymanError(
                f"{store.ids[each.row]} {happened} elsewhere in the meantime, so nothing was "
                "changed."
            )


def _images(store: LabelStore, rows: Collection[int]) -> str:
    return store.ids[next(iter(rows))] if len(rows) == 1 else counted(len(rows), "image")


def checked_row(given: object, n: int) -> int:
    if type(given) is not int or not 0 <= given < n:
        raise FerrymanError(f"There is no image {given!r}. Reload the page.")
    return given
