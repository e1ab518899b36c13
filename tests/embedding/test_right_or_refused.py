"""Networks that would load, and then give something other than what they were made to."""

import io
import subprocess
import zipfile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import ferryman
from ferryman import FerrymanError
from ferryman.core.preprocessing import resized
from ferryman.embedding.outputs import class_names, pooled
from ferryman.encoders.devices import full_float32
from ferryman.encoders.programs import Program
from ferryman.encoders.storage import save_encoder
from ferryman.encoders.timm_models import stated_classes
from tests.embedding.test_hub_models import PHOTO, SQUARE, VIT, hf, saved
from tests.helpers import COMMAND, pictures
from tests.networks import CLASSES, STATED, assert_predicts, own_probabilities

PIXELS = pictures(12, size=32)[0]


def timm_folder(folder, change=lambda weights: weights, **stated):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3)
    network.pretrained_cfg |= {"input_size": (3, 32, 32), **stated}
    timm.models._hub.save_for_hf(network, folder, safe_serialization=True)
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return network.eval()


def without(start):
    return lambda weights: {k: w for k, w in weights.items() if not k.startswith(start)}


def test_a_timm_folder_is_loaded_whole_or_refused(tmp_path):
    def embedded(change):
        timm_folder(tmp_path, change)
        return ferryman.embed(PIXELS, encoder=f"timm:{tmp_path}").embeddings

    wanted = embedded(dict)
    assert (embedded(lambda w: {f"timm_model.{k}": v for k, v in w.items()}) == wanted).all()
    assert (embedded(without("fc.")) == wanted).all()
    for change in (without("layer3"), lambda w: {f"other.{k}": v for k, v in w.items()}):
        with pytest.raises(FerrymanError, match="would stay random"):
            embedded(change)


@pytest.mark.parametrize(
    "stated",
    [{"crop_mode": "border"}, {"crop_pct": 1.15}, {"crop_mode": "border", "crop_pct": 1.0}],
)
def test_timms_rarer_crops(tmp_path, stated):
    config = timm.data.resolve_model_data_config(timm_folder(tmp_path, **stated))
    theirs = timm.data.create_transform(**config | {"normalize": False})
    wanted = ferryman.load_encoder(f"timm:{tmp_path}", resize="crop").preprocessing
    for image in (PHOTO, PHOTO.rotate(90, expand=True).resize((101, 333)), PHOTO.resize((50, 50))):
        assert (np.asarray(resized(image, wanted)) == theirs(image).permute(1, 2, 0).numpy()).all()


def test_imagenets_two_cranes_stay_apart():
    names = class_names(stated_classes(timm.create_model("test_resnet"), published=True))
    assert len(set(names)) == 1000 and (names[134], names[517]) == (
        "crane (bird)",
        "crane (machine)",
    )


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("IJepa", {}),
        ("Aimv2Vision", {"use_head": False}),
        ("SiglipVision", {"vision_use_head": False}),
    ],
)
def test_a_model_without_a_class_token_gives_the_mean_of_its_patches(tmp_path, name, more):
    torch.manual_seed(0)
    model = getattr(hf, f"{name}Model")(getattr(hf, f"{name}Config")(**VIT, **more)).eval()
    model.save_pretrained(tmp_path)
    (processor := hf.ViTImageProcessor(size=SQUARE)).save_pretrained(tmp_path)
    tokens = model(
        processor([*PIXELS], return_tensors="pt").pixel_values
    ).last_hidden_state.detach()
    encoder = ferryman.load_encoder(f"hf:{tmp_path}")
    save_encoder(encoder, tmp_path / "now")
    del encoder.architecture["pooling"]  # As it was stored while the first token was read.
    save_encoder(encoder, tmp_path / "then")
    for given, wanted in ((tmp_path / "now", tokens.mean(1)), (tmp_path / "then", tokens[:, 0])):
        np.testing.assert_allclose(
            ferryman.embed(PIXELS, encoder=given).embeddings, wanted, atol=1e-4
        )


def test_a_regression_model_is_refused_as_a_classifier(tmp_path):
    saved(tmp_path / "m", "vit", "ForImageClassification", num_labels=3, problem_type="regression")
    with pytest.raises(FerrymanError, match="regression"):
        ferryman.predict(PIXELS, model=tmp_path / "m", out=tmp_path / "p.csv")
    assert ferryman.embed(PIXELS, encoder=tmp_path / "m").dim == 16


def test_a_multi_label_model_gives_tags_with_independent_probabilities(tmp_path):
    kind = {"num_labels": 3, "problem_type": "multi_label_classification"}
    saved(tmp_path / "m", "vit", "ForImageClassification", **kind)
    found = ferryman.predict(PIXELS, model=tmp_path / "m").predictions
    logits = torch.tensor(found.probabilities).logit()
    assert logits.abs().max() < 1 and found.probabilities.sum(axis=1).min() > 1.1
    assert [len(each) for each in found.tags] == (logits > 0).sum(dim=1).tolist()


