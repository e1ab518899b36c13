import numpy as np
import pytest
import torch
from torch.nn import functional

import ferryman
from ferryman.core.composite import Composite
from ferryman.core.tiling import Tiling
from ferryman.embedding.features import FeatureExtractor, PatchOptions
from ferryman.embedding.tiles import patches_of, tiled, tiling_for


@pytest.mark.parametrize("size", [(100, 90), (448, 448), (449, 300), (5000, 700)])
def test_no_image_is_shrunk_by_more_than_half_and_no_window_is_spare(size):
    tiling = Tiling(16, 14).covering(size)
    for side, scaled, count in zip(
        size, tiling.input_shape[::-1], (tiling.across, tiling.down), strict=True
    ):
        assert 2 * scaled >= side and (count == 1 or 2 * (scaled - 14 * tiling.step) < side)


@pytest.mark.parametrize("cells", [4, 16, 28])
def test_the_windows_join_without_a_seam(cells):
    tiling = Tiling(cells, 2, across=3, down=2)
    images = torch.rand(2, 3, *tiling.input_shape)

    def grids_of(batch):
        return functional.avg_pool2d(batch, 2).permute(0, 2, 3, 1)

    whole = functional.normalize(grids_of(images).flatten(1, 2), dim=2)
    torch.testing.assert_close(tiled(tiling, images, grids_of), whole)


def tiny_transformer(folder):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=4, num_attention_heads=2, patch_size=4, image_size=16
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return ferryman.load_network(f"hf:{folder}", image_size=16, mean=0.5, std=0.25)


@pytest.mark.parametrize("kind", ["convolutional", "transformer"])
def test_a_pass_that_stops_early_gives_the_same_patches(kind, run, tmp_path):
    extractor = FeatureExtractor(
        run if kind == "convolutional" else tiny_transformer(tmp_path), Composite()
    )
    pixels = np.random.default_rng(0).integers(0, 255, (3, 16, 16, 3), np.uint8)
    whole = extractor(pixels, PatchOptions(stages=(-3, -2), blocks=(3,))).patches
    whole = whole.reshape(3, -1, whole.shape[3])
    found = [each.vectors for each in patches_of(extractor, tiling_for(extractor, None), pixels)]
    np.testing.assert_allclose(found, whole / np.linalg.norm(whole, axis=2)[..., None], atol=1e-5)
