import json
import zipfile

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import ferryman
from ferryman import FerrymanError
from tests.helpers import ROOT, SMALL_HEAD, TINY, pictures
from tests.networks import STATED, predictions


def trained(out, arch, size=32):
    options = TINY | {"arch": arch, "image_size": size}
    return ferryman.pretrain(pictures(), out=out, steps=2, recipe=SMALL_HEAD, **options).out


@pytest.mark.parametrize("arch", ["smallnet", "convnet", "resnet18", "test_vit"])
@pytest.mark.slow
def test_a_program_takes_any_batch_of_plain_pixels(arch, tmp_path):
    run, out = trained(tmp_path / "run", arch), tmp_path / "a.pt2"
    assert not ferryman.export(run, out=out, format="torch").warnings
    program, encoder = torch.export.load(out).module(), ferryman.load_encoder(run)
    for images in (torch.rand(1, 3, 32, 32), torch.rand(7, 3, 32, 32)):
        torch.testing.assert_close(program(images), encoder(images), atol=1e-5, rtol=1e-4)
    with zipfile.ZipFile(out) as archive:
        assert not any(str(ROOT).encode() in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_exports_come_back_in_and_need_nothing_assumed(suffix, run, photos, hard_photos, tmp_path):
    pytest.importorskip("onnxscript")
    model = ferryman.fit(photos, encoder=run, out=tmp_path / "model")
    file = ferryman.export(model, out=tmp_path / f"model{suffix}").out
    ferryman.predict(hard_photos, model=model, out=tmp_path / "folder.csv")
    assert not ferryman.predict(hard_photos, model=file, out=tmp_path / "file.csv").warnings
    ours, theirs = (predictions(tmp_path / name) for name in ("folder.csv", "file.csv"))
    assert all(theirs[image]["label"] == row["label"] for image, row in ours.items())
    shifts = [
        ferryman.audit(photos, hard_photos, model=m).targets[0].mean_shift for m in (model, file)
    ]
    assert shifts[0] == pytest.approx(shifts[1], abs=1e-4)
    file = ferryman.export(run, out=tmp_path / f"encoder{suffix}").out
    both = (ferryman.embed(hard_photos, encoder=each).embeddings for each in (run, file))
    np.testing.assert_allclose(*both, atol=1e-4)
    with pytest.raises(FerrymanError, match="Pass it as --encoder"):
        ferryman.predict(photos, model=file, out=tmp_path / "file.csv")


@pytest.mark.parametrize("arch", ["test_resnet", "test_vit"])
def test_timm_loads_an_export_unaided(arch, hard_photos, tmp_path):
    run, out = trained(tmp_path / "run", arch), tmp_path / "out"
    assert not ferryman.export(run, out=out, format="timm").warnings
    model = timm.create_model(f"local-dir:{out}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = Image.open(next(hard_photos.glob("*/*"))).convert("RGB")
    ours = ferryman.embed([image], encoder=run).embeddings
    np.testing.assert_allclose(ours, model(transform(image)[None]).detach(), atol=1e-4)
    assert str(tmp_path) not in json.dumps(json.loads((out / "config.json").read_text()))


def test_what_a_format_cannot_hold_is_refused(run, photos, tmp_path):
    model, out = ferryman.fit(photos, encoder=run, out=tmp_path / "model"), tmp_path / "out"
    for given, options, reason in (
        (run, {"format": "timm"}, "timm does not support"),
        (run, {"format": "hf"}, "hf does not support"),
        (trained(tmp_path / "small", "resnet18"), {"format": "timm"}, "stem for small images"),
        (model, {"format": "timm"}, "fitted classifier"),
        (run, {"format": "torch"}, "ends in .pt2"),
        (run, {}, "unknown ending"),
        (run, {"format": "timm", "out": run}, "also an input"),
        (trained(tmp_path / "vit", "test_vit"), {"format": "timm", "out": model}, "not an export"),
    ):
        with pytest.raises(FerrymanError, match=reason):
            ferryman.export(given, **{"out": out} | options)
    assert not out.exists()


def test_large_weights_go_beside_the_onnx_file(run, photos, tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr("ferryman.models.export.files._LARGEST_SINGLE_FILE", 1000)
    result = ferryman.export(run, out=tmp_path / "a.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "a.onnx.data"]
    assert result.difference < 1e-4 and "a.onnx.data" in result.warnings[0]
    both = (ferryman.embed(photos, encoder=each).embeddings for each in (run, result.out))
    np.testing.assert_allclose(*both, atol=1e-4)


def test_a_model_keeps_a_users_module_as_its_encoder(small, photos, hard_photos, tmp_path):
    pytest.importorskip("onnxscript")
    network = ferryman.load_network(small, **STATED)
    model = ferryman.fit(photos, encoder=network, out=tmp_path / "model")
    embedded = ferryman.embed(hard_photos, encoder=network)
    found = [
        ferryman.audit(photos, each, model=model).targets[0] for each in (hard_photos, embedded)
    ]
    assert found[0].mean_shift == pytest.approx(found[1].mean_shift, abs=0.02)
    for name in ("a.onnx", "a.pt2"):
        assert ferryman.export(model, out=tmp_path / name).difference < 1e-4


def test_a_model_goes_without_an_encoder_that_cannot_be_stored(small, photos, tmp_path):
    from tests.networks import CLASSES, TRANSFORM

    network = ferryman.load_network(small, classes=CLASSES, transform=TRANSFORM)
    model = ferryman.fit(photos, encoder=network, out=tmp_path / "model")
    assert "without its encoder" in model.warnings[0]
    assert ferryman.predict(photos, model=model, encoder=network, out=tmp_path / "p.csv").n == 36