@pytest.mark.parametrize(
    ("shape", "aspect", "width"),
    [
        ((7, 7, 48), 1, 48),
        ((48, 7, 7), 1, 48),
        ((1, 1, 9), 1, 9),
        ((4, 8, 48), 0.5, 48),
        ((8, 8, 4), 2, 8),
    ],
)
def test_a_feature_maps_channels_are_found(shape, aspect, width):
    assert pooled(np.zeros((2, *shape)), aspect).shape == (2, width)


class ChannelsLast(nn.Conv2d):
    def forward(self, images):
        return super().forward(images).permute(0, 2, 3, 1)


def test_a_channels_last_onnx_feature_map(tmp_path):
    pytest.importorskip("onnxscript")
    module, images = (
        ChannelsLast(3, 48, 8, 4).eval(),
        torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255,
    )
    torch.onnx.export(module, (images[:1],), tmp_path / "m.onnx", verbose=False)
    for given in (tmp_path / "m.onnx", module):
        network = ferryman.load_network(given, mean=0, std=1, image_size=32)
        found = ferryman.embed(PIXELS, encoder=network).embeddings
        np.testing.assert_allclose(found, module(images).mean((1, 2)).detach(), atol=1e-4)


@pytest.mark.slow
def test_a_program_of_a_hugging_face_classifier_in_a_fresh_process(tmp_path, hard_photos):
    model, process = saved(tmp_path / "m", "vit", "ForImageClassification", num_labels=3)
    program = torch.export.export(model, (), {"pixel_values": torch.rand(2, 3, 32, 32)})
    torch.export.save(program, tmp_path / "m.pt2")
    (tmp_path / "c.txt").write_text("\n".join(CLASSES))
    options = "--model m.pt2 --classes c.txt --mean 0.5 --std 0.5 --resize whole --out p.csv"
    subprocess.run([*COMMAND, "predict", hard_photos, *options.split()], cwd=tmp_path, check=True)
    assert_predicts(
        tmp_path / "p.csv", own_probabilities(lambda x: model(x).logits, hard_photos, process)
    )


@pytest.mark.usefixtures("always_converting")
def test_a_program_with_a_named_batch_dimension_runs_fast(small, photos, tmp_path):
    pytest.importorskip("onnxscript")
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(small, (torch.rand(2, 3, 16, 16),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    network = ferryman.load_network(tmp_path / "m.pt2", **STATED)
    assert ferryman.embed(photos, encoder=network, fast=True).engine == "int8"


def test_drop_path_in_training_mode_is_refused(tmp_path):
    options = {"drop_path_rate": 0.01, "img_size": 32, "num_classes": 3}
    module = timm.create_model("test_vit", **options)
    for training in (False, True):
        program = torch.export.export(module.train(training), (torch.rand(2, 3, 32, 32),))
        torch.export.save(program, tmp_path / f"{training}.pt2")
    assert ferryman.load_network(tmp_path / "False.pt2").name
    with pytest.raises(FerrymanError, match="training mode"):
        ferryman.load_network(tmp_path / "True.pt2")


class UnderAutocast(nn.Linear):
    def forward(self, images):
        with torch.autocast("cpu", enabled=False):
            return super().forward(images.mean((2, 3)) + torch.ones(3, device=images.device))


def exported(module):
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, (torch.rand(2, 3, 8, 8),)), file)
    return file


def test_a_program_from_a_gpu_runs_on_a_cpu_and_moves_whole():
    module, images, on_gpu = UnderAutocast(3, 4), torch.rand(2, 3, 8, 8), io.BytesIO()
    devices = b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": 0}'
    with zipfile.ZipFile(exported(module)) as given, zipfile.ZipFile(on_gpu, "w") as changed:
        for name in given.namelist():
            changed.writestr(name, given.read(name).replace(*devices))
    assert on_gpu.getvalue().count(devices[1]) > 3
    program = Program(on_gpu.getvalue(), "m.pt2")
    torch.testing.assert_close(program(images), module(images))
    assert program.to("meta")(images.to("meta")).is_meta


def test_a_module_may_use_cudnns_flags_in_full_float32():
    with full_float32(), torch.backends.cudnn.flags(enabled=False):
        pass
    with full_float32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32


def test_an_onnx_file_never_stays_on_the_cpu_unsaid(run, tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    file = ferryman.export(run, out=tmp_path / "e.onnx").out
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.setattr(
        "ferryman.embedding.inference.choose_device", lambda _: torch.device("cuda")
    )
    assert "runs on the CPU" in ferryman.probe(pictures(), encoder=file, probes="knn").warnings[0]
    with pytest.raises(FerrymanError, match="onnxruntime-gpu"):
        ferryman.probe(pictures(), encoder=file, device="cuda")


def test_a_step_is_still_taken_once_if_its_capture_fails(monkeypatch):
    from ferryman.training import graphs

    cuda, calls = mock.MagicMock(), []
    cuda.graph.return_value.__enter__.side_effect = RuntimeError("not permitted while capturing")
    monkeypatch.setattr(graphs, "torch", SimpleNamespace(cuda=cuda))
    replay = graphs.Replay(lambda step: calls.append(int(step)), torch.device("cpu"))
    for step in range(5):
        replay("key", [torch.tensor(step)])
    assert calls == [0, 1, 2, 3, 4] and cuda.graph.call_count == 1
