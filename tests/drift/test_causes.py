"""Faults of a camera on real photographs, as `audit` and `monitor` name them."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.datasets import load_sample_image

import ferryman
from ferryman.drift.image_statistics import Statistic, pixel_statistics
from tests.helpers import ROOT, encoded, pictures, write_files

PHOTOS = [load_sample_image(name) for name in ("china.jpg", "flower.jpg")]


def crops(n, seed, classes=(0, 1)):
    """The class is the photograph that a crop comes from."""
    rng, labels = np.random.default_rng(seed), np.resize(classes, n)
    corners = zip(labels, rng.integers(0, 230, n), rng.integers(0, 440, n), strict=True)
    cut = (Image.fromarray(PHOTOS[c][y : y + 192, x : x + 192]) for c, y, x in corners)
    return np.stack([np.asarray(each.resize((48, 48))) for each in cut]), labels


def each(change):
    return lambda pixels: np.stack([np.asarray(change(Image.fromarray(one))) for one in pixels])


def values(change):
    return lambda pixels: change(pixels / 1.0).clip(0, 255).astype(np.uint8)


FAULTS = {
    "dark": each(lambda image: ImageEnhance.Brightness(image).enhance(0.45)),
    "bright": values(lambda x: x + 60),
    "blur": each(lambda image: image.filter(ImageFilter.BoxBlur(1.5))),
    "noise": values(lambda x: x + np.random.default_rng(0).normal(0, 12, x.shape)),
    "contrast": each(lambda image: ImageEnhance.Contrast(image).enhance(0.35)),
    "colour": values(lambda x: x * [0.75, 1, 1.3]),
    "size": each(lambda image: image.resize((24, 24))),
    "frozen": lambda pixels: pixels[[0] * len(pixels)],
}


@pytest.fixture(scope="module")
def watch(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("watch")
    return ferryman.monitor.start(crops(300, 0), encoder=run, out=folder).out


@pytest.fixture(params=["audit", "monitor"])
def look(request, run, watch):
    if request.param == "monitor":
        return lambda pixels: ferryman.monitor.add(watch, pixels)
    return lambda pixels: ferryman.audit(crops(300, 0), pixels, encoder=run).targets[0]


@pytest.mark.parametrize("cause", FAULTS)
def test_the_right_cause_comes_first(look, cause):
    found = look(FAULTS[cause](crops(100, 1)[0]))
    first = found.explanations[0]
    assert found.causes[0] == first.cause == cause and first.share > 0.8
    assert any(map(str.isdigit, first.sentence)) and first.advice and first.examples


def test_nothing_is_named_when_nothing_changed(look):
    assert look(crops(100, 2)[0]).causes == []


def test_a_dark_class_alone_is_no_darkness(look):
    assert look(crops(100, 3, classes=[1])[0]).causes[0] == "class-mix"


def test_the_share_and_the_examples_are_those_of_the_affected_images(look):
    pixels = crops(100, 4)[0]
    pixels[:30] = FAULTS["noise"](pixels[:30])
    first = look(pixels).explanations[0]
    assert (first.cause, first.share) == ("noise", pytest.approx(0.3, abs=0.07))
    assert sum(int(row) < 30 for row in first.examples) >= 5


def test_black_frames_are_a_broken_feed_that_needs_no_labels(look):
    found = look(np.random.default_rng(0).integers(0, 5, (40, 48, 48, 3), np.uint8))
    assert found.causes[0] == "dark" and "feed is broken" in found.verdict


def test_the_audits_page_does_not_advise_labelling_black_frames(run, tmp_path):
    ferryman.audit(crops(60, 0), np.zeros((40, 48, 48, 3), np.uint8), encoder=run, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "Label the" not in page and "covers the lens" in page


def test_a_large_jpegs_size_is_its_own_although_it_is_decoded_smaller(watch, tmp_path):
    large = each(lambda image: image.resize((800, 600)))(crops(12, 5)[0])
    write_files(tmp_path, {f"{i}.jpg": encoded(one, "JPEG") for i, one in enumerate(large)})
    found = ferryman.monitor.add(watch, tmp_path)
    assert "800 × 600 px, instead of 48 × 48 px" in found.explanations[0].sentence


def test_pixel_statistics_have_their_closed_forms_and_ignore_a_mirror():
    pixels = crops(1, 0)[0][0]
    steady = [each for each in Statistic if each not in (Statistic.SHADOWS, Statistic.HIGHLIGHTS)]
    assert pixel_statistics(pixels[:, ::-1])[steady] == pytest.approx(
        pixel_statistics(pixels)[steady], abs=1e-4
    )
    stripes = np.broadcast_to(np.resize([60, 140], 32)[:, None], (32, 32, 3))
    found = np.exp(pixel_statistics(stripes))
    assert found[[Statistic.BRIGHTNESS, Statistic.CONTRAST]] == pytest.approx([104, 40.5])
    assert found[[Statistic.DETAIL_ACROSS, Statistic.DETAIL_DOWN]] * 40.5 == pytest.approx(
        [160.5, 0.5]
    )


def test_a_fault_that_drives_answers_to_one_class_is_inside_the_range(tmp_path):
    stored = shutil.copytree(ROOT / "tests/fixtures/monitor-1/watch", tmp_path / "watch")
    pixels, labels = pictures(60, seed=7)
    found = ferryman.monitor.add(stored, pixels // 4)
    names = np.array(["ant", "bee", "cat"])[labels]
    truth = ferryman.monitor.add(stored, (pixels // 4, names)).estimate.accuracy
    assert found.causes[0] == "dark" and found.estimate.low <= truth < 0.8
