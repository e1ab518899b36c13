"""Winograd's convolution, fused blocks and parallel batches change no embedding."""

import copy

import numpy as np
import pytest
import scipy.signal
import timm
import torch
from torch import nn

import ferryman
from ferryman.core.composite import Composite
from ferryman.embedding.features import FeatureExtractor
from ferryman.embedding.transformer_blocks import FusedBlock
from ferryman.embedding.winograd import WinogradConv2d, use_winograd
from tests.helpers import SMALL_HEAD, TINY, pictures


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def with_winograd(layer):
    use_winograd(layer := copy.deepcopy(layer))
    return layer


@pytest.mark.parametrize("size", [(4, 4), (7, 7), (14, 11), (1, 1), (5, 16)])
@torch.no_grad()
def test_it_is_the_correlation(size):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(128, 130, 3, padding=1), torch.randn(2, 128, *size)
    padded, kernels = np.pad(maps[1].double(), ((0, 0), (1, 1), (1, 1))), layer.weight.double()
    slow = [scipy.signal.correlate(padded, kernel, "valid", "direct")[0] for kernel in kernels]
    quick = with_winograd(layer)
    assert type(quick) is WinogradConv2d
    np.testing.assert_allclose(quick(maps)[1] - layer.bias[:, None, None], slow, atol=3e-5)


@torch.no_grad()
def test_a_kernel_of_ones_counts_neighbours_wherever_the_tiles_fall():
    layer = nn.Conv2d(128, 128, 3, padding=1, bias=False)
    nn.init.constant_(layer.weight, 1 / 128)
    inside = torch.tensor([2.0, 3, 3, 3, 3, 3, 2])
    found = with_winograd(layer)(torch.ones(1, 128, 7, 7))[0, 5]
    torch.testing.assert_close(found, inside.outer(inside), atol=1e-4, rtol=0)
    maps = nn.functional.pad(torch.rand(1, 128, 5, 5), (1, 2, 1, 2))
    moved = with_winograd(layer)(maps.roll((1, 1), (2, 3)))[..., 1:, 1:]
    torch.testing.assert_close(moved, with_winograd(layer)(maps)[..., :-1, :-1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "other", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_alone(other):
    assert type(with_winograd(nn.Conv2d(128, 128, 3, padding=1, **other))) is nn.Conv2d


@torch.no_grad()
def test_a_resnet_gives_timms_embeddings(tmp_path, two_threads):
    options = TINY | {"arch": "resnet18", "image_size": 160}
    run = ferryman.pretrain(pictures(), out=tmp_path / "run", steps=0, recipe=SMALL_HEAD, **options)
    out = ferryman.export(run, out=tmp_path / "timm", format="timm").out
    model, pixels = timm.create_model(f"local-dir:{out}", pretrained=True), pictures(6, size=160)[0]
    stated = timm.data.resolve_model_data_config(model)
    images = (pixels / 255 - stated["mean"]) / stated["std"]
    theirs = model.eval()(torch.tensor(images).float().permute(0, 3, 1, 2))
    np.testing.assert_allclose(ferryman.embed(pixels, encoder=run).embeddings, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "kind, options, fused",
    [
        ("Dinov2", {}, 3),
        ("Dinov2WithRegisters", {}, 3),
        ("Dinov2", {"hidden_act": "relu"}, 0),
        ("Dinov2", {"use_swiglu_ffn": True}, 0),
        ("Dinov2", {"qkv_bias": False}, 0),
    ],
)
@torch.no_grad()
def test_dinov2_gives_the_tokens_of_transformers(kind, options, fused):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(image_size=64, patch_size=8, **sizes, **options)
    model, pixels = transformers.AutoModel.from_config(config).eval(), pictures(4, size=64)[0]
    for weights in model.parameters():
        weights.add_(0.2 * torch.randn_like(weights))
    theirs = model(torch.tensor(pixels / 255).float().permute(0, 3, 1, 2)).last_hidden_state
    network = ferryman.load_network(model, image_size=64, mean=0, std=1)
    found = ferryman.embed(pixels, encoder=network).embeddings
    np.testing.assert_allclose(found, theirs[:, 0], atol=1e-4)
    patches = FeatureExtractor(network, Composite())(pixels, patches=True).patches
    np.testing.assert_allclose(patches.reshape(4, 64, 16), theirs[:, -64:], atol=1e-4)
    running = network.runner(torch.device("cpu"), "backbone").encoder
    assert sum(isinstance(each, FusedBlock) for each in running.modules()) == fused


@pytest.mark.parametrize("refined", [False, True])
def test_several_workers_agree_with_one_and_restore_the_threads(run, refined, tmp_path, request):
    pixels = pictures(4200)[0]
    if refined:
        run = ferryman.refine(pixels[:300], encoder=run, out=tmp_path, method="whitening").out
    alone = ferryman.embed(pixels, encoder=run, cache=False).embeddings
    request.getfixturevalue("two_threads")
    found = ferryman.embed(pixels, encoder=run, cache=False).embeddings
    np.testing.assert_allclose(found, alone, atol=1e-5)
    assert torch.get_num_threads() == 2
