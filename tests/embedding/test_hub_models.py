"""Hugging Face and timm models are right or refused. Tiny ones are made on the spot."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_image

import ferryman
from ferryman import FerrymanError
from ferryman.encoders.weights import failure_explained
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.optimisers import renumbered
from tests.helpers import ROOT, SMALL_HEAD, assert_same_weights, metrics_of, pictures
from tests.networks import CLASSES, assert_predicts, own_probabilities

hf = pytest.importorskip("transformers")
PHOTO = Image.fromarray(load_sample_image("china.jpg"))
VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
    "patch_size": 8,
}
SQUARE, SHORTER = {"height": 32, "width": 32}, {"shortest_edge": 40}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
TRAINING = {"batch_size": 8, "recipe": SMALL_HEAD, "device": "cpu"}


def pooled(output):
    return output.pooler_output.flatten(1)


def first_token(output):
    return output.last_hidden_state[:, 0]


def feature_map(output):
    return output.last_hidden_state.mean(dim=(2, 3))


# The model, its configuration, its processor with settings, and where its embedding is.
FAMILIES = {
    "vit": ("ViT", VIT, "ViT", {"size": SQUARE}, first_token),
    "vit, oblong": (
        "ViT",
        VIT | {"image_size": [32, 16]},
        "ViT",
        {"size": SQUARE | {"width": 16}},
        first_token,
    ),
    "mae": ("ViTMAE", VIT | {"mask_ratio": 0.75}, "ViT", {"size": SQUARE}, first_token),
    "dinov2": ("Dinov2", VIT, "Bit", {"size": SHORTER, "crop_size": SQUARE}, pooled),
    "clip": ("CLIPVision", VIT, "CLIP", {"size": SHORTER, "crop_size": SQUARE}, pooled),
    "siglip": ("SiglipVision", VIT, "Siglip", {"size": SQUARE}, pooled),
    "resnet": ("ResNet", STAGES, "ConvNext", {"size": SHORTER}, pooled),
    "convnext, squashed": (
        "ConvNext",
        STAGES | {"num_stages": 2},
        "ConvNext",
        {"size": {"shortest_edge": 384}},
        pooled,
    ),
    "mobilevit": (
        "MobileViTV2",
        {"width_multiplier": 0.25},
        "MobileViT",
        {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}},
        pooled,
    ),
    "efficientnet": (
        "EfficientNet",
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet",
        {"size": SQUARE, "include_top": True},
        pooled,
    ),
    "segformer": (
        "Segformer",
        {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4},
        "Segformer",
        {"size": {"height": 64, "width": 64}},
        feature_map,
    ),
}


def saved(folder, family="vit", head="Model", dtype=torch.float32, **more):
    name, config, processor, settings, _ = FAMILIES[family]
    torch.manual_seed(0)
    model = getattr(hf, name + head)(getattr(hf, f"{name}Config")(**config, **more))
    for weights in model.parameters():  # The usual start is so small that the input hardly shows.
        torch.nn.init.normal_(weights, float(weights.ndim == 1) / 2, weights[0].numel() ** -0.5 / 2)
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0  # Or a deep network's signal fades away.
    if family in ("mobilevit", "efficientnet"):
        model(torch.rand(16, 3, 64, 64) * torch.rand(16, 3, 1, 1))
    model.to(dtype).save_pretrained(folder)
    processor = getattr(hf, f"{processor}ImageProcessor")(**settings)
    processor.save_pretrained(folder)
    return model.float().eval(), lambda image: processor(image, return_tensors="pt").pixel_values[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_embeddings_are_those_of_the_models_own_code(family, tmp_path):
    model, process = saved(tmp_path, family)
    model.config.mask_ratio = 0.0
    images = [PHOTO, PHOTO.rotate(90, expand=True), PHOTO.convert("L").convert("RGB")]
    theirs = FAMILIES[family][-1](model(torch.stack([process(i) for i in images]))).detach().numpy()
    ours = ferryman.embed(images, encoder=f"hf:{tmp_path}", resize="crop").embeddings
    assert np.abs(ours - theirs).max() < 0.1 * np.abs(theirs[0] - theirs[2]).max()
    if "oblong" not in family:
        pixels = ferryman.load_encoder(f"hf:{tmp_path}", resize="crop")
        pixels.backbone = torch.nn.Flatten()
        pixels.architecture = {"family": "module"}
        seen = ferryman.embed([PHOTO], encoder=pixels).embeddings[0]
        assert np.abs(seen - process(PHOTO).flatten().numpy()).mean() < 0.005


@pytest.mark.parametrize("family", ["vit", "resnet", "mobilevit", "segformer"])
def test_a_classifier_keeps_its_head_classes_and_processor(family, hard_photos, photos, tmp_path):
    folder, out = tmp_path / "m", tmp_path / "p.csv"
    model, process = saved(
        folder, family, "ForImageClassification", id2label=dict(enumerate(CLASSES))
    )
    own = own_probabilities(lambda x: model(x).logits, hard_photos, process)
    for given in (f"hf:{folder}", folder, type(model).from_pretrained(folder)):
        assert not ferryman.predict(hard_photos, model=given, out=out).warnings
        assert_predicts(out, own)
    assert ferryman.audit(photos, hard_photos, model=folder).targets[0].mean_shift > 0
    standing_in = ferryman.audit(photos, hard_photos, encoder=f"hf:{folder}")
    assert (
        "pass it as --model" in standing_in.warnings[0]
        and "stand-in" in standing_in.classifier_name
    )


def test_weights_that_do_not_match_are_refused(tmp_path):
    saved(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    for changed in (
        {f"student.{key}": values for key, values in weights.items()},
        weights | {"layernorm.weight": torch.ones(3)},
    ):
        save_file(changed, tmp_path / "model.safetensors", {"format": "pt"})
        with pytest.raises(FerrymanError, match="would be random"):
            ferryman.load_encoder(f"hf:{tmp_path}")


def test_naflex_is_refused_in_plain_words(tmp_path):
    config = {key: value for key, value in VIT.items() if key != "image_size"}
    hf.Siglip2VisionModel(hf.Siglip2VisionConfig(**config)).save_pretrained(tmp_path)
    with pytest.raises(FerrymanError, match="fixed resolution"):
        ferryman.load_encoder(f"hf:{tmp_path}")


def test_a_gated_model_says_so():
    from huggingface_hub.errors import GatedRepoError

    with pytest.raises(FerrymanError, match="hf:a/b is a gated model"), failure_explained("hf:a/b"):
        raise OSError from GatedRepoError.__new__(GatedRepoError)


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        ("vit", torch.bfloat16),
        ("dinov2", torch.float16),
        ("clip", torch.float32),
        ("mae", torch.float32),
    ],
)
def test_a_run_outlives_its_folder_and_holds_published_names(family, dtype, tmp_path):
    saved(source := tmp_path / "source", family, dtype=dtype)
    published = set(load_file(source / "model.safetensors"))
    before = ferryman.embed([PHOTO], encoder=f"hf:{source}")
    for steps in (0, 2):
        ferryman.pretrain(
            pictures(), out=tmp_path / f"{steps}", init=f"hf:{source}", steps=steps, **TRAINING
        )
    shutil.rmtree(source)
    untrained, trained = (ferryman.embed([PHOTO], encoder=tmp_path / name) for name in "02")
    assert untrained.fingerprint == before.fingerprint != trained.fingerprint
    stored = load_file(tmp_path / "2/encoder.safetensors")
    assert {key.removeprefix("backbone.model.") for key in stored if "backbone" in key} <= published


def test_a_run_from_an_earlier_transformers_opens_and_resumes(tmp_path):
    stored = shutil.copytree(ROOT / "tests/fixtures/transformers-5.17", tmp_path / "stored")
    images, then = ROOT / "tests/fixtures/format-1/images.npz", np.load(stored / "embeddings.npz")
    now = ferryman.embed(images, encoder=stored / "run", device="cpu")
    np.testing.assert_allclose(now.embeddings, then["embeddings"], atol=1e-4)
    assert now.fingerprint == json.loads(then["meta"].item())["fingerprint"]
    last_loss = metrics_of(stored / "run")[-1]["loss"]
    result = ferryman.pretrain(images, out=stored / "run", resume=True, device="cpu")
    assert result.loss == pytest.approx(last_loss, rel=1e-3)


def test_such_a_run_resumes_exactly(tmp_path):
    saved(tmp_path / "source", "dinov2")
    options = {"init": f"hf:{tmp_path / 'source'}", "steps": 4, "checkpoint_every": 2, **TRAINING}
    whole = ferryman.pretrain(pictures(), out=tmp_path / "whole", **options).out
    (shutil.copytree(whole, tmp_path / "cut") / "checkpoint-00000004.safetensors").unlink()
    assert load_checkpoint(tmp_path / "cut").step == 2
    assert_same_weights(whole, ferryman.pretrain(pictures(), out=tmp_path / "cut", resume=True).out)


def test_moments_follow_their_parameters_into_another_order():
    layers = {name: torch.nn.Linear(2, 2, bias=False) for name in "abc"}
    then, now = (torch.nn.Sequential(*(layers[n] for n in order)) for order in ("abc", "bca"))
    state = {"encoder": then.state_dict(), "optimiser": dict(enumerate("abc"))}
    assert renumbered(state, now, torch.optim.SGD(now.parameters())) == dict(enumerate("bca"))


def test_a_timm_folder_takes_another_size_and_its_run_outlives_it(tmp_path):
    model = timm.create_model("test_vit", num_classes=0, depth=2)
    timm.models._hub.save_for_hf(
        model, tmp_path / "m", model_args={"depth": 2}, safe_serialization=True
    )
    name = f"timm:local-dir:{tmp_path / 'm'}"
    before = ferryman.embed([PHOTO], encoder=name, image_size=32)
    run = ferryman.pretrain(
        pictures(), out=tmp_path / "run", init=name, image_size=32, steps=0, **TRAINING
    )
    shutil.rmtree(tmp_path / "m")
    assert (ferryman.embed([PHOTO], encoder=run).embeddings == before.embeddings).all()


@pytest.mark.parametrize(
    ("family", "size"), [("vit", 48), ("dinov2", None), ("mobilevit", None), ("resnet", None)]
)
@pytest.mark.slow
def test_transformers_loads_an_export_unaided(family, size, tmp_path):
    saved(tmp_path / "source", family)
    run = ferryman.pretrain(
        pictures(),
        out=tmp_path / "run",
        init=f"hf:{tmp_path / 'source'}",
        steps=2,
        image_size=size,
        **TRAINING,
    )
    assert ferryman.export(run, out=tmp_path / "out", format="hf").difference < 1e-4
    inputs = hf.AutoImageProcessor.from_pretrained(tmp_path / "out")(PHOTO, return_tensors="pt")
    theirs = FAMILIES[family][-1](hf.AutoModel.from_pretrained(tmp_path / "out")(**inputs))
    np.testing.assert_allclose(
        ferryman.embed([PHOTO], encoder=run).embeddings, theirs.detach(), atol=0.01
    )
    assert ferryman.export(run, out=tmp_path / "a.pt2").difference < 1e-4
    with pytest.raises(FerrymanError, match="timm does not support"):
        ferryman.export(run, out=tmp_path / "other", format="timm")
