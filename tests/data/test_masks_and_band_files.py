"""Files beside an image that are not images of their own: its masks, and its other bands."""

import numpy as np
import pytest
import tifffile

import ferryman
from ferryman import FerrymanError, load_images
from tests.helpers import all_bands, encoded, pictures, shared, write_files

PIXELS = pictures(8, size=24)[0]
PLANES = np.random.default_rng(0).integers(0, 256, (4, 5, 24, 24)).astype("u2")


def mask(row, kind="PNG"):
    values = np.zeros((24, 24), np.uint8)
    values[row : row + 8 * (row % 2), :8] = 255  # Those of good parts are blank.
    return encoded(values, kind)


@pytest.mark.parametrize(
    ("image", "its_mask"),
    [
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/Imgs/{n}.jpg", "{c}/Imgs/{n}.png"),
        ("{c}/{n}.png", "{c}/{n}_mask.png"),
        ("{c}/{n}.png", "{c}/{n}-GT.jpg"),
        ("{c}/{n}.png", "{c}/{n}_lesion.png"),
        ("{c}/{n}_sat.png", "{c}/{n}_mask.png"),
        ("{c}/img_{n}.png", "{c}/mask_{n}.png"),
        ("{c}/{n}.png", "masks/{c}/{n}.png"),
        ("{c}/{n}.png", "{c}/Label/{n}_label.png"),
        ("{c}/{n}.png", "ground_truth/{c}/{n}_mask.png"),
        ("{c}/{n}.png", "SegmentationClass/{n}.png"),
        ("Data/Images/{c}/{n}.jpg", "Data/Masks/{c}/{n}.png"),
    ],
)
def test_masks_are_no_images(tmp_path, image, its_mask):
    files, ids = {}, []
    for n, pixels in enumerate(PIXELS):
        names = [each.format(c=("good", "crack")[n % 2], n=n) for each in (image, its_mask)]
        kinds = ["JPEG" if name.endswith("jpg") else "PNG" for name in names]
        files |= {names[0]: encoded(pixels, kinds[0]), names[1]: mask(n, kinds[1])}
        ids.append(names[0])
    images = load_images(write_files(tmp_path, files))
    assert images.ids == sorted(ids) and images.class_names == ["crack", "good"]
    assert len(images.warnings) == 1 and "8 masks" in images.warnings[0]


@pytest.mark.parametrize(
    "names",
    [
        ("mask/{n}.png", "no_mask/{n}.png"),
        ("mask/{n}.png", "face/{n}.png"),
        ("a/{n}.png", "b/{n}_mask.png"),
        ("a/{n}.png", "a/{n}.jpg"),
        ("a/{n}.png", "a/{n}_flipped.png"),
    ],
)
def test_photographs_stay_whatever_they_are_called(tmp_path, names):
    files = {name.format(n=n): encoded(p) for name in names for n, p in enumerate(PIXELS)}
    assert load_images(write_files(tmp_path, files)).ids == sorted(files)


def test_a_folder_of_masks_alone_is_read(tmp_path):
    files = {f"masks/{n}_mask.png": mask(n) for n in range(6)}
    assert len(load_images(write_files(tmp_path, files))) == 6


def write_bands(folder, pattern, bands, **options):
    for n, planes in enumerate(PLANES):
        for band, plane in zip(bands, planes, strict=False):
            file = folder / pattern.format(c="ab"[n % 2], n=n, band=band)
            file.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(file, plane, **options)
    return folder


SENTINEL = ("02", "08", "8A", "09", "11")
PLACE = {"extratags": [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 5, 5, 0))]}


@pytest.mark.parametrize(
    ("pattern", "bands", "first", "options"),
    [
        ("{c}/s{n}/B{band}.tif", SENTINEL, "a/s0", {}),
        ("{c}/s{n}_B{band}_10m.tif", SENTINEL, "a/s0", {}),
        ("{c}/patch{n}/patch{n}_B{band}.tif", SENTINEL, "a/patch0", {}),
        ("{c}/s{n}_ch{band}.tif", (0, 1, 2, 9, 10), "a/s0", {}),
        ("{c}/s{n}_{band}.tif", ("red", "green", "blue", "yellow", "nir"), "a/s0", {}),
        ("{c}/s{n}_{band}.tif", (10, 20, 30, 40, 70), "a/s0", PLACE),
    ],
)
def test_one_file_per_band_is_stacked(tmp_path, pattern, bands, first, options):
    images = load_images(write_bands(tmp_path, pattern, bands, **options))
    assert (len(images), images.ids[0], images.class_names) == (4, first, ["a", "b"])
    assert (all_bands(images) == np.moveaxis(PLANES[0], 0, 2)).all() and not images.warnings


@pytest.mark.parametrize(
    ("pattern", "bands"),
    [("{c}/s{n}_{band}.tif", range(1, 6)), ("plate{n}/{band}.tif", ("A02", "B02", "B03", "C02"))],
)
def test_frames_and_wells_are_not(tmp_path, pattern, bands):
    assert len(load_images(write_bands(tmp_path, pattern, bands))) == 4 * len(bands)


def test_a_coarser_band_is_enlarged_and_a_missing_one_is_named(tmp_path):
    write_bands(tmp_path, "s{n}/B{band}.tif", SENTINEL)
    tifffile.imwrite(tmp_path / "s0/B11.tif", PLANES[0, 4, ::2, ::2])
    (tmp_path / "s3/B8A.tif").unlink()
    images = load_images(tmp_path)
    assert (all_bands(images)[1::2, 1::2, 4] == PLANES[0, 4, ::2, ::2]).all()
    with pytest.raises(FerrymanError, match=r"s3 cannot be read.*band '8a'"):
        images[3]


def test_the_landsat_scene():
    result = ferryman.inspect(shared("data/scenes/landsat"))
    assert (result.n, result.n_bands, result.range) == (1, 6, [0, 255])
    assert "strata.tif" in result.warnings[0]
