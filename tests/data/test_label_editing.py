import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferryman import FerrymanError
from ferryman.data.selection import Selection
from ferryman.data.tables.editing import LabelFile, as_stored
from ferryman.data.tables.label_files import read_labels

IDS = ["a/1.png", "a/2.png", "=3.png", "caf\udce9.png"]


def as_fit_reads(path):
    targets = read_labels(path, IDS, Selection(""))[0].targets
    labels, names = targets.labels, targets.class_names
    return {row: names[label] for row, label in enumerate(labels) if label >= 0}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_all_else_in_the_file_stays(tmp_path, encoding):
    path = tmp_path / "labels.csv"
    lines = [
        "My notes",
        "Note;File Name;Class",
        '"né;\nso";1.png;ant',
        "=1+1;gone.png;ant",
        "x;2.png",
    ]
    path.write_text("\n".join(lines), encoding)
    file = LabelFile(path, IDS, None)
    assert (file.labels, file.blank) == ({0: "ant"}, [1])
    file.change({1: "bee", 2: "cat", 0: None})
    file.rename("ant", "emmet")
    lines[2:] = ['"né;\nso";1.png;', "=1+1;gone.png;emmet", "x;2.png;bee", ";'=3.png;cat", ""]
    assert path.read_text("utf-8-sig") == "\n".join(lines)
    assert as_fit_reads(path) == file.labels == {1: "bee", 2: "cat"}


@given(st.lists(st.tuples(st.integers(0, 3), st.none() | st.text(max_size=6)), max_size=8))
def test_fit_reads_what_was_written_whatever_the_names(tmp_path_factory, changes):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    file = LabelFile(path, IDS, None)
    file.change({0: "first"})
    for row, name in changes:
        file.change({row: as_stored(name or "")})
    assert LabelFile(path, IDS, None).labels == file.labels
    assert not file.labels or as_fit_reads(path) == file.labels
    with path.open(newline="") as text:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(text) for cell in row)


def test_an_outside_edit_is_taken_in_and_a_broken_one_is_never_overwritten(tmp_path):
    (real := tmp_path / "real.csv").write_text("id,label\n1.png,ant\na/1.png,ant\n")
    (link := tmp_path / "link.csv").symlink_to(real)
    file = LabelFile(link, IDS, None)
    file.change({0: "bee"})
    real.write_text(real.read_text().replace("label", "label,who") + "2.png,cat,me\n")
    assert file.refresh() and file.labels == {0: "bee", 1: "cat"}
    file.change({1: "ant"})
    assert link.is_symlink() and real.read_text().endswith("2.png,ant,me\n")
    real.write_text('id,label\n"1.png,ant\n2.png,ant\n')
    with pytest.raises(FerrymanError, match="quote"):
        file.refresh()


def test_a_label_that_could_not_be_written_does_not_count(tmp_path, monkeypatch):
    file = LabelFile(tmp_path / "labels.csv", IDS, None)
    file.change({0: "ant"})

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(FerrymanError, match="No space"):
        file.change({1: "bee"})
    assert file.labels == as_fit_reads(file.path) == {0: "ant"}
