"""A user's module as the backbone, and their objective as the loss."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import ferryman
from ferryman import FerrymanError
from ferryman.objectives import DistributionMatching, Objective, SimCLR
from tests.helpers import SMALL_HEAD, TINY, assert_same_weights, metrics_of, pictures
from tests.networks import STATED, Small

OPTIONS = {"image_size": 16, "batch_size": 8, "device": "cpu", "recipe": SMALL_HEAD}


class Scaled(Objective):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def loss(self, first, second, labels):
        logits = self.scale * first @ second.T
        return nn.functional.cross_entropy(logits, torch.arange(len(first))), {"scale": self.scale}


def backbone():
    torch.manual_seed(0)
    return Small(outputs=10)


def test_a_copy_of_the_module_is_trained_and_opens_without_its_code(tmp_path):
    module = backbone()
    module.hidden.requires_grad_(False)
    run = ferryman.pretrain(
        pictures(), out=tmp_path, arch=module, steps=3, validate=pictures(), **OPTIONS
    )
    assert (run.arch, run.init) == ("Small", "Small's own")
    assert torch.equal(module.fc.weight, backbone().fc.weight)
    encoder, images = ferryman.load_encoder(run), torch.rand(5, 3, 16, 16)
    assert not any(isinstance(part, Small) for part in encoder.modules())
    module.load_state_dict(encoder.backbone.traced.module.state_dict())
    torch.testing.assert_close(
        encoder(images), module.eval()((images - encoder.mean) / encoder.std)
    )
    assert not torch.equal(module.fc.weight, backbone().fc.weight)
    assert torch.equal(module.hidden.weight, backbone().hidden.weight)
    with pytest.raises(FerrymanError, match="pass the module itself"):
        ferryman.pretrain(pictures(), out=tmp_path / "next", init=run, steps=1)


def test_a_loaded_classifier_is_trained_without_its_head(small, tmp_path):
    network = ferryman.load_network(small, **STATED)
    run = ferryman.pretrain(pictures(), out=tmp_path, init=network, steps=0, **OPTIONS)
    both = (ferryman.embed(pictures(), encoder=each).embeddings for each in (run, network))
    np.testing.assert_allclose(*both, atol=1e-5)


def test_both_resume_exactly_when_they_are_passed_again(tmp_path):
    def train(out, **more):
        own = {"arch": backbone(), "method": Scaled()} | more
        return ferryman.pretrain(pictures(), out=out, steps=4, checkpoint_every=2, **OPTIONS, **own)

    whole, cut = train(tmp_path / "whole").out, tmp_path / "cut"
    (shutil.copytree(whole, cut) / "checkpoint-00000004.safetensors").unlink()
    for omitted, remedy in (("arch", "that module again"), ("method", "that object again")):
        with pytest.raises(FerrymanError, match=remedy):
            train(cut, resume=True, **{omitted: None})
    assert train(cut, resume=True).method == "Scaled"
    assert ferryman.load_encoder(cut).fingerprint("head") == ferryman.load_encoder(
        whole
    ).fingerprint("head")
    assert metrics_of(cut)[-1]["scale"] == metrics_of(whole)[-1]["scale"] != 2


def test_a_packaged_objective_as_an_object_trains_as_by_name(tmp_path):
    options = TINY | {"steps": 3}
    recipe = SMALL_HEAD | {"objective": {"temperature": 0.3}}
    ferryman.pretrain(pictures(), out=tmp_path / "a", method="simclr", recipe=recipe, **options)
    ferryman.pretrain(
        pictures(), out=tmp_path / "b", method=SimCLR(temperature=0.3), recipe=SMALL_HEAD, **options
    )
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    run = ferryman.pretrain(
        pictures(), out=tmp_path / "c", method=DistributionMatching(12), **options
    )
    assert ferryman.embed(pictures(), encoder=run, layer="head").dim == 12


def test_what_cannot_work_is_refused_before_training(tmp_path):
    class Branching(Small):
        def forward(self, images):
            return super().forward(images if images.sum() > 0 else -images)

    for options, reason in (
        ({"arch": Branching()}, "cannot capture Branching"),
        ({"arch": backbone(), "devices": 2}, "torchrun"),
        ({"method": Scaled}, "instance"),
        ({"method": Scaled(), "recipe": {"objective": {"temperature": 1.0}}}, "own settings"),
    ):
        with pytest.raises(FerrymanError, match=reason):
            ferryman.pretrain(pictures(), out=tmp_path / "run", steps=1, **OPTIONS | options)
    assert not (tmp_path / "run").exists()
