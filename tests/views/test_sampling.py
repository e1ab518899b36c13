from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare, ks_2samp, kstest, uniform
from torchvision.transforms import RandomResizedCrop

from ferryman.views.pipeline import RandomViews
from ferryman.views.sampling import sample_parameters
from ferryman.views.settings import ViewSettings, preset


def drawn(settings, shape=(32, 32), n=6000):
    return sample_parameters(settings, np.tile(shape, (n, 1)), np.random.default_rng(0))


@pytest.mark.parametrize("shape", [(32, 32), (60, 200)])
def test_boxes_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    image = torch.empty(3, *shape)
    theirs = np.array(
        [RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    )
    ours = (drawn(ViewSettings(), shape).box * np.tile(shape, 2)).round()
    assert min(ks_2samp(ours[:, i], theirs[:, i]).pvalue for i in range(4)) > 0.005


def test_probabilities_factors_and_orders():
    found = drawn(ViewSettings())
    jittered, blurred = found.jitter[:, 0] != 1, found.blur_sigma > 0
    rates = [x.mean() for x in (found.flip, jittered, found.grey, blurred, found.solarise)]
    assert rates == pytest.approx([0.5, 0.8, 0.2, 0.5, 0.1], abs=0.02)
    for column, (low, width) in enumerate([(0.6, 0.8)] * 3 + [(-0.1, 0.2)]):
        assert kstest(found.jitter[jittered, column], uniform(low, width).cdf).pvalue > 0.005
    assert kstest(found.blur_sigma[blurred], uniform(0.1, 1.9).cdf).pvalue > 0.005
    counts = np.unique(found.jitter_order, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and chisquare(counts).pvalue > 0.005


def test_upright_never_flips_whatever_the_recipe_says():
    assert not drawn(preset("upright", 32, {"flip_probability": 1.0})).flip.any()


def test_copies_of_an_image_get_different_views_and_a_shard_gets_its_own():
    pixels = torch.randint(256, (1, 16, 16, 3)).byte().repeat(8, 1, 1, 1)
    make, shapes = RandomViews([ViewSettings()] * 2, 16), np.full((8, 2), 16)
    whole = make(pixels, shapes, np.random.default_rng(0))
    assert len(whole.flatten(1).unique(dim=0)) == 16
    shard = make(pixels[4:], shapes, np.random.default_rng(0), slice(4, 8))
    torch.testing.assert_close(shard, torch.cat([whole[4:8], whole[12:]]))


@pytest.mark.parametrize("size", [5, 16, 27])
def test_an_accelerators_single_pass_gives_the_cpus_views(size):
    pixels = torch.randint(256, (96, 16, 16, 3), generator=torch.Generator().manual_seed(0)).byte()
    make = RandomViews([ViewSettings(hue=0.5), ViewSettings(solarise_probability=0.5)], size)
    shapes = np.random.default_rng(1).integers(16, 99, (96, 2))
    table = torch.from_numpy(make.table(shapes, np.random.default_rng(0)))
    expected = make(pixels, shapes, np.random.default_rng(0))
    torch.testing.assert_close(make.from_table(pixels, table), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("flips", [False, True])
def test_quarter_turns_give_each_symmetry_of_the_square_equally_often(dense, flips):
    still = {"crop_area": (1, 1), "crop_ratio": (1, 1), "jitter_probability": 0}
    settings = replace(preset("overhead", 8, still), flip_probability=0.5 * flips)
    make, shapes, rng = RandomViews([settings], 8), np.full((800, 2), 8), np.random.default_rng(0)
    image = torch.from_numpy(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
    pixels, plain = image.repeat(800, 1, 1, 1), image.permute(2, 0, 1) / 255
    views = (
        make.from_table(pixels, torch.from_numpy(make.table(shapes, rng)))
        if dense
        else make(pixels, shapes, rng)
    )
    wanted = [
        each.rot90(k, (1, 2)) for each in (plain, plain.flip(2))[: 1 + flips] for k in range(4)
    ]
    rates = [((views - each).abs().amax(dim=(1, 2, 3)) < 1e-4).float().mean() for each in wanted]
    assert sum(rates) == pytest.approx(1) and min(rates) > 0.7 / len(wanted)
