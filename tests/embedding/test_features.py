"""Features of images in memory are those that `embed` gives."""

import logging
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import ferryman
from ferryman import FerrymanError
from ferryman.core.composite import Composite
from ferryman.embedding.features import FeatureExtractor
from ferryman.embedding.network import NetworkSpec
from ferryman.encoders.devices import full_float32
from tests.helpers import SMALL_HEAD, TINY, encoded, pictures
from tests.networks import STATED, Small, tiny_dinov2

PIXELS, LABELS = pictures(12, size=40)
BANDS = np.random.default_rng(0).integers(0, 4096, (12, 24, 30, 6), np.uint16), LABELS
PHOTO = load_sample_image("china.jpg")


def assert_close(found, wanted, tolerance=1e-5):
    assert found.shape == wanted.shape and found.dtype == np.float32
    assert np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max()


@pytest.fixture(scope="module")
def extractor(run):
    return FeatureExtractor(run, Composite(), device="cpu")


def test_every_kind_of_image_gives_what_embed_gives(extractor, run, tmp_path):
    wanted, one = ferryman.embed(PIXELS, encoder=run).embeddings, PIXELS[0]
    (tmp_path / "a.png").write_bytes(encoded(one))
    tensor = torch.tensor(one).permute(2, 0, 1)
    kinds = [one, one / 255, one.astype(np.uint16) * 257, tensor, tensor / 255, encoded(one)]
    kinds += [Image.fromarray(one), tmp_path / "a.png", str(tmp_path / "a.png")]
    for image in kinds:
        assert_close(extractor(image).vectors, wanted[:1])
    assert_close(extractor(kinds).vectors, wanted[[0] * len(kinds)])
    batch = torch.tensor(PIXELS).permute(0, 3, 1, 2)
    for many in (PIXELS, batch, iter(PIXELS), ferryman.load_images(PIXELS)):
        assert_close(extractor(many).vectors, wanted)
    grey = ferryman.embed(PIXELS[..., 0], encoder=run).embeddings
    assert_close(extractor(PIXELS[..., 0]).vectors, grey)
    assert_close(extractor(PIXELS[0, ..., 0]).vectors, grey[:1])


