"""Every file, row, sheet and array is used, or named in a message."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferryman
from ferryman import FerrymanError, load_images
from ferryman.data.loading import read_images
from ferryman.data.selection import Selection
from ferryman.data.tables.label_files import read_labels
from tests.data.test_exports import workbook
from tests.data.test_folder_names import classes_of
from tests.data.test_layouts import LABELS, LAYOUTS, PIXELS, saved, tarred, zipped
from tests.helpers import encoded, write_files

PNG = encoded(PIXELS[0])
HOT = np.eye(3, dtype=int)[LABELS]
SYSTEM_FILES = [
    "Thumbs.db",
    "ant/desktop.ini",
    "ant/@eaDir/0.png/SYNOPHOTO_THUMB_M.jpg",
    "$RECYCLE.BIN/S-1-5/$R0.png",
    "#recycle/0.png",
    "@Recycle/0.png",
    "System Volume Information/0.png",
    "lost+found/#12",
    "__MACOSX/ant/0.png",
    ".thumbnails/0.png",
    "ant/MVI_1.THM",
]
EXTRAS = {
    "stray.png": PNG,
    "film.mp4": b"",
    "answers.csv": b"id,label\n",
    "scores.parquet": saved(lambda file: pq.write_table(pa.table({"id": ["a"]}), file)),
    "more.tar": tarred({"x.png": PNG}),
    "more.zip": zipped({"x.png": PNG}),
    "depth.npy": saved(np.save, np.ones((4, 4))),
}


def as_bytes(files):
    return {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}


@settings(max_examples=100)
@given(
    st.sampled_from([name for name, (_, path, _) in LAYOUTS.items() if path in (".", "c")]),
    st.sets(st.sampled_from(sorted(EXTRAS)), max_size=3),
    st.sets(st.sampled_from(SYSTEM_FILES)),
    st.sampled_from([None, zipped, tarred]),
)
def test_every_file_is_used_or_named(tmp_path_factory, layout, extras, system_files, pack):
    files, _, options = LAYOUTS[layout]
    files = (
        as_bytes(files) | {name: EXTRAS[name] for name in extras} | dict.fromkeys(system_files, PNG)
    )
    folder = write_files(tmp_path_factory.mktemp("source"), {"a": pack(files)} if pack else files)
    images = read_images(folder / "a" if pack else folder, Selection("source", **options))
    said = " ".join(images.warnings)
    assert len(images) == 6 + ("stray.png" in images.ids)
    assert all(name in images.ids or repr(name) in said for name in extras)
    assert not any(name in images.ids or name in said for name in system_files)
    assert extras or not said or layout == "pacs lists"


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(["ant", "a b", "7", "id"])), max_size=8),
    st.sampled_from([None, ("id", "label"), ("specimen", "Class")]),
    st.sampled_from([",", ";", "\t", " ", "xlsx"]),
    st.sampled_from([None, "", "check"]),
    st.integers(0, 8),
)
def test_every_row_is_used_or_named(tmp_path_factory, others, header, mark, margin, place):
    rows = [(f"{'p' if there else 'gone'}{n}.png", c) for n, (there, c) in enumerate(others)]
    rows.insert(place, ("sure.png", "bee"))
    lines = [header] * bool(header) + rows
    if margin is not None and header and mark != " ":
        lines = [(margin * (n % 2), *cells) for n, cells in enumerate(lines)]
    text = "\n".join(mark.replace("xlsx", ",").join(cells) for cells in lines)
    content = workbook(labels=text, spare="x") if mark == "xlsx" else text
    path = write_files(tmp_path_factory.mktemp("rows"), {"l": content}) / "l"
    ids = [name for name, _ in rows if not name.startswith("gone")]
    samples, warnings = read_labels(path, ids, Selection(""))
    labels, names = samples.targets.labels, samples.targets.class_names
    found, said = {i: names[k] for i, k in zip(ids, labels, strict=True) if k >= 0}, str(warnings)
    assert all(found[name] == c if name in ids else name in said for name, c in rows)
    assert ("spare" in said) == (mark == "xlsx")


@given(st.sets(st.from_regex(r"(cat|dog)(\.[01]){0,2}", fullmatch=True), min_size=1), st.booleans())
def test_every_member_of_a_shard_is_used_or_named(tmp_path_factory, keys, masked):
    members = {f"{k}.{f}": v for k in keys for f, v in (("png", PNG), ("cls", b"%d" % len(k)))}
    spare = {"other.cls": b"0"} | {f"{key}.seg.png": PNG for key in sorted(keys)[:masked]}
    folder = write_files(tmp_path_factory.mktemp("shards"), {"0.tar": tarred(members | spare)})
    images = read_images(folder, Selection(""))
    found = dict(zip(images.ids, classes_of(images), strict=True))
    assert {key: found[key] for key in keys} == {key: str(len(key)) for key in keys}
    assert all(name[:-4] in found or name in images.warnings[0] for name in spare)


def test_arrays_and_repeated_members_that_are_not_used_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", images=PIXELS, masks=PIXELS, boxes=HOT * 9, y=LABELS)
    assert "'boxes.npy', 'masks.npy'" in load_images(tmp_path / "a.npz").warnings[0]
    write_files(tmp_path, {"a.tar": tarred({"a.png": PNG, "./a.png": PNG})})
    assert "more than once" in load_images(tmp_path / "a.tar").warnings[0]
    assert "'y'" in ferryman.inspect({"embeddings": HOT, "y": LABELS}).warnings[0]


def test_a_label_file_is_pointed_out_unless_labels_are_given(tmp_path):
    files = {"a.png": PNG, "README.md": "", "LICENSE": "", "truth.csv": "id,label\na.png,x"}
    (said,) = load_images(write_files(tmp_path, files)).warnings
    assert "1 file is not used: 'truth.csv'" in said and "--labels" in said
    assert not load_images(tmp_path, labels=tmp_path / "truth.csv").warnings


def test_zip_names_in_either_encoding(tmp_path):
    for encoding, placeholder in (("utf-8", "XX"), ("cp437", "X")):
        content = zipped({f"caf{placeholder}.png": PNG})
        content = content.replace(f"caf{placeholder}".encode(), "café".encode(encoding))
        assert load_images(write_files(tmp_path, {"a": content}) / "a").ids == ["café.png"]


def stored(labels):
    """The same labels in each place that can hold them."""
    values, files = labels.tolist(), [encoded(image) for image in PIXELS]
    records = [json.dumps({"label": value}).encode() for value in values]
    members = {f"{n}.png": file for n, file in enumerate(files)}
    listing = (json.dumps({"file_name": f"{n}.png", "label": v}) for n, v in enumerate(values))
    table = pa.table({"image": files, "label": values})
    return {
        "npz": {"a": saved(np.savez, x=PIXELS, y=labels)},
        "embeddings": {"a": saved(np.savez, embeddings=np.eye(6), labels=labels)},
        "parquet": {"a": saved(lambda file: pq.write_table(table, file))},
        "shard": {"a": tarred(members | {f"{n}.json": each for n, each in enumerate(records)})},
        "metadata": {"a": zipped(members | {"metadata.jsonl": "\n".join(listing)})},
    }


@pytest.mark.parametrize("place", [*stored(HOT), "python"])
def test_one_hot_several_and_signed_labels_wherever_they_are_stored(tmp_path, place):
    def inspected(labels):
        if place == "python":
            return ferryman.inspect((PIXELS, labels))
        return ferryman.inspect(write_files(tmp_path, stored(labels)[place]) / "a")

    result = inspected(HOT[[0, 1, 1, 2, 2, 2]])
    assert result.classes == {"0": 1, "1": 2, "2": 3} and not result.warnings
    assert inspected(np.array([-1, 1] * 3)).classes == {"-1": 3, "1": 3}
    with pytest.raises(FerrymanError, match="several labels"):
        inspected(HOT | HOT[0])


def test_a_parquet_column_for_each_class(tmp_path):
    columns = {"image": [PNG] * 6, "width": [32] * 6} | dict(zip("abc", HOT.T, strict=True))
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert classes_of(load_images(tmp_path / "a.parquet")) == [*"abcabc"]


def test_any_number_of_bands_is_let_through(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((6, 8, 8, 13), "u2"), y=HOT)
    assert read_images(tmp_path / "a.npz", Selection("")).raw(0).shape == (8, 8, 13)


def test_further_arrays_of_an_embedding_file_are_named(tmp_path):
    points = np.eye(4, dtype=np.float32)
    np.savez(tmp_path / "e.npz", embeddings=points, targets=np.arange(4))
    pq.write_table(pa.table({"embeddings": [*points], "targets": range(4)}), tmp_path / "e.parquet")
    for name in ("e.npz", "e.parquet"):
        assert "'targets'" in ferryman.inspect(tmp_path / name).warnings[0]


def test_pairs_in_python_may_have_one_hot_labels():
    pairs = [(np.zeros((8, 8, 3), np.uint8), hot) for hot in np.eye(3)[[2, 0, 1]]]
    images = ferryman.load_images(pairs)
    assert [images.class_names[label] for label in images.labels] == ["2", "0", "1"]
