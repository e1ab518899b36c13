"""A network sees all of an image, unless stored work or a deployed classifier says otherwise."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

import ferryman
from ferryman import FerrymanError
from tests.helpers import ROOT, SMALL_HEAD, TINY
from tests.networks import CLASSES, STATED, TRANSFORM, assert_predicts, own_probabilities

RNG = np.random.default_rng(0)
WIDE = RNG.integers(0, 256, (36, 32, 96, 3), np.uint8), np.arange(36) % 2
PAINTED = np.where(np.arange(96)[:, None] < 12, 255, WIDE[0]).astype(np.uint8)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("timm"), timm.create_model("test_resnet")
    network.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.875}
    timm.models._hub.save_for_hf(network, folder, safe_serialization=True)
    return f"timm:{folder}"


def sees_the_edge(encoder, **options):
    plain, painted = (ferryman.embed(x, encoder=encoder, **options) for x in (WIDE[0], PAINTED))
    return not np.array_equal(plain.embeddings, painted.embeddings)


@pytest.mark.parametrize("resize", [None, "crop"])
@pytest.mark.slow
def test_every_encoder_and_what_is_made_of_it(published, small, tmp_path, resize):
    options, whole = {"resize": resize}, resize is None
    own = ferryman.load_network(small, **STATED)
    assert sees_the_edge(published, **options) == sees_the_edge(own, **options) == whole
    training = {"steps": 1, "recipe": SMALL_HEAD, **options}
    for made in (
        ferryman.pretrain(WIDE[0], out=tmp_path / "run", **TINY, **training),
        ferryman.pretrain(WIDE[0], out=tmp_path / "tuned", init=published, **training),
        ferryman.refine(WIDE[0], encoder=published, out=tmp_path / "refined", **options),
        ferryman.fit(WIDE, encoder=published, out=tmp_path / "model", **options),
        ferryman.export(published, out=tmp_path / "e.pt2", **options).out,
    ):
        assert sees_the_edge(made) == whole


def test_whole_is_a_plain_resize(published):
    encoder = ferryman.load_encoder(published)
    method = Image.Resampling[encoder.preprocessing.interpolation.upper()]
    squashed = np.array(Image.fromarray(WIDE[0][0]).resize((32, 32), method))
    wanted = encoder(torch.tensor(squashed).permute(2, 0, 1)[None]).detach()
    np.testing.assert_allclose(
        ferryman.embed(WIDE[0][0], encoder=published).embeddings, wanted, atol=1e-5
    )


def test_stored_work_keeps_its_crop_and_images_follow_it(published, tmp_path):
    assert not sees_the_edge(ROOT / "tests/fixtures/format-1/run")
    made = ferryman.embed(WIDE, encoder=published, resize="crop").data
    released = {k: v for k, v in made.meta.items() if k not in ("resize", "n_bands")}
    for meta in (made.meta, released):
        file = tmp_path / "e.npz"
        np.savez(file, embeddings=made.embeddings, labels=made.labels, meta=json.dumps(meta))
        assert (
            ferryman.audit(file, (PAINTED, WIDE[1]), encoder=published).targets[0].mean_shift < 1e-5
        )
        model = ferryman.fit(file, out=tmp_path / "model")
        assert (
            ferryman.predict(PAINTED, model=model, encoder=published, out=tmp_path / "p.csv").n
            == 36
        )
        with pytest.raises(FerrymanError, match="--resize"):
            ferryman.probe(file, ferryman.embed(WIDE, encoder=published))


def test_a_run_resumes_only_as_it_began(tmp_path):
    options = {"out": tmp_path / "run", "steps": 1, "resume": True, "recipe": SMALL_HEAD, **TINY}
    ferryman.pretrain(WIDE[0], **options, resize="crop")
    assert not sees_the_edge(ferryman.pretrain(WIDE[0], **options))
    with pytest.raises(FerrymanError, match="--resize was crop"):
        ferryman.pretrain(WIDE[0], **options, resize="whole")


def test_resize_describes_a_classifier_and_a_monitor_keeps_that(small, hard_photos, tmp_path):
    squash = transforms.Compose([transforms.Resize((16, 16)), *TRANSFORM.transforms[2:]])
    network, out = ferryman.load_network(small, **STATED), tmp_path / "p.csv"
    for resize, transform in ((None, TRANSFORM), ("crop", TRANSFORM), ("whole", squash)):
        ferryman.predict(hard_photos, model=network, out=out, resize=resize)
        assert_predicts(out, own_probabilities(small, hard_photos, transform))
    accuracy = ferryman.predict(hard_photos, model=network, out=out, resize="whole").accuracy
    watch = ferryman.monitor.start(hard_photos, model=network, out=tmp_path / "w", resize="whole")
    assert watch.accuracy == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("options", "share"),
    [
        (STATED, 2 / 3),
        (STATED | {"resize": "whole"}, 0),
        ({"classes": CLASSES, "transform": TRANSFORM}, 2 / 3),
    ],
)
def test_the_audit_says_what_the_classifier_never_sees(small, tmp_path, options, share):
    data = WIDE[0], np.array(CLASSES)[WIDE[1]]
    model = ferryman.load_network(small, **options)
    result = ferryman.audit(data, PAINTED, model=model, out=tmp_path)
    assert result.targets[0].unseen_share == pytest.approx(share, abs=0.025)
    for text in (str(result), (tmp_path / "report.html").read_text()):
        assert ("never sees" in text) == bool(share)
