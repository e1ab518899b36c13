import unicodedata

import numpy as np
import pytest
import torch

import ferryman
from ferryman import FerrymanError, load_images
from tests.helpers import class_files, encoded, pictures, shared, write_files

PIXELS, LABELS = pictures(6)


def sample(name):
    return load_images(shared(f"samples/{name}"))[0].astype(float)


def test_every_public_sample_loads():
    found = {
        kind: ferryman.inspect(shared(f"samples/{kind}"))
        for kind in ("png", "jpeg", "tiff", "made")
    }
    assert [result.n for result in found.values()] == [161, 30, 11, 3]
    assert not any(result.unreadable for result in found.values())


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation(orientation):
    assert (
        np.abs(sample(f"exif/Landscape_{orientation}.jpg") - sample("exif/Landscape_1.jpg")).mean()
        < 5
    )


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("png/basn0g16.png", 143.8),
        ("made/grey16_big.tif", 143.8),
        ("png/basn0g01.png", 124.5),
        ("png/basn3p08.png", 127.4),
        ("png/basn2c16.png", 99.6),
        ("made/cmyk_adobe.jpg", 161.2),
    ],
)
def test_depths_and_colour_models(name, mean):
    assert sample(name).mean() == pytest.approx(mean, abs=1)


def test_alpha_lies_on_white_and_endings_do_not_matter(tmp_path):
    files = {"a.JPG": encoded(np.zeros((2, 3, 4), np.uint8)), "b": encoded(PIXELS[0], "BMP")}
    images = load_images(write_files(tmp_path, files))
    assert (images[0] == 255).all() and (images[1] == PIXELS[0]).all()


def test_links_are_followed_loops_are_not_and_accents_have_one_form(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    write_files(
        tmp_path, {f"set/{decomposed}/a.png": encoded(PIXELS[0]), "far/b.png": encoded(PIXELS[1])}
    )
    (tmp_path / "set/linked").symlink_to(tmp_path / "far")
    (tmp_path / "set" / decomposed / "loop").symlink_to(tmp_path / "set")
    assert load_images(tmp_path / "set").ids == ["café/a.png", "linked/b.png"]


def test_unreadable_files_are_named_or_skipped_in_step(tmp_path, run):
    files = class_files(PIXELS, LABELS)
    clean = ferryman.embed(write_files(tmp_path, files), encoder=run).data
    write_files(
        tmp_path,
        {"ant/001.jpg": encoded(PIXELS[0], "JPEG")[:-40], "bee/000.heic": b"\0\0\0\x18ftypheic"},
    )
    with pytest.raises(FerrymanError, match=r"ant/001.jpg.*bee/000.heic.*--skip-unreadable"):
        ferryman.embed(tmp_path, encoder=run)
    skipped = ferryman.embed(tmp_path, encoder=run, skip_unreadable=True)
    assert "2 of 8" in skipped.warnings[0] and skipped.data.ids == clean.ids
    assert (skipped.data.labels == clean.labels).all() and (
        skipped.embeddings == clean.embeddings
    ).all()


def test_too_many_pixels_are_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr("ferryman.data.limits.PIXELS_PER_IMAGE", 100)
    with pytest.raises(FerrymanError, match="limit of 100 pixels"):
        load_images(write_files(tmp_path, {"a.png": encoded(PIXELS[0])}))[0]


def test_inspect_counts_and_finds_duplicates_and_lookalikes(tmp_path):
    files = class_files(PIXELS, LABELS, ("ant", "Ant", "cat")) | {
        "cat/copy.bmp": encoded(PIXELS[0], "BMP")
    }
    result = ferryman.inspect(write_files(tmp_path, files))
    assert (result.n, result.n_labelled, result.classes) == (7, 7, {"ant": 4, "cat": 3})
    assert (
        result.duplicates == [["ant/000.png", "cat/copy.bmp"]]
        and result.sizes["width"]["max"] == 16
    )
    assert any("'Ant' as 'ant'" in warning for warning in result.warnings)


def test_tensors_and_torch_data_sets():
    floats = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255
    for data in ((floats, LABELS), torch.utils.data.TensorDataset(floats, torch.tensor(LABELS))):
        images = load_images(data)
        assert (np.stack(list(images)) == PIXELS).all() and (images.labels == LABELS).all()
