"""Every other column of the data and of its label file reaches the samples, as text."""

import io
import json
import pickle
import shutil
import tarfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferryman
from ferryman import FerrymanError, load_images
from ferryman.core.embedding_files import claim_embeddings, load_embeddings, save_embeddings
from ferryman.core.embeddings import from_arrays, joined
from ferryman.data.images import concatenate
from tests.helpers import ROOT, encoded, pictures, write_files

PIXELS = pictures(4)[0]
PNG = [encoded(image) for image in PIXELS]
FILES = {f"{name}.png": png for name, png in zip("abcd", PNG, strict=True)}
ROWS = [
    {"id": "c.png", "label": "dog", "slide": "s2"},
    {"id": "a.png", "label": "cat", "slide": "007"},
    {"id": "b.png", "label": None, "slide": "é"},
]
SLIDES = ["007", "é", "s2", ""]


def columns_of(data):
    return {name: values.tolist() for name, values in data.samples.columns.items()}


def parquet_bytes(columns, features=None):
    header = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(pa.table(columns, metadata=header), file := io.BytesIO())
    return file.getvalue()


def workbook_bytes():
    book = openpyxl.Workbook()
    for row in [ROWS[0], *(row.values() for row in ROWS)]:
        book.active.append([*row])
    book.save(file := io.BytesIO())
    return file.getvalue()


def label_studio_task(row):
    results = [{"from_name": "label", "value": {"choices": [row["label"]]}}] * bool(row["label"])
    data = {"image": row["id"], "slide": row["slide"]}
    return {"data": data, "annotations": [{"result": results}]}


def cvat_image(row):
    tag = f'<tag label="{row["label"]}"/>' * bool(row["label"])
    return f'<image id="0" name="{row["id"]}" slide="{row["slide"]}">{tag}</image>'


LABEL_FILES = {
    "csv": "id,label,slide\nc.png,dog,s2\na.png,cat,007\nb.png,,é\n",
    "one-hot": "id,cat,dog,slide\nc.png,0,1,s2\na.png,1,0,007\nb.png,1,0,é\n",
    "jsonl": "\n".join(json.dumps(row | {"box": [1, 2]}) for row in ROWS),
    "fenced": f"```json\n{json.dumps(ROWS, indent=1)}\n```\n",
    "xlsx": workbook_bytes(),
    "parquet": parquet_bytes({k: [r[k] for r in ROWS] for k in ROWS[0]} | {"mask": PNG[:3]}),
    "label studio": json.dumps([*map(label_studio_task, ROWS)]),
    "cvat": f"<annotations>{''.join(map(cvat_image, ROWS))}</annotations>",
    "fiftyone": json.dumps(
        {
            "samples": [
                {"filepath": r["id"], "_rand": 0.5, "slide": r["slide"], "tags": []}
                | {"truth": {"_cls": "Classification", "label": r["label"]}}
                for r in ROWS
            ]
        }
    ),
    "datumaro": json.dumps(
        {
            "categories": {"label": {"labels": [{"name": "cat"}, {"name": "dog"}]}},
            "items": [
                {"id": r["id"], "attr": {"slide": r["slide"]}}
                | {"annotations": [{"type": "label", "label_id": k} for k in classes]}
                for r, classes in zip(ROWS, ([1], [0], []), strict=True)
            ],
        }
    ),
    "coco": json.dumps(
        {
            "images": [
                {"id": n, "file_name": r["id"], "slide": r["slide"]} for n, r in enumerate(ROWS)
            ],
            "annotations": [{"image_id": 0, "category_id": 2}, {"image_id": 1, "category_id": 1}],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        }
    ),
}


@pytest.fixture
def tiles(tmp_path):
    columns = {
        "image": [{"bytes": png, "path": name} for name, png in FILES.items()],
        "label": ["good", "good", "bad", "bad"],
        "part": [7, 7, None, 9],
        "slide": pa.array(["x", "x", "y", "y"]).dictionary_encode(),
        "site": [1, 0, -1, 0],
        "dose": pa.array([0.1, 2.0, float("nan"), None], pa.float32()),
        "mask": [{"bytes": png, "path": None} for png in PNG],
        "box": [[1, 2]] * 4,
    }
    features = {"site": {"names": ["north", "south"]}}
    return write_files(tmp_path, {"t.parquet": parquet_bytes(columns, features)}) / "t.parquet"


TILES = {
    "part": ["7", "7", "", "9"],
    "slide": ["x", "x", "y", "y"],
    "site": ["south", "north", "", "north"],
    "dose": ["0.1", "2", "", ""],
}


