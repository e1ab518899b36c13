"""Patch vectors are the network's own, and their boxes put them in the right place."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy.ndimage import center_of_mass
from torch import nn

import ferryman
from ferryman import FerrymanError
from ferryman.core.composite import Composite
from ferryman.core.preprocessing import Preprocessing
from ferryman.embedding.features import FeatureExtractor, PatchOptions
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import WhiteningStem, build_backbone, describe_backbone
from tests.helpers import encoded, pictures
from tests.networks import tiny_dinov2

RNG = np.random.default_rng(0)
SQUARE = RNG.integers(0, 256, (3, 64, 64, 3), np.uint8)
WHOLE = Preprocessing(64, (0.5,) * 3, (0.25,) * 3, squash=True)
RESIZES = {
    "whole": WHOLE,
    "crop": replace(WHOLE, squash=False, crop_share=0.8),
    "pad": replace(WHOLE, squash=False, pad=(128,) * 3),
}
EARLY = PatchOptions(stages=[1, 2], blocks=[1, 2])


def built(name, preprocessing=WHOLE):
    torch.manual_seed(0)
    architecture = describe_backbone(name, 64)
    backbone = build_backbone(architecture).eval()
    if isinstance(stem := next(backbone.children()), WhiteningStem):
        stem.fit(torch.randn(8, 3, 16, 16))
    width = backbone(torch.zeros(1, 3, 64, 64)).shape[1]
    return Encoder(backbone, width, preprocessing, architecture, {})


def normalised(pixels, wanted=WHOLE):
    return torch.tensor((pixels / 255 - wanted.mean) / wanted.std).float().permute(0, 3, 1, 2)


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=2e-4)


def centres(features):
    """The x of each column and the y of each row of the first image's patches."""
    left, top, right, bottom = features.boxes[0]
    rows, columns = features.patches.shape[1:3]
    x, y = ((np.arange(n) + 0.5) / n for n in (columns, rows))
    return left + x * (right - left), top + y * (bottom - top)


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return ferryman.load_encoder(tiny_dinov2(tmp_path_factory.mktemp("dinov2")))


@pytest.mark.parametrize("name", ["smallnet", "test_resnet", "test_convnext", "test_vit", "hf"])
@pytest.mark.parametrize("resize", [*RESIZES, "own size"])
def test_a_local_change_moves_the_patch_at_that_place_most(name, resize, request):
    encoder = copy.deepcopy(request.getfixturevalue("dinov2")) if name == "hf" else built(name)
    encoder.set_preprocessing(RESIZES.get(resize, WHOLE))
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d):  # A random kernel would favour one side by chance.
            layer.weight.data = (layer.weight + layer.weight.flip(2, 3)) / 2
    extractor = FeatureExtractor(encoder, Composite())
    options = PatchOptions([2], [1, 2], own_size=resize == "own size")
    image = np.full((150, 230, 3), 128, np.uint8)
    before = extractor(image, options)
    x, y = centres(before)
    radius = round(0.3 * min(x[1] - x[0], y[1] - y[0]))
    for row, column in ((len(y) // 2, len(x) // 4), (len(y) // 2 - 1, 3 * len(x) // 4)):
        changed, left, top = image.copy(), round(x[column]) - radius, round(y[row]) - radius
        changed[top : top + 2 * radius, left : left + 2 * radius] = (255, 0, 255)
        moved = np.linalg.norm(extractor(changed, options).patches - before.patches, axis=3)[0]
        # With random weights, a neighbour that also sees the change may happen to move more.
        most = np.array(np.unravel_index(moved.argmax(), moved.shape))
        centre = np.array(center_of_mass(moved**2))
        assert abs(most - (row, column)).max() <= 1 and abs(centre - (row, column)).max() < 0.5


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (2, 0), (4, 1)])
def test_the_average_of_a_ramp_is_the_patchs_centre(resize, kernel, padding):
    """Each pixel holds its own x and y, so averaging layers give the place of every cell."""
    layers = [nn.AvgPool2d(kernel, 2, padding) for _ in range(3)]
    backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    plain = replace(RESIZES[resize], mean=(0.0,) * 3, std=(1 / 255,) * 3)
    encoder = Encoder(backbone, 3, plain, {"family": "module", "name": "averages"}, {})
    ramp = np.dstack([*np.meshgrid(range(240), range(200)), np.zeros((200, 240))]).astype(np.uint8)
    exif = Image.Exif()
    exif[274] = 6
    lying = encoded(np.rot90(ramp).copy(), exif=exif)
    features = FeatureExtractor(encoder, Composite())(lying, PatchOptions(stages=[2, 3]))
    wanted = np.dstack(np.meshgrid(*centres(features)))[5:-5, 5:-5] - 0.5
    for first in (0, 3):
        found = features.patches[0, 5:-5, 5:-5, first : first + 2]
        np.testing.assert_allclose(found, wanted, atol=0.6)


