"""`--fast` checks itself, falls back, and is recorded in what it writes."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import ferryman
from ferryman import FerrymanError
from ferryman.core.errors import RunFailedError
from ferryman.embedding.fast import _timed, relative_error
from ferryman.embedding.inference import FLOAT16
from tests.helpers import SMALL_HEAD, TINY, pictures
from tests.networks import STATED, predictions

onnxruntime = pytest.importorskip("onnxruntime")


pytestmark = pytest.mark.usefixtures("always_converting")


def error_of(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean(axis=0))


class Brittle(nn.Module):
    """One huge channel, which is then dropped, leaves the others no levels."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 6, 3)
        self.first.bias.data[0], self.second.weight.data[:, 0] = 1e4, 0

    def forward(self, images):
        return self.second(self.first(images).relu()).mean(dim=(2, 3))


def test_the_error_is_relative_to_the_differences_between_images():
    exact = {"embeddings": np.array([[0.0, 5], [2, 5]])}
    coarse = {"embeddings": exact["embeddings"] + [0, 1]}
    assert relative_error(exact, coarse) == pytest.approx(2**-0.5)
    moved = ({"embeddings": 7 * each["embeddings"] + 100} for each in (exact, coarse))
    assert relative_error(*moved) == pytest.approx(2**-0.5)
    assert relative_error(exact, {"embeddings": exact["embeddings"] * np.nan}) == np.inf


@pytest.mark.parametrize("arch", ["smallnet", "convnet", "test_vit"])
def test_int8_is_close_and_recorded(arch, run, hard_photos, tmp_path):
    if arch != "convnet":
        options = TINY | {"arch": arch, "image_size": 32, "recipe": SMALL_HEAD}
        run = ferryman.pretrain(pictures(), out=tmp_path / "run", steps=2, **options).out
    fast = ferryman.embed(hard_photos, encoder=run, fast=True, out=tmp_path / "a.npz")
    exact = ferryman.embed(hard_photos, encoder=run)
    assert (fast.engine, exact.engine) == ("int8", "float32") and "int8" in fast.warnings[0]
    assert 1e-4 < error_of(fast.embeddings, exact.embeddings) < 0.2
    assert json.loads(str(np.load(fast.out)["meta"]))["engine"] == "int8"
    assert "engine" not in exact.data.meta


def test_a_users_classifier_runs_in_int8_as_a_module_and_as_onnx(small, hard_photos, tmp_path):
    file, out = tmp_path / "small.onnx", tmp_path / "p.csv"
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(small, (torch.rand(2, 3, 16, 16),), file, dynamo=False)
    for model in (small, file):
        network, found = ferryman.load_network(model, **STATED), []
        for fast in (False, True):
            ferryman.predict(hard_photos, model=network, out=out, fast=fast)
            found.append(list(predictions(out).values()))
        assert {row["engine"] for row in found[1]} == {"int8"} and "engine" not in found[0][0]
        assert np.mean([a["label"] == b["label"] for a, b in zip(*found, strict=True)]) > 0.9


def test_a_network_that_disagrees_runs_exactly(photos):
    results = [ferryman.embed(photos, encoder=Brittle(), image_size=16, fast=f) for f in (1, 0)]
    assert results[0].engine == "float32" and "--fast is left off" in str(results[0].warnings)
    np.testing.assert_allclose(*(each.embeddings for each in results), atol=1e-6)


def test_too_few_images_to_check_on_run_exactly(run):
    result = ferryman.embed(pictures(5)[0], encoder=run, fast=True)
    assert result.engine == "float32" and "at least 8" in result.warnings[0]