@pytest.mark.parametrize("kind", LABEL_FILES)
def test_a_label_file_gives_its_other_columns_also_to_unlabelled_rows(tmp_path, kind):
    write_files(tmp_path, {"labels": LABEL_FILES[kind]})
    images = load_images(write_files(tmp_path / "set", FILES), labels=tmp_path / "labels")
    assert columns_of(images) == {"slide": SLIDES}
    assert images.class_names == ["cat", "dog"] and images.labels[[0, 2, 3]].tolist() == [0, 1, -1]


def test_an_export_inside_the_folder_gives_its_columns(tmp_path):
    write_files(tmp_path, FILES | {"annotations.json": LABEL_FILES["coco"]})
    assert columns_of(load_images(tmp_path)) == {"slide": SLIDES}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"Here are the labels:\n\n{LABEL_FILES['fenced']}", "is Markdown with JSON inside it"),
        (f"// Exported today\n{json.dumps(ROWS)}", "line 1: this is not a JSON object"),
    ],
    ids=["markdown", "comment"],
)
def test_json_among_other_text_is_refused_as_such(tmp_path, content, message):
    write_files(tmp_path, {"labels": content})
    with pytest.raises(FerrymanError, match=message):
        load_images(write_files(tmp_path / "set", FILES), labels=tmp_path / "labels")


def test_parquet_gives_its_scalar_columns(tiles):
    assert columns_of(load_images(tiles)) == TILES
    assert ferryman.inspect(tiles).columns == {"part": 2, "slide": 2, "site": 2, "dose": 2}
    by_slide = load_images(tiles, label_column="slide")
    assert [*by_slide.samples.columns] == ["label", "part", "site", "dose"]


def test_parquet_columns_are_read_only_when_they_are_used(tiles, monkeypatch):
    monkeypatch.setattr("ferryman.data.layouts.parquet.arrow_column", None)
    images = concatenate([load_images(tiles, limit=3), load_images(tiles)], "both")
    assert [*images.samples.columns] == [*TILES] and not images.warnings
    monkeypatch.undo()
    assert columns_of(images)["part"][3:] == TILES["part"]
    assert pickle.loads(pickle.dumps(images.samples)).columns["part"][3] == "7"


def test_a_label_file_replaces_the_labels_and_wins_a_clash(tiles, tmp_path):
    write_files(tmp_path, {"l.csv": "id,label,slide,shift\na.png,u,new,day\nc.png,,,night\n"})
    images = load_images(tiles, labels=tmp_path / "l.csv")
    changed = {"slide": ["new", "x", "y", "y"], "shift": ["day", "", "night", ""]}
    assert columns_of(images) == TILES | changed
    assert images.labels.tolist() == [0, -1, -1, -1]


def test_columns_follow_their_rows(tiles, tmp_path):
    limited = load_images(tiles, limit=2)
    rows = [[*FILES].index(name) for name in limited.ids]
    assert columns_of(limited) == {k: [v[row] for row in rows] for k, v in TILES.items()}
    plain = load_images(write_files(tmp_path / "set", {"z.png": PNG[0]}))
    both = concatenate([plain, load_images(tiles).take(np.array([3, 0]))], "both")
    assert columns_of(both)["part"] == ["", "9", "7"]


def test_metadata_tables_give_their_columns(tmp_path):
    files = {
        "train/a.png": PNG[0],
        "train/b.png": PNG[1],
        "train/metadata.csv": "file_name,label,Patient ID\nb.png,cat,p1\n",
        "test/c.png": PNG[2],
        "test/metadata.jsonl": '{"file_name": "c.png", "label": "dog", "age": 3, "box": [1]}',
    }
    assert columns_of(load_images(write_files(tmp_path, files), split="all")) == {
        "split": ["test", "train", "train"],
        "age": ["3", "", ""],
        "Patient ID": ["", "", "p1"],
    }


def test_joined_splits_and_domains_become_columns(tmp_path):
    names = [f"{s}/{d}/{c}/0.png" for s in ("test", "train") for d in "uv" for c in ("ant", "bee")]
    folder = write_files(tmp_path / "set", dict.fromkeys(names, PNG[0]))
    parts = [name.split("/") for name in names]
    assert columns_of(load_images(folder, split="all", domain="all")) == {
        "split": [part[0] for part in parts],
        "domain": [part[1] for part in parts],
    }
    assert columns_of(load_images(folder, split="all", domain="v")) == {
        "split": ["test", "test", "train", "train"]
    }
    shards = {f"{s}-0.parquet": parquet_bytes({"image": PNG[:1]}) for s in ("test", "train")}
    images = load_images(write_files(tmp_path / "shards", shards), split="all")
    assert columns_of(images) == {"split": ["test", "train"]}


