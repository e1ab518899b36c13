"""A moved monitor answers as the original classifier does, although that is gone."""

import json
import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file

import ferryman
from ferryman import FerrymanError, monitor
from tests.embedding.test_own_classifiers import FORMS
from tests.helpers import TINY, ferryman_command
from tests.networks import CLASSES, STATED, TRANSFORM, Small


def from_hub_library(folder):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=1, id2label=dict(enumerate(CLASSES))
    )
    transformers.ViTForImageClassification(config).save_pretrained(folder / "hf")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder / "hf")
    return {"model": f"hf:{folder / 'hf'}"}


def from_timm(folder):
    save_file(
        timm.create_model("test_resnet", num_classes=3).state_dict(), folder / "w.safetensors"
    )
    return {"model": "timm:test_resnet", "weights": folder / "w.safetensors", **STATED}


KINDS = {
    "module": lambda it: {"model": it["small"], **STATED},
    "module without names": lambda it: {"model": it["small"], "image_size": 16},
    "grey module": lambda it: {"model": Small(channels=1), "image_size": 16, "classes": CLASSES},
    "module as the encoder": lambda it: {"encoder": ferryman.load_network(it["small"], **STATED)},
    "module and an encoder": lambda it: {"model": it["small"], "encoder": it["run"], **STATED},
    "softmax": lambda it: {"model": FORMS["softmax"](it["small"], None), **STATED},
    "onnx": lambda it: {"model": FORMS["onnx"](it["small"], it["folder"]), **STATED},
    "pt2": lambda it: {"model": FORMS["pt2"](it["small"], it["folder"]), **STATED},
    "hf": lambda it: from_hub_library(it["folder"]),
    "timm": lambda it: from_timm(it["folder"]),
    "encoder": lambda it: {"encoder": shutil.copytree(it["run"], it["folder"] / "run")},
    "fit": lambda it: {
        "model": ferryman.fit(it["photos"], encoder=it["run"], out=it["folder"] / "model").out
    },
    "fit on embeddings": lambda it: {
        "model": ferryman.fit(
            ferryman.embed(it["photos"], encoder=it["run"]), out=it["folder"] / "model"
        ).out,
        "encoder": it["run"],
    },
    "supervised run": lambda it: {
        "model": ferryman.pretrain(
            it["photos"], method="supervised", steps=3, out=it["folder"] / "run", **TINY
        ).out
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_kept(kind, small, run, photos, hard_photos, tmp_path):
    torch.manual_seed(0)
    (folder := tmp_path / "originals").mkdir()
    options = KINDS[kind]({"small": small, "run": run, "photos": photos, "folder": folder})
    reference = shutil.copytree(photos, folder / "reference")
    audited = ferryman.audit(reference, hard_photos, **options)
    started = monitor.start(reference, out=tmp_path / "watch", **options)
    assert started.classifier_name == audited.classifier_name
    shutil.rmtree(folder)
    result = monitor.add(started.out.rename(tmp_path / "moved"), hard_photos)
    assert result.estimate.accuracy == pytest.approx(audited.targets[0].accuracy, abs=0.03)
    assert not result.warnings


def test_images_and_their_embeddings_both_serve(run, photos, other_photos, tmp_path):
    for name, images in (("reference", photos), ("batch", other_photos)):
        ferryman.embed(images, encoder=run, out=tmp_path / f"{name}.npz")
    watch = monitor.start(tmp_path / "reference.npz", encoder=run, out=tmp_path / "watch").out
    assert monitor.add(watch, tmp_path / "batch.npz").n == 30
    done = ferryman_command("monitor", "add", watch, other_photos, "--json")
    assert json.loads(done.stdout)["n_labelled"] == 30
    with pytest.raises(FerrymanError, match="different encoders"):
        monitor.add(watch, ferryman.embed(other_photos, encoder=run, image_size=24))


def test_a_transform_cannot_be_kept_and_leaves_no_folder(small, photos, tmp_path):
    network = ferryman.load_network(small, classes=CLASSES, transform=TRANSFORM)
    with pytest.raises(FerrymanError, match="cannot be stored"):
        monitor.start(photos, model=network, out=tmp_path / "watch")
    assert not any(tmp_path.iterdir())