def test_a_short_job_is_not_converted_but_follows_a_longer_one(run, photos, monkeypatch):
    photos = ferryman.load_images(photos)
    pixels = len(photos) * 16**2 // torch.get_num_threads()
    monkeypatch.setattr("ferryman.embedding.fast._PIXELS_PER_THREAD", pixels)
    few = photos.take(np.arange(len(photos) // 2))
    first, whole, later = (ferryman.embed(e, encoder=run, fast=True) for e in (few, photos, few))
    assert first.engine == "float32" and "too short" in first.warnings[0]
    assert later.data.meta["conversion"] == whole.data.meta["conversion"]


def test_an_engine_that_is_slower_is_not_used(run, photos, monkeypatch):
    seconds = iter([1.0, 2.0])
    monkeypatch.setattr("ferryman.embedding.fast._timed", lambda *a: (_timed(*a)[0], next(seconds)))
    result = ferryman.embed(photos, encoder=run, fast=True)
    assert result.engine == "float32" and "no faster" in result.warnings[0]


def test_the_conversion_is_kept_and_serves_other_images(run, photos, other_photos):
    both = [ferryman.embed(each, encoder=run, fast=True) for each in (photos, other_photos)]
    assert both[0].data.meta["conversion"] == both[1].data.meta["conversion"]
    assert "int8 network" in {entry.kind for entry in ferryman.cache().entries}
    assert "engines" not in str(ferryman.audit(*both).warnings)


def test_an_audit_notices_two_engines(run, photos, other_photos, tmp_path):
    source = ferryman.embed(photos, encoder=run, fast=True, cache=False)
    mixed = ferryman.audit(source, other_photos, encoder=run)
    assert "int8 against float32" in str(mixed.warnings) and mixed.engine == "int8, float32"
    apart = ferryman.audit(source, other_photos, encoder=run, fast=True)
    assert "calibrated on different images" in str(apart.warnings)
    alike = ferryman.audit(photos, other_photos, encoder=run, fast=True, out=tmp_path)
    assert "engines" not in str(alike.warnings)
    assert json.loads((tmp_path / "audit.json").read_text())["engine"] == "int8"
    assert "int8" in (tmp_path / "report.html").read_text()


def test_a_model_says_when_it_cannot_know_its_own_training_images(run, photos, tmp_path):
    model = ferryman.fit(photos, encoder=run, out=tmp_path / "model", fast=True).out
    assert json.loads((model / "model.json").read_text())["embeddings"]["engine"] == "int8"
    result = ferryman.predict(photos, model=model, out=tmp_path / "p.csv")
    assert "too high" in str(result.warnings)


def test_half_precision_is_checked_alike(run, photos, monkeypatch):
    monkeypatch.setattr("ferryman.embedding.fast._engines", lambda *_: [FLOAT16])
    half, exact = (ferryman.embed(photos, encoder=run, fast=fast) for fast in (True, False))
    assert half.engine == "float16" and 0 < error_of(half.embeddings, exact.embeddings) < 0.01


def test_an_int8_export_is_small_and_classifies_alike(run, photos, hard_photos, tmp_path):
    model = ferryman.fit(photos, encoder=run, out=tmp_path / "model").out
    result = ferryman.export(model, out=tmp_path / "a.onnx", int8=True, calibration=hard_photos)
    assert 0 < result.int8_error < 0.2 and not result.warnings
    assert result.out.stat().st_size < (run / "encoder.safetensors").stat().st_size / 3
    exact, coarse = (ferryman.embed(hard_photos, encoder=e).embeddings for e in (run, result.out))
    assert error_of(coarse, exact) < 0.2
    assert ferryman.predict(photos, model=result.out, out=tmp_path / "p.csv").accuracy > 0.9


def test_an_int8_export_is_never_written_unchecked(run, photos, tmp_path):
    out = tmp_path / "a.onnx"
    with pytest.raises(FerrymanError, match="--calibration"):
        ferryman.export(run, out=out, int8=True)
    with pytest.raises(FerrymanError, match="only ONNX"):
        ferryman.export(run, out=tmp_path / "a.pt2", int8=True, calibration=photos)
    with pytest.raises(FerrymanError, match="at least 8"):
        ferryman.export(run, out=out, int8=True, calibration=pictures(4)[0])
    with pytest.raises(RunFailedError, match="too much accuracy in int8"):
        ferryman.export(Brittle(), out=out, image_size=16, int8=True, calibration=photos)
    assert not list(tmp_path.iterdir())
