"""Any number of bands and bits goes through every verb, with no option."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import ferryman
from ferryman import FerrymanError
from ferryman.encoders.bands import BandGroups, band_statistics
from tests.helpers import SMALL_HEAD, TINY
from tests.networks import STATED, Small, predictions


def cubes(n=40, bands=7, seed=0, gain=1.0):
    """Twelve bits in sixteen. Only the last band tells the classes apart."""
    values, labels = (
        np.random.default_rng(seed).normal(2000, 300, (n, 16, 16, bands)),
        np.arange(n) % 2,
    )
    values[labels == 1, ::2, :, -1] += 1200
    return (gain * values).clip(0, 4095 * max(1, gain)).astype(np.uint16), labels


def write(folder, values, labels):
    for row, (image, label) in enumerate(zip(values, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        options = {"photometric": "minisblack", "planarconfig": "contig"}
        tifffile.imwrite(folder / f"{label}/{row}.tif", image, **options)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("bands")
    write(folder / "train", *cubes())
    write(folder / "test", *cubes(seed=1))
    write(folder / "dim", *cubes(seed=2, gain=0.2))
    ferryman.fit(folder / "train", encoder=run, out=folder / "model")
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


def accuracy(model, data="test", **options):
    return ferryman.predict(data, model=model, out="p.csv", **options).accuracy


@pytest.mark.parametrize("bands", [2, 4, 5, 20])
def test_the_last_band_counts(run, tmp_path, bands):
    model = ferryman.fit(cubes(bands=bands), encoder=run, out=tmp_path)
    assert accuracy(model, cubes(bands=bands, seed=1)) > 0.9 and not model.warnings


@pytest.mark.slow
def test_so_it_does_after_refining_pretraining_and_teaching(run, tmp_path):
    options = {"steps": 2, "recipe": SMALL_HEAD, **TINY}
    refined = ferryman.refine("train", encoder=run, out=tmp_path / "refined")
    for encoder in (
        refined,
        ferryman.pretrain("train", out=tmp_path / "run", validate="test", **options),
        ferryman.pretrain("train", out=tmp_path / "taught", teacher=refined, **options),
    ):
        assert accuracy(ferryman.fit("train", encoder=encoder, out=tmp_path / "model")) > 0.9
        assert ferryman.load_encoder(encoder).channels == 7
    assert ferryman.pretrain("train", out=tmp_path / "run", resume=True).steps == 2


def test_audit_sweep_and_monitor(tmp_path):
    same, dim = ferryman.audit("train", "test", "dim", model="model", out=tmp_path).targets
    assert same.accuracy > 0.9 and not same.causes and "dark" in dim.causes
    swept = ferryman.sweep("train", "test", model="model", corruptions="contrast", severities="1")
    assert swept.points[0].accuracy == same.accuracy
    watch = ferryman.monitor.start("test", model="model", out=tmp_path / "watch").out
    assert "dark" in ferryman.monitor.add(watch, "dim").causes


@pytest.mark.parametrize("ending", ["pt2", "onnx"])
@pytest.mark.parametrize("refined", [False, True])
@pytest.mark.slow
def test_an_export_takes_every_band(run, tmp_path, ending, refined):
    pytest.importorskip("onnxscript")
    encoder = ferryman.refine("train", encoder=run, out=tmp_path / "run") if refined else run
    model = ferryman.fit("train", encoder=encoder, out=tmp_path / "model")
    exported = ferryman.export(model, out=tmp_path / f"model.{ending}")
    assert exported.shape == [7, 16, 16] and exported.difference < 1e-3
    found = []
    for each in (model, exported.out):
        accuracy(each, "dim")
        found.append([float(row["confidence"]) for row in predictions(Path("p.csv")).values()])
    assert found[0] == pytest.approx(found[1], abs=1e-3)


def test_a_module_or_an_onnx_file_as_the_encoder(run, small, tmp_path):
    pytest.importorskip("onnxscript")
    file = ferryman.export(run, out=tmp_path / "e.onnx").out
    wanted = ferryman.embed("test", encoder=run).embeddings
    np.testing.assert_allclose(ferryman.embed("test", encoder=file).embeddings, wanted, atol=1e-4)
    watch = ferryman.monitor.start("train", encoder=file, out=tmp_path / "watch").out
    assert ferryman.monitor.add(watch, "test").estimate.accuracy > 0.9
    module = ferryman.load_network(small, **STATED)
    assert accuracy(ferryman.fit("train", encoder=module, out=tmp_path / "model")) > 0.9


def test_an_export_of_a_foreign_encoder_is_tied_to_no_bands(small, tmp_path):
    module = ferryman.load_network(small, **STATED)
    file = ferryman.export(module, out=tmp_path / "e.pt2").out
    exported, direct = (ferryman.embed("test", encoder=each).embeddings for each in (file, module))
    np.testing.assert_allclose(exported, direct, atol=1e-4)


def test_a_classifier_of_seven_bands_gets_them_as_they_are(tmp_path):
    torch.manual_seed(0)
    module = Small(channels=7, outputs=2).eval()
    network = ferryman.load_network(module, classes=["0", "1"], image_size=16, mean=0.5, std=0.1)
    values = cubes()[0]
    ferryman.predict(values, model=network, out=tmp_path / "p.csv")
    inputs = torch.tensor((values / 4095 * 255).round() / 255).permute(0, 3, 1, 2).float()
    wanted = module((inputs.contiguous() - 0.5) / 0.1).softmax(1).amax(1).tolist()
    found = [float(row["confidence"]) for row in predictions(tmp_path / "p.csv").values()]
    assert found == pytest.approx(wanted, abs=1e-4)


def test_other_bands_than_a_models_are_refused(run, small, photos, tmp_path):
    pictures = ferryman.fit(photos, encoder=run, out=tmp_path)
    for model, data, options, message in (
        ("model", cubes(bands=6), {}, "bands is 6 in data, but 7 in model"),
        ("model", photos, {}, "is 1 or 3 in .*, but 7 in model"),
        ("model", "test", {"bands": "1,2,3"}, "--bands chooses 3"),
        ("model", cubes(gain=4), {}, "most values do not fit --range 0,4095, the range of model"),
        (pictures, "test", {}, "bands is 7 in test"),
        (pictures, cubes(bands=3), {}, "8-bit images are expected"),
        (ferryman.load_network(small, **STATED), "test", {}, "takes 3 bands"),
    ):
        with pytest.raises(FerrymanError, match=message):
            accuracy(model, data, **options)
    wider, labels = cubes(seed=1)
    assert accuracy("model", (wider[..., [0, *range(7)]], labels), bands=range(2, 9)) > 0.9


def test_sets_from_one_camera_that_are_embedded_apart_are_comparable(run, tmp_path):
    (bright, _), (dimmer, _) = cubes(), cubes(seed=1, gain=0.5)
    first, second = (
        ferryman.embed(np.concatenate([dimmer[:1], x]), encoder=run) for x in (bright, dimmer)
    )
    np.testing.assert_allclose(first.embeddings[0], second.embeddings[0], atol=1e-5)
    shutil.copytree("dim", tmp_path / "dim")
    files = [
        ferryman.embed(x, encoder=run, out=tmp_path / f"{n}.npz").out
        for n, x in enumerate(("train", tmp_path / "dim"))
    ]
    assert ferryman.inspect(files[0]).range != ferryman.inspect(files[1]).range
    together = ferryman.audit("train", "dim", encoder=run).targets[0]
    assert ferryman.audit(*files).targets[0].mean_shift == pytest.approx(together.mean_shift)
    assert accuracy("model", files[1]) == accuracy("model", "dim")
    shutil.rmtree(tmp_path / "dim")
    with pytest.raises(FerrymanError, match=r"--range 0,1023.*--range 0,4095"):
        ferryman.audit(*files)


def test_a_model_that_was_stored_before_band_counts_reads_as_it_did(run, tmp_path):
    first_band = np.round(cubes()[0][..., 0] / 257).astype(np.uint8), cubes()[1]
    model = ferryman.fit(first_band, encoder=run, out=tmp_path / "model").out
    accuracy(model, first_band)
    wanted = sorted(row["confidence"] for row in predictions(Path("p.csv")).values())
    stored = json.loads((model / "model.json").read_text())
    del stored["embeddings"]["n_bands"]
    (model / "model.json").write_text(json.dumps(stored))
    result = ferryman.predict("train", model=model, out="p.csv")
    assert sorted(row["confidence"] for row in predictions(result.out).values()) == wanted
    assert "Create them again" in result.warnings[0]


def test_embedding_never_holds_a_huge_file_in_memory(run, tmp_path):
    row = np.random.default_rng(0).integers(0, 4096, (1, 8192), np.uint16)
    tifffile.imwrite(file := tmp_path / "scene.tif", np.broadcast_to(row, (8192, 8192)))
    ferryman.embed("test", encoder=run)  # So that no import is counted.
    tracemalloc.start()
    try:
        ferryman.embed(tmp_path, encoder=run)
        assert tracemalloc.get_traced_memory()[1] < 0.75 * file.stat().st_size
    finally:
        tracemalloc.stop()


def test_statistics_and_merging_against_a_plain_loop():
    images = torch.rand(2, 17, 6, 6, generator=torch.Generator().manual_seed(0))
    framed = torch.nn.functional.pad(images, (3, 0, 0, 0))
    means, deviations = images.mean((2, 3)), images.std((2, 3), correction=0)
    wanted = torch.cat([(means + 0.02) / 0.3, (deviations + 0.02) / 0.08], 1).log() / 17**0.5
    torch.testing.assert_close(band_statistics(framed), wanted)
    bands = BandGroups.around(17, 3)
    merged = bands.merge(bands.split(images).mean((2, 3)), images)
    groups = [means[:, [min(b, 16) for b in range(g, g + 3)]] for g in range(0, 17, 3)]
    slots = [*groups[:4], (groups[4] + groups[5]) / 2]
    units = [each / each.norm(dim=1, keepdim=True) / 5**0.5 for each in slots]
    torch.testing.assert_close(merged, torch.cat([*units, bands.weight * wanted], 1))
