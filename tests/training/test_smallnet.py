"""The default network of a CPU, and the head that joins its embedding."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ferryman
from ferryman.encoders.networks import WhiteningStem
from ferryman.objectives import Objective
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.plan import PretrainPlan, Request
from tests.helpers import pictures, weights_of


@pytest.fixture(scope="module")
def joined(tmp_path_factory, photos):
    out = tmp_path_factory.mktemp("joined")
    return ferryman.pretrain(photos, out=out, steps=3, image_size=32, device="cpu").out


def test_the_stem_whitens_and_keeps_both_signs():
    torch.manual_seed(0)
    images, stem = 10 * torch.randn(64, 3, 16, 16).cumsum(dim=3), WhiteningStem(12)
    stem.fit(images)
    responses = functional.conv2d(images, stem.filters, padding=1, stride=2).movedim(1, 0)
    moments = responses.flatten(1) @ responses.flatten(1).T / responses[0].numel()
    expected = torch.kron(torch.tensor([[1.0, -1], [-1, 1]]), torch.eye(12))
    torch.testing.assert_close(moments, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("side", [8, 17])
def test_grey_blank_and_tiny_images_train(tmp_path, side):
    grey = pictures(size=side)[0][..., :1].repeat(3, axis=3)
    for name, images in {"grey": grey, "blank": 0 * grey}.items():
        run = ferryman.pretrain(images, out=tmp_path / name, steps=2, image_size=side, device="cpu")
        assert np.isfinite(ferryman.embed(grey, encoder=run).embeddings).all()


def test_it_is_the_default_and_training_leaves_its_stem(joined, photos, tmp_path):
    plan = PretrainPlan.from_dict(load_checkpoint(joined).plan)
    assert (plan.arch, plan.image_size, plan.view_size) == ("smallnet", 32, 24)
    start = ferryman.pretrain(photos, out=tmp_path, steps=0, image_size=32, device="cpu").out
    before, after = weights_of(start), weights_of(joined)
    assert before["backbone.0.filters"].any()
    np.testing.assert_array_equal(before["backbone.0.filters"], after["backbone.0.filters"])


def test_an_embedding_is_the_unit_features_and_the_weighted_unit_head(joined):
    encoder, images = ferryman.load_encoder(joined), torch.rand(5, 3, 32, 32)
    features = encoder.backbone((images - encoder.mean) / encoder.std)
    own, head = (functional.normalize(each) for each in (features, encoder.head(features)))
    weight = encoder.architecture["joined"]
    torch.testing.assert_close(encoder(images), torch.cat([own, weight * head], dim=1))
    torch.testing.assert_close(encoder.project(encoder(images)), head)
    assert encoder.width == 768 + head.shape[1]
    before = encoder.fingerprint()
    encoder.head[0].weight.data[0, 0] += 1
    assert encoder.fingerprint() != before


def test_every_way_to_embed_agrees(joined, tmp_path):
    encoder, images = ferryman.load_encoder(joined), pictures(6, size=32)[0]
    expected = encoder(torch.tensor(images).permute(0, 3, 1, 2)).detach().numpy()

    def transform(image):
        scaled = torch.tensor(np.array(image)).permute(2, 0, 1) / 255
        return (scaled - encoder.mean[0]) / encoder.std[0]

    program = ferryman.export(joined, out=tmp_path / "a.pt2").out
    for way in (joined, program, ferryman.load_network(joined, transform=transform)):
        found = ferryman.embed(images, encoder=way).embeddings
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_later_runs_start_from_its_features(joined, photos, tmp_path):
    options = {"init": joined, "steps": 1, "device": "cpu"}
    tuned = ferryman.pretrain(photos, out=tmp_path / "a", method="supervised", **options)
    again = ferryman.pretrain(photos, out=tmp_path / "b", dim=10, **options)
    refined = ferryman.refine(pictures(36)[0], encoder=joined, out=tmp_path / "c")
    assert [ferryman.load_encoder(run).width for run in (tuned, again)] == [768, 778]
    assert ferryman.embed(photos, encoder=refined).data.width == refined.dim


class Mine(Objective):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": {"objective": {"parts": 300}}},
        {"recipe": {"objective": {"part_weights": [1.0] * 256}}},
        {"recipe": {"arch": {"convnet": {"head": {"dim": 256}}}}},
        {"objective": Mine()},
    ],
)
def test_what_was_written_for_convnets_head_still_fits(options):
    assert Request(**options).recipe_for("smallnet").head.dim == 256
