"""Which folders are classes, and the data sets that say more in files beside them."""

import pytest

from ferryman import FerrymanError, load_images
from ferryman.data.loading import read_images
from ferryman.data.selection import ColumnRule, Selection
from tests.data.test_exports import CLASSES, NAMES, STEMS, cvat, datumaro, fiftyone, table
from tests.helpers import write_files


def classes_of(images):
    return [[*images.class_names, None][label] for label in images.labels]


def in_folders(folders):
    return {f"{folder}/{n}.png": b"" for n, folder in enumerate(folders.split())}


@pytest.mark.parametrize(
    ("folders", "options", "classes"),
    [
        ("images", {}, [None]),
        ("data/photos", {}, [None]),
        ("ISIC_2019_Training_Input", {}, [None]),
        ("images_001/images images_002/images", {}, [None, None]),
        ("ant", {}, ["ant"]),
        ("drawings photos", {}, ["drawings", "photos"]),
        ("ant_images bee_images", {}, ["ant_images", "bee_images"]),
        ("ant/images bee/data cat/images", {}, ["ant", "bee", "cat"]),
        ("ant bee no_label", {}, ["ant", "bee", None]),
        ("Unlabeled/a Unlabeled/b ant bee", {}, [None, None, "ant", "bee"]),
        ("labeled/ant labeled/bee unlabeled", {}, ["ant", "bee", None]),
        ("images/ant images/bee not-labelled", {}, ["ant", "bee", None]),
        ("train/ant unlabeled/x", {"split": "unlabeled"}, [None]),
        ("labeled_bad labeled_good", {}, ["labeled_bad", "labeled_good"]),
        ("cropped/ant images/ant images/bee", {"domain": "cropped"}, ["ant"]),
        ("test/test train/train/ant", {"split": "test"}, [None]),
        ("test_images train_images/ant", {"split": "train"}, ["ant"]),
        ("a/images/ant a/images/bee b/data/ant", {"domain": "a"}, ["ant", "bee"]),
        ("data/ant data/bee extra/ant", {"domain": "data"}, ["ant", "bee"]),
        ("ant ant/@eaDir/0.png $RECYCLE.BIN/S-1 #recycle recycled", {}, ["ant", "recycled"]),
    ],
)
def test_folders_that_are_no_classes(tmp_path, folders, options, classes):
    images = load_images(write_files(tmp_path, files := in_folders(folders)), **options)
    assert classes_of(images) == classes and {*images.ids} <= {*files} and not images.warnings


@pytest.mark.parametrize(
    ("folders", "classes", "said"),
    [
        ("images masks", [None], "left out 1 mask,"),
        ("ant/images ant/masks bee/images bee/masks", ["ant", "bee"], "'ant/masks/"),
        ("docs images/ant images/bee", [None, "ant", "bee"], "'docs'"),
        ("images/ant images/bee masks/ant", ["ant", "bee"], "'masks/ant/"),
        ("code data text", ["code", "data", "text"], "'data' is read as a class"),
    ],
)
def test_a_wrapper_with_neighbours_is_pointed_out(tmp_path, folders, classes, said):
    images = load_images(write_files(tmp_path, in_folders(folders)))
    assert classes_of(images) == classes and said in " ".join(images.warnings)


def test_embeddings_still_find_images_that_were_read_across_wrapped_domains(tmp_path):
    write_files(tmp_path, files := in_folders("a/images/ant a/images/bee b/images/ant"))
    with pytest.raises(FerrymanError, match="--domain"):
        load_images(tmp_path)
    assert read_images(tmp_path, Selection("", column_rule=ColumnRule.UNREAD)).ids == [*files]


def pictures_in(folder):
    return {f"{folder}{stem}.jpg": b"" for stem in STEMS}


HOT = table("filename," + ",".join(NAMES), "{name},{flags}")
EXPORTS = {
    "roboflow": pictures_in("valid/")
    | pictures_in("test/")
    | {"valid/_classes.csv": HOT, "test/_classes.csv": "", "README.roboflow.txt": ""},
    "fiftyone": pictures_in("val/data/") | {"val/labels.json": fiftyone(CLASSES)},
    "cvat": pictures_in("images/Validation/")
    | pictures_in("images/Train/")
    | {
        "annotations.xml": cvat()
        .replace("default", "Validation")
        .replace("</anno", '<image name="p0.jpg" subset="Train"><tag label="x"/></image></anno')
    },
    "datumaro": pictures_in("images/val/")
    | pictures_in("images/train/")
    | {"annotations/val.json": datumaro(), "annotations/train.json": datumaro(STEMS[::-1])},
    "imagenet lists": pictures_in("images/")
    | {"images/x.jpg": b"", "train.txt": "x.jpg 0", "synsets.txt": "\n".join(NAMES)}
    | {"val.txt": table(None, "{name} {k}")},
    "tiny-imagenet": pictures_in("val/images/")
    | in_folders("train/ant/images test/images")
    | {"val/val_annotations.txt": table(None, "{name}\t{c}\t0\t2\t20\t22")},
    "cub": {f"images/{c}/{stem}.jpg": b"" for stem, c in zip(STEMS, CLASSES, strict=True)}
    | {"images/ant/x.jpg": b"", "images.txt": table("9 ant/x.jpg", "{task} {c}/{name}")}
    | {"train_test_split.txt": table("9 1", "{task} 0"), "classes.txt": "1 ant"},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_split_of_each_is_read_as_published(tmp_path, name):
    write_files(tmp_path, EXPORTS[name])
    images = load_images(tmp_path, split="test" if name == "cub" else "val")
    stems = [image.rpartition("/")[2][:-4] for image in images.ids]
    assert sorted(zip(stems, classes_of(images), strict=True)) == sorted(
        zip(STEMS, CLASSES, strict=True)
    )
    assert not images.warnings


def test_tiny_imagenet_whole_takes_labels_from_its_folders_and_its_list(tmp_path):
    files = EXPORTS["tiny-imagenet"] | {"train/bee/images/0.png": b""}
    images = load_images(write_files(tmp_path, files), split="all")
    assert classes_of(images)[:3] == [None, "ant", "bee"] and (images.labels[3:] >= 0).all()


def test_cub_without_a_split_is_read_whole(tmp_path):
    images = load_images(write_files(tmp_path, EXPORTS["cub"]))
    assert len(images) == 7 and "--split" in images.warnings[0]


def test_an_export_of_several_labels_leaves_the_images_readable(tmp_path):
    files = pictures_in("") | {"_classes.csv": HOT.replace("1,0,0", "1,1,0")}
    images = load_images(write_files(tmp_path, files))
    assert not images.class_names and "several labels" in images.warnings[0]
