import json
import shutil
from pathlib import Path

import pytest

from ferryman import FerrymanError
from ferryman.data.tables.editing import LabelFile
from ferryman.labelling import actions
from ferryman.labelling.actions import Change
from ferryman.labelling.active.learner import reserve_of
from ferryman.labelling.store import ConflictError, LabelStore

FILE, NOTES = Path("labels.csv"), Path("labels.csv.training.json")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(n=50, seed=0, classes=(), own=None):
    ids = [f"{i}.png" for i in range(n)]
    store = LabelStore(LabelFile(FILE, ids, None), ids, seed)
    actions.start(store, classes, own or {})
    return store


def changes(store, labels):
    return [Change(row, name, store.labels.get(row)) for row, name in labels.items()]


def give(store, labels):
    return actions.label(store, changes(store, labels))


def undo(store, **options):
    return store.undo(store.history[-1].number, **options)


def held(store):
    return store.answers().split(store.reserve)[1]


def everything(store):
    return [store.entry(row) for row in range(50)], dict(store.notes.slots), FILE.read_bytes()


def test_every_action_is_undone_exactly_and_in_order():
    FILE.write_bytes(b"id,label\r\n0.png,ant\r\n1.png,bee\r\n2.png,cat\r\nmoved.png,bee\r\n")
    store, states = opened(), []
    for act in (
        lambda: give(store, {0: "bee"}),
        lambda: actions.keep(store, changes(store, {1: "bee"}), True),
        lambda: give(store, {1: "bee", 2: "dog", 3: "dog"}),
        lambda: actions.keep(store, changes(store, {1: "bee"}), False),
        lambda: actions.skip(store, [7], True),
        lambda: actions.skip(store, None, False),
        lambda: actions.rename(store, "bee", "dog"),
        lambda: actions.rename(store, "dog", "wolf"),
        lambda: actions.rename(store, "ant", None),
        lambda: actions.rename(store, None, "eel"),
    ):
        states.append(everything(store))
        act()
        assert everything(store) != states[-1] and len(store.history) == len(states)
    for state in reversed(states):
        undo(store)
        assert everything(store) == everything(opened()) == state


def test_giving_a_label_again_neither_confirms_it_nor_is_a_step():
    give(store := opened(), {0: "ant"})
    assert give(store, {0: "ant"}) == "Those labels were already there" and len(store.history) == 1
    assert "replacing 1 label" in give(store, {0: "bee", 1: "bee"}) and not store.notes.confirmed


def test_a_class_keeps_its_key_whatever_happens_to_the_others():
    store = opened(classes=["ant", "bee", "cat", "3"])
    assert store.notes.slots == {"3": 2, "ant": 0, "bee": 1, "cat": 3}
    actions.rename(store, "ant", "bee")
    actions.rename(store, "cat", "lynx")
    assert store.notes.slots == opened().notes.slots == {"3": 2, "bee": 1, "lynx": 3}


def test_a_refused_undo_stays_and_can_undo_the_rest():
    give(store := opened(), {0: "ant", 1: "ant"})
    give(opened(), {1: "bee"})
    for _ in range(2):
        with pytest.raises(ConflictError, match="1 label of that step"):
            undo(store)
    with pytest.raises(FerrymanError, match="Another tab"):
        store.undo(99)
    undo(store, rest=True)
    assert store.labels == {1: "bee"} and not store.history


@pytest.mark.parametrize("renames", [False, True])
def test_restore_brings_back_what_an_older_copy_reverted(renames):
    give(store := opened(), {0: "wrong"})
    older = FILE.read_text()
    actions.rename(store, "wrong", "right") if renames else give(store, {0: "right"})
    give(store, {1: "other"})
    for saved in (older, older + "5.png,typed\n"):
        FILE.write_text(saved)
        store.refresh()
    assert actions.restore(store, True) == "Restored 2 labels"
    assert opened().labels == {0: "right", 1: "other", 5: "typed"}


def test_two_processes_keep_each_others_notes_also_of_images_that_they_lack():
    first, second = opened(), opened(20)
    actions.skip(first, [5, 40], True)
    actions.rename(first, None, "ant")
    actions.skip(second, [7], True)
    assert opened().notes.skipped == {5, 7, 40} and second.notes.classes == ["ant"]


@pytest.mark.parametrize(("n", "seed"), [(1100, 0), (5000, 0), (1000, 1)])
def test_held_out_labels_stay_so_and_no_others_join_them(n, seed):
    store = opened(1000)
    give(store, {row: "ab"[row % 2] for row in range(400) if row not in store.reserve})
    give(store, {row: "ab"[row % 2] for row in store.reserve[:100]})
    later = opened(n, seed)
    assert held(later) == held(store) and len(held(store)) == 100
    give(later, {row: "a" for row in later.reserve if row not in later.labels})
    assert not held(later).keys() & store.notes.batches.keys()


def test_notes_of_the_first_format_keep_their_held_out_labels_after_growth():
    drawn = reserve_of([f"{i}.png" for i in range(1000)], 0)[:100]
    training = [f"{i}.png" for i in range(40) if i not in drawn]
    rows = [*training, *(f"{i}.png" for i in drawn)]
    FILE.write_text("id,label\n" + "".join(f"{i},{'ab'[n % 2]}\n" for n, i in enumerate(rows)))
    NOTES.write_text(json.dumps({"format": 1, "ids": training, "classes": ["b", "a"]}))
    assert held(store := opened(1100)).keys() == {*drawn} and store.notes.classes == ["b", "a"]


def test_stored_notes_keep_their_meaning():
    shutil.copytree(FIXTURES / "labels-2", ".", dirs_exist_ok=True)
    store = opened(60)
    assert store.notes.slots == {"bee": 1, "cat": 2} and len(held(store)) == 4
    assert (store.notes.skipped, store.notes.confirmed) == ({30}, {1})
    assert sorted({each.weight for each in store.answers().split(store.reserve)[0]}) == [0.5, 1]


def test_the_folders_labels_are_a_start_that_the_file_overrules():
    own = {row: ("ant", "bee")[row % 2] for row in range(50)}
    give(store := opened(40, own={r: n for r, n in own.items() if r < 40}), {0: "bee"})
    assert len(held(store)) == 8 and opened(own=own).labels == own | {0: "bee"}


def test_folders_that_are_no_classes_are_left_alone():
    assert not opened(own={row: f"slide{row % 4}" for row in range(50)}).labels
    own = {row: ("monday", "tuesday")[row % 2] for row in range(50)}
    assert not opened(classes=["ant", "bee"], own=own).labels
    FILE.unlink()
    undo(store := opened(own=own))
    assert not store.notes.classes and not opened(own=own).labels


def test_a_deleted_file_is_noticed_and_written_again():
    give(store := opened(), {0: "ant"})
    actions.skip(store, [3], True)
    FILE.unlink()
    store.refresh()
    assert store.file.is_gone
    with store.editing():
        pass
    assert not store.file.is_gone and everything(opened()) == everything(store)