@torch.no_grad()
def test_stages_are_timms_own_and_the_vectors_do_not_change():
    encoder = built("test_resnet")
    extractor = FeatureExtractor(encoder, Composite())
    last, maps = encoder.backbone.forward_intermediates(normalised(SQUARE))
    found = extractor(SQUARE, PatchOptions(stages=(2, 3)))
    assert found.patches.shape == (3, 8, 8, maps[2].shape[1] + maps[3].shape[1])
    assert_close(found.patches[..., : maps[2].shape[1]], maps[2].permute(0, 2, 3, 1))
    assert_close(extractor(SQUARE, True).patches, last.permute(0, 2, 3, 1))
    assert_close(extractor(SQUARE, PatchOptions(stages=[-1])).patches, last.permute(0, 2, 3, 1))
    np.testing.assert_array_equal(found.vectors, extractor(SQUARE).vectors)


@torch.no_grad()
def test_tokens_are_the_transformers_own_without_class_and_registers(dinov2):
    extractor, scene = FeatureExtractor(dinov2, Composite()), SQUARE[:, :20, :48]
    images = normalised(scene, dinov2.preprocessing)
    own = copy.deepcopy(dinov2.backbone.model)(images, output_hidden_states=True)
    for blocks, tokens in (((), own.last_hidden_state), ((2, 3), sum(own.hidden_states[2:4]) / 2)):
        found = extractor(scene, PatchOptions(blocks=blocks, own_size=True))
        assert_close(found.patches, tokens[:, 3:].unflatten(1, (5, 12)))
        assert_close(found.vectors, own.pooler_output)
        assert found.boxes.tolist() == [[0, 0, 48, 20]] * 3


@torch.no_grad()
def test_a_timm_transformer_takes_a_scene_and_then_its_own_size_again():
    encoder, scene = built("test_vit"), np.concatenate([*SQUARE], axis=1)[None]
    extractor = FeatureExtractor(encoder, Composite())
    free = timm.create_model("test_vit", num_classes=0, img_size=64, dynamic_img_size=True).eval()
    free.load_state_dict(encoder.backbone.state_dict())
    for _ in range(4):  # Each runner in turn.
        found = extractor(scene, PatchOptions(own_size=True)).patches
    assert_close(found.reshape(1, 4 * 12, -1), free.forward_features(normalised(scene))[:, 1:])
    assert_close(extractor(SQUARE).vectors, encoder.backbone(normalised(SQUARE)))


@pytest.mark.parametrize("name", ["test_resnet", "hf"])
def test_a_refiner_leaves_patches_alone_in_any_thread(name, request, tmp_path):
    encoder = request.getfixturevalue("dinov2") if name == "hf" else built(name)
    ferryman.refine(pictures(48)[0], encoder=encoder, out=tmp_path, method="whitening")
    plain, refined = (FeatureExtractor(each, Composite()) for each in (encoder, tmp_path))
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda image: refined(image, EARLY), [*SQUARE] * 4))
    assert_close([each.patches[0] for each in found], [*plain(SQUARE, EARLY).patches] * 4)
    assert_close([each.vectors[0] for each in found], [*refined(SQUARE).vectors] * 4)
    scene, own_size = SQUARE[:, :30], replace(EARLY, own_size=True)
    assert_close(refined(scene, own_size).patches, plain(scene, own_size).patches)


def test_band_groups_lie_side_by_side():
    encoder, six = built("smallnet"), np.concatenate([SQUARE, SQUARE[::-1]], axis=3)
    rgb = FeatureExtractor(encoder, Composite())(SQUARE, True).patches
    banded = FeatureExtractor(encoder, Composite(n_bands=6))(six, True).patches
    assert_close(banded, np.concatenate([rgb, rgb[::-1]], axis=3))


def test_what_cannot_give_patches_says_so(run, tmp_path):
    extractor = FeatureExtractor(built("test_resnet"), Composite())
    for options in (PatchOptions(stages=[5]), PatchOptions(stages=[0]), PatchOptions(blocks=[1])):
        with pytest.raises(FerrymanError, match="has 4 stages"):
            extractor(SQUARE, options)
    with pytest.raises(FerrymanError, match="different sizes"):
        extractor([SQUARE[0], SQUARE[1, :40]], PatchOptions(own_size=True))
    program = ferryman.export(run, out=tmp_path / "encoder.pt2").out
    for encoder in (program, ferryman.load_encoder(program)):
        with pytest.raises(FerrymanError, match="cannot give patch features"):
            FeatureExtractor(encoder, Composite())(SQUARE, True)
