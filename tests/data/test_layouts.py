"""Every layout gives the same pixels and labels."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferryman import FerrymanError, load_images
from tests.helpers import class_files, encoded, pictures, write_files

PIXELS, LABELS = pictures(6, size=32)
NAMES = ["ant", "bee", "cat"]
PLANES = PIXELS.transpose(0, 3, 1, 2).reshape(6, -1)
LARGE = pictures(6, size=96)[0]


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred(files, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, member in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(member)
            archive.addfile(info, io.BytesIO(member))
    return content.getvalue()


def saved(save, *arrays, **named):
    content = io.BytesIO()
    save(content, *arrays, **named)
    return content.getvalue()


def parquet(rows, **more):
    features = {"label": {"_type": "ClassLabel", "names": NAMES}}
    columns = {
        "img": [{"bytes": encoded(PIXELS[i]), "path": None} for i in rows],
        "label": LABELS[rows],
    }
    table = pa.table(
        columns | more, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    return saved(lambda file: pq.write_table(table, file, row_group_size=2))


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        + array.astype("u1").tobytes()
    )


def shard(rows):
    fields = ((i, "png", encoded(PIXELS[i]), "cls", b"%d" % LABELS[i]) for i in rows)
    return tarred({f"{i}.{k}": v for i, *rest in fields for k, v in (rest[:2], rest[2:])})


def cifar_python(protocol):
    batch = {b"data": PLANES, b"labels": list(LABELS)}
    return {
        "c/data_batch_1": pickle.dumps(batch, protocol),
        "c/test_batch": b"",
        "c/batches.meta": pickle.dumps({"label_names": NAMES}, protocol),
    }


FOLDERS = class_files(PIXELS, LABELS)
FLAT = {f"{i}.png": encoded(image) for i, image in enumerate(PIXELS)}
TABLE = "file_name,label\n" + "".join(f"{i}.png,{NAMES[c]}\n" for i, c in enumerate(LABELS))
LISTING = "".join(f"photo/{name} {1 + NAMES.index(name[:3])}\n" for name in FOLDERS)
TRAIN = {"split": "train"}
# The files, the path to open, and the options.
LAYOUTS = {
    "class folders": (FOLDERS | {".hidden/a.png": b"", "__MACOSX/ant/._a.png": b""}, ".", {}),
    "split folders": (
        class_files(PIXELS, LABELS, prefix="train/") | {"test/ant/a.png": b""},
        ".",
        TRAIN,
    ),
    "domain folders": (
        class_files(PIXELS, LABELS, prefix="art/") | {"photo/ant/a.png": b""},
        ".",
        {"domain": "art"},
    ),
    "zip": ({"a.bin": zipped(class_files(PIXELS, LABELS, prefix="top/"))}, "a.bin", {}),
    "tar": ({"a.tar": tarred(FOLDERS)}, "a.tar", {}),
    "tar.gz": ({"a.tgz": tarred(FOLDERS, "w:gz")}, "a.tgz", {}),
    "shard": ({"a.tar": shard(range(6))}, "a.tar", {}),
    "shard range": (
        {"s-00.tar": shard(range(3)), "s-01.tar": shard(range(3, 6))},
        "s-{00..01}.tar",
        {},
    ),
    "parquet": ({"a.parquet": parquet(range(6))}, "a.parquet", {}),
    "parquet shards": (
        {f"data/train-0000{i}-of-00002.parquet": parquet(range(3 * i, 3 * i + 3)) for i in (0, 1)}
        | {"data/test-00000-of-00001.parquet": parquet([0])},
        ".",
        TRAIN,
    ),
    "domain column": (
        {"a.parquet": parquet([*range(6), 0], domain=[*"aaaaaab"])},
        "a.parquet",
        {"domain": "a"},
    ),
    "metadata": (FLAT | {"metadata.csv": TABLE}, ".", {}),
    "metadata by split": (
        {
            f"{s}/{k}": v
            for s in ("train", "test")
            for k, v in (FLAT | {"metadata.csv": TABLE}).items()
        },
        ".",
        TRAIN,
    ),
    "cifar python 2": (cifar_python(2), "c", TRAIN),
    "cifar python 5": ({"c.tar.gz": tarred(cifar_python(5), "w:gz")}, "c.tar.gz", TRAIN),
    "cifar batch": (cifar_python(4), "c/data_batch_1", {}),
    "cifar-10 binary": (
        {
            "test_batch.bin": np.c_[LABELS, PLANES].astype("u1").tobytes(),
            "batches.meta.txt": "ant\nbee\ncat\n\n",
        },
        "test_batch.bin",
        {},
    ),
    "cifar-100 binary": (
        {"train.bin": np.c_[LABELS, LABELS + 7, PLANES].astype("u1").tobytes()},
        ".",
        {"label_column": "coarse_label"},
    ),
    "stl-10": (
        {
            "train_X.bin": LARGE.transpose(0, 3, 2, 1).tobytes(),
            "train_y.bin": bytes((LABELS + 1).tolist()),
            "unlabeled_X.bin": b"",
            "class_names.txt": "ant\nbee\ncat",
        },
        ".",
        TRAIN,
    ),
    "idx": (
        {
            "t10k-images-idx3-ubyte": idx(PIXELS[..., 0]),
            "t10k-labels-idx1-ubyte.gz": gzip.compress(idx(LABELS)),
        },
        "t10k-images-idx3-ubyte",
        {},
    ),
    "npy": (
        {"images.npy": saved(np.save, PIXELS / 255), "labels.npy": saved(np.save, LABELS)},
        "images.npy",
        {},
    ),
    "npz": (
        {
            "a.npz": saved(
                np.savez_compressed,
                x_train=PIXELS,
                y_train=LABELS,
                x_test=PIXELS[:2],
                y_test=LABELS[:2],
            )
        },
        "a.npz",
        TRAIN,
    ),
    "channels first": (
        {
            "a.npz": saved(
                np.savez, images=PIXELS.transpose(0, 3, 1, 2), labels=LABELS, class_names=NAMES
            )
        },
        "a.npz",
        {},
    ),
    "pacs lists": (
        class_files(PIXELS, LABELS, prefix="kfold/photo/")
        | {"kfold/photo/ant/x.png": b"", "lists/photo_train_kfold.txt": LISTING},
        ".",
        TRAIN,
    ),
    "one pacs list": (
        class_files(PIXELS, LABELS, prefix="kfold/photo/")
        | {"lists/photo_train_kfold.txt": LISTING},
        "lists/photo_train_kfold.txt",
        {},
    ),
}


def pairs(pixels, labels):
    return sorted(
        (image.tobytes(), int(label)) for image, label in zip(pixels, labels, strict=True)
    )


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_same_pixels_and_labels(tmp_path, name):
    files, path, options = LAYOUTS[name]
    images = load_images(write_files(tmp_path, files) / path, **options)
    expected = {"stl-10": LARGE, "idx": PIXELS[..., :1].repeat(3, axis=3)}.get(name, PIXELS)
    assert pairs(images, images.labels) == pairs(expected, LABELS)
    assert images.class_names in (NAMES, ["0", "1", "2"]) and len(set(images.ids)) == 6


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, (*_, options) in LAYOUTS.items()
        if options.keys() & {"split", "domain"} and "pacs" not in name
    ],
)
def test_an_ambiguous_choice_lists_the_options(tmp_path, name):
    files, path, options = LAYOUTS[name]
    ((option, value),) = options.items()
    with pytest.raises(FerrymanError, match=f"'{value}'.*--{option}"):
        load_images(write_files(tmp_path, files) / path)


def test_cifar_10_c_by_corruption_and_severity(tmp_path):
    stack = np.concatenate([PIXELS // level for level in range(1, 6)])
    arrays = {"fog": stack, "snow": stack, "labels": np.tile(LABELS, 5).astype("u1")}
    write_files(
        tmp_path, {f"{name}.npy": saved(np.save, values) for name, values in arrays.items()}
    )
    assert len(load_images(tmp_path, domain="fog")) == len(load_images(tmp_path / "fog.npy")) == 30
    third = load_images(tmp_path, domain="fog-3")
    assert (
        pairs(third, third.labels) == pairs(PIXELS // 3, LABELS) and third.class_names[2] == "bird"
    )


def test_a_pickle_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    write_files(tmp_path, {"data_batch_1": pickle.dumps({"data": Maker()})})
    with pytest.raises(FerrymanError, match=r"open.*not allowed"):
        load_images(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("pack", [zipped, lambda files: tarred(files, "w:gz")])
def test_an_archive_that_expands_too_far_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr("ferryman.data.limits.EXPANSION_ALLOWANCE", 2**16)
    with pytest.raises(FerrymanError, match="expands"):
        load_images(write_files(tmp_path, {"a": pack({"a.png": bytes(2**23)})}) / "a")


def test_a_tar_cut_between_members_is_not_taken_for_whole(tmp_path):
    content = tarred(FOLDERS)
    cut = tarfile.open(fileobj=io.BytesIO(content)).getmembers()[3].offset  # noqa: SIM115
    with pytest.raises(FerrymanError, match="incomplete"):
        load_images(write_files(tmp_path, {"a.tar": content[:cut]}) / "a.tar")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "zip",
        "tar",
        "tar.gz",
        "shard",
        "parquet",
        "cifar batch",
        "cifar python 2",
        "cifar-10 binary",
        "stl-10",
        "idx",
        "npy",
        "npz",
    ],
)
@given(data=st.data())
def test_damage_gives_our_error_or_valid_data(tmp_path_factory, name, data):
    files, path, options = LAYOUTS[name]
    victim = data.draw(
        st.sampled_from(
            [key for key, content in files.items() if content and isinstance(content, bytes)]
        )
    )
    content = bytearray(files[victim])
    last = len(content) - 1
    places = (
        st.integers(0, min(200, last))
        | st.integers(max(0, last - 200), last)
        | st.integers(0, last)
    )
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        content[place] = value
    content = content[: data.draw(st.none() | places)]
    folder = write_files(tmp_path_factory.mktemp("damaged"), files | {victim: bytes(content)})
    try:
        images = load_images(folder / path, **options)
        decoded = list(images)
    except FerrymanError as error:
        assert str(folder) in str(error)
    else:
        assert all(image.dtype == np.uint8 and image.shape[2:] == (3,) for image in decoded)
        assert len(decoded) == len(images.labels) and images.labels.max() < len(images.class_names)