def test_splits_that_lists_define_become_a_column(tmp_path):
    files = {f"images/{c}/{n}.png": PNG[n] for n, c in enumerate(["ant", "ant", "bee"])}
    files["images.txt"] = "1 ant/0.png\n2 ant/1.png\n3 bee/2.png\n"
    files["train_test_split.txt"] = "1 1\n2 0\n3 1\n"
    assert columns_of(load_images(write_files(tmp_path, files))) == {
        "split": ["train", "test", "train"]
    }


def test_webdataset_fields_and_arrays_next_to_images_become_columns(tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        for n in range(2):
            record = json.dumps({"site": f"s{n}", "box": [n]}).encode()
            for ending, content in (("png", PNG[n]), ("cls", b"%d" % n), ("json", record)):
                (member := tarfile.TarInfo(f"{n}.{ending}")).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    assert columns_of(load_images(tmp_path / "shard.tar")) == {"site": ["s0", "s1"]}
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=[0, 1, 0, 1], well=[3, 3, 4, 4])
    images = load_images(tmp_path / "a.npz")
    assert columns_of(images) == {"well": ["3", "3", "4", "4"]} and not images.warnings


@pytest.mark.parametrize("name", ["e.npz", "e.parquet"])
def test_embed_stores_the_columns_and_may_replace_its_file(tiles, tmp_path, name):
    run, out = ROOT / "tests/fixtures/format-1/run", tmp_path / name
    for _ in range(2):
        ferryman.embed(tiles, encoder=run, out=out, device="cpu")
    stored = load_embeddings(out)
    assert columns_of(stored) == TILES and stored.part.dtype.kind == "i"
    halves = [stored.take(np.array(rows)) for rows in ([0], [1, 2, 3])]
    assert columns_of(joined(halves)) == TILES


@pytest.mark.parametrize("name", ["e.npz", "e.parquet"])
def test_any_name_and_text_can_be_stored_and_none_becomes_a_label(tmp_path, name):
    columns = {"labels": ["a", "b"], "file": ["", "é"], "a/b": ["x" * 10**5, "y"]}
    arrays = {key: np.array(values, object) for key, values in columns.items()}
    save_embeddings(
        from_arrays({"embeddings": np.eye(2)}, "").with_columns(arrays), tmp_path / name
    )
    stored = load_embeddings(tmp_path / name)
    assert columns_of(stored) == columns and not stored.class_names
    assert (tmp_path / name).stat().st_size < 2 * 10**5


@pytest.mark.parametrize("kind", ["mapping", "npz", "parquet"])
def test_extra_vectors_of_a_users_embeddings_are_columns(tmp_path, kind):
    extras = {"slide": ["a", "b", "a"], "part": [5, 6, 7], "y": [0.0, 1.0, float("nan")]}
    data = {"embeddings": np.eye(3).tolist(), "boxes": np.ones((3, 2)).tolist()} | extras
    path = tmp_path / f"e.{kind}"
    if kind == "npz":
        np.savez(path, **data)
    elif kind == "parquet":
        path.write_bytes(parquet_bytes(data))
    result = ferryman.inspect(data if kind == "mapping" else path)
    assert result.columns == {"slide": 2, "part": 3, "y": 2} and result.n_labelled == 0
    assert "arrays 'boxes' are not used" in result.warnings[0]
    assert "'y' is read as an ordinary column" in result.warnings[1]
    with pytest.raises(FerrymanError, match="cannot change the labels"):
        ferryman.inspect(data if kind == "mapping" else path, label_column="slide")


@pytest.mark.parametrize("name", ["embeddings.npz", "embeddings.parquet"])
def test_stored_embeddings_open_with_their_columns(tmp_path, name):
    path = shutil.copy(ROOT / "tests/fixtures/columns-1" / name, tmp_path / name)
    stored = load_embeddings(path)
    assert columns_of(stored) == TILES | {"caption": ["long " * 40, "", "é", "short"]}
    assert stored.class_names == ["bad", "good"] and stored.ids == [*FILES]
    claim_embeddings(path, False, [])
    assert not load_embeddings(ROOT / "tests/fixtures/format-1" / name).samples.columns


def test_a_column_that_a_user_added_is_not_overwritten(tmp_path):
    arrays = np.load(ROOT / "tests/fixtures/columns-1/embeddings.npz")
    np.savez(tmp_path / "e.npz", **arrays, **{"column.mine": np.arange(4)})
    with pytest.raises(FerrymanError, match="would be lost"):
        claim_embeddings(tmp_path / "e.npz", False, [])


def test_ids_under_another_name_are_pointed_out():
    (warning,) = ferryman.inspect({"embeddings": np.eye(2), "image_id": [1, 0]}).warnings
    assert "has no ids, since 'image_id' is read as an ordinary column" in warning