def test_files_of_several_sizes_are_turned_upright_and_decoded_alike(extractor, run, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(PHOTO[:50, :90]).convert("P").save(tmp_path / "b.png")
    embedded = ferryman.embed(tmp_path, encoder=run)
    assert_close(extractor(sorted(tmp_path.iterdir())).vectors, embedded.embeddings)
    assert extractor.meta["fingerprint"] == embedded.fingerprint


@pytest.mark.parametrize("resize", ["whole", "crop"])
def test_a_large_frame_differs_only_by_the_rounding_of_its_resize(run, resize):
    extractor = FeatureExtractor(NetworkSpec.of(run, resize=resize), Composite())
    wanted = ferryman.embed([PHOTO], encoder=run, resize=resize).embeddings
    reversed_in_memory = PHOTO[..., ::-1].copy()[..., ::-1]
    tensor = torch.tensor(PHOTO).permute(2, 0, 1)
    for frame in (PHOTO, reversed_in_memory, tensor, PHOTO / 255, Image.fromarray(PHOTO)):
        assert_close(extractor(frame).vectors, wanted, 2e-3)
    grey = ferryman.embed([PHOTO[..., 0]], encoder=run, resize=resize).embeddings
    assert_close(extractor([PHOTO[..., 0], tensor[:1]]).vectors, grey[[0, 0]], 2e-3)


def test_bands_and_range_are_those_of_the_composite(run):
    for options in ({}, {"bands": "4,2,1", "range": "100,3000"}):
        made = ferryman.embed(BANDS, encoder=run, **options)
        extractor = FeatureExtractor(run, Composite.of(made.data.meta))
        assert_close(extractor(BANDS[0]).vectors, made.embeddings)
        assert_close(extractor(np.moveaxis(BANDS[0][0], 2, 0)).vectors, made.embeddings[:1])
    with pytest.raises(FerrymanError, match="most values lie outside"):
        extractor(BANDS[0] + 4000)
    with pytest.raises(FerrymanError, match="3 bands, pages or frames and not 6"):
        extractor(PIXELS)
    loaded = ferryman.load_images(BANDS, **options)
    assert_close(FeatureExtractor(run, Composite())(loaded).vectors, made.embeddings)


def _timm_folder(folder):
    network = timm.create_model("test_resnet", num_classes=0)
    network.pretrained_cfg |= {"input_size": (3, 32, 32), "num_classes": 0}
    timm.models._hub.save_for_hf(network, folder, safe_serialization=True)


def _refined(folder):
    _timm_folder(folder.with_name("base"))
    ferryman.refine(pictures(48)[0], encoder=folder.with_name("base"), out=folder)


def _smallnet(folder):
    ferryman.pretrain(PIXELS, out=folder, steps=1, recipe=SMALL_HEAD, **TINY | {"arch": "smallnet"})


def _program(folder):
    ferryman.fit((PIXELS, LABELS), encoder=ferryman.load_network(Small(), **STATED), out=folder)


@pytest.mark.parametrize("make", [_smallnet, _timm_folder, tiny_dinov2, _refined, _program])
def test_an_extractor_outlives_its_folder_and_serves_many_threads(make, tmp_path):
    make(folder := tmp_path / "encoder")
    data = BANDS[0] if make is _timm_folder else PIXELS
    made = ferryman.embed(data, encoder=folder)
    random_state = torch.get_rng_state()
    extractor = FeatureExtractor(folder, Composite.of(made.data.meta))
    shutil.rmtree(folder)
    extractor = pickle.loads(pickle.dumps(extractor))
    with ThreadPoolExecutor(6) as pool:
        found = np.concatenate([each.vectors for each in pool.map(extractor, [*data] * 4)])
    assert_close(found, np.tile(made.embeddings, (4, 1)), 1e-4)
    assert extractor.meta["fingerprint"] == made.fingerprint
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_call_is_silent_and_starts_no_thread(small, caplog, capfd, monkeypatch):
    stated = {key: value for key, value in STATED.items() if key != "classes"}
    extractor = FeatureExtractor(NetworkSpec(small, **stated), Composite())
    assert "ends in a linear layer" in caplog.text
    caplog.clear(), capfd.readouterr()
    monkeypatch.delattr(threading.Thread, "start")
    with caplog.at_level(logging.DEBUG):
        assert extractor(PIXELS).vectors.shape == (12, extractor.width)
    assert not caplog.text and capfd.readouterr() == ("", "")


def test_the_head_and_bounded_batches(run, monkeypatch):
    wanted = ferryman.embed(PIXELS, encoder=run, layer="head").embeddings
    monkeypatch.setattr("ferryman.embedding.inference._CPU_BATCH_PIXELS", 5 * 16 * 16)
    extractor, sizes = FeatureExtractor(run, Composite(), "head", "cpu"), []
    real = torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda batch: sizes.append(len(batch)) or real(batch))
    assert_close(extractor(PIXELS).vectors, wanted)
    assert sizes == [5, 5, 2]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "No images"),
        (None, "holds no images"),
        ("nowhere.png", "nowhere.png cannot be read: No such file"),
        (".", "load_images"),
        (b"text", "not an image"),
        ([PIXELS[0], 3], "index 1 .* type int"),
        (PIXELS[0] - 100.5, "between 0 and 1"),
        (np.zeros((0, 8, 3), np.uint8), "not an image"),
        (np.zeros((2, 2, 8, 8, 3), np.uint8), "not an image"),
        (np.zeros((3, 40, 40), np.uint8), "one RGB image or three"),
    ],
)
def test_bad_input_is_explained(extractor, images, message):
    with pytest.raises(FerrymanError, match=message):
        extractor(images)


def test_importing_loads_no_torch_and_even_the_first_call_opens_no_file(run):
    code = """
import sys, numpy
from ferryman.core.composite import Composite
from ferryman.embedding.features import FeatureExtractor
assert "torch" not in sys.modules
extractor = FeatureExtractor(sys.argv[1], Composite())
sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
extractor([numpy.zeros((480, 640, 3), "uint8"), numpy.zeros((20, 20))], patches=True)
"""
    done = subprocess.run([sys.executable, "-c", code, run], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_tf32_stays_off_until_the_last_of_overlapping_calls_ends():
    convolutions, first, second = torch.backends.cudnn.conv, ExitStack(), ExitStack()
    before = convolutions.fp32_precision
    first.enter_context(full_float32()), second.enter_context(full_float32())
    first.close()
    assert convolutions.fp32_precision == "ieee" != before
    second.close()
    assert convolutions.fp32_precision == before
