"""--bands and --range are stored, so that a target is read as its source was."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import ferryman
from ferryman import FerrymanError
from tests.helpers import SMALL_HEAD, TINY, assert_same_weights, class_files, pictures, write_files
from tests.networks import predictions

NAMES = ("ant", "bee", "cat")
STORED = {"bands": [5, 3, 2], "range": [100, 2650]}
AUTO = {"bands": "5,3,2", "range": "auto"}


def tiles(folder, pixels, labels):
    """Five bands, of which 5, 3 and 2 hold the picture."""
    for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        cube = np.full((5, 16, 16), 60_000, np.uint16)
        cube[[4, 2, 1]] = 100 + 10 * np.moveaxis(image, 2, 0).astype(np.uint16)
        (folder / NAMES[label]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{NAMES[label]}/{row:03}.tif", cube, photometric="minisblack")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Each set as tiles, and as the PNGs that those should become."""
    folder, (pixels, labels) = tmp_path_factory.mktemp("workspace"), pictures(60)
    pixels[:, 0, :4], pixels[:, 1, :4] = 0, 255
    for name, images in {"source": pixels, "dim": pictures(60, seed=1)[0] // 3}.items():
        tiles(folder / name, images, labels)
        write_files(folder / f"{name}-png", class_files(images, labels))
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


@pytest.fixture(scope="module")
def models(workspace, run):
    ferryman.fit(workspace / "source", encoder=run, out=workspace / "model", **AUTO)
    ferryman.fit(workspace / "source-png", encoder=run, out=workspace / "model-png")


def confidences(data, model, tmp_path, **options):
    result = ferryman.predict(data, model=model, out=tmp_path / "p.csv", **options)
    return [float(row["confidence"]) for row in predictions(result.out).values()], result.warnings


def test_a_model_reads_new_images_as_its_own_even_if_auto_is_repeated(models, tmp_path):
    assert STORED.items() <= json.loads(Path("model/model.json").read_text())["embeddings"].items()
    wanted, _ = confidences("dim-png", "model-png", tmp_path)
    for options in ({}, AUTO, STORED):
        assert confidences("dim", "model", tmp_path, **options) == (wanted, [])
    other, (warning,) = confidences("dim", "model", tmp_path, range="100,950")
    assert other != wanted and "--range 100,2650" in warning and "--range 100,950" in warning


@pytest.mark.parametrize("ending", ["pt2", "onnx"])
def test_so_does_its_export(models, tmp_path, ending):
    pytest.importorskip("onnxscript")
    exported = ferryman.export("model", out=tmp_path / f"model.{ending}")
    assert "--bands 5,3,2 --range 100,2650" in exported.warnings[0]
    wanted = pytest.approx(confidences("dim-png", "model-png", tmp_path)[0], abs=1e-3)
    assert confidences("dim", exported.out, tmp_path)[0] == wanted


def test_a_shift_in_brightness_stays_visible_in_an_audit(run, tmp_path):
    wanted = ferryman.audit("source-png", "dim-png", encoder=run).targets[0]
    stored = ferryman.embed("source", encoder=run, out=tmp_path / "e.parquet", **AUTO).out
    for source, options in (("source", AUTO), (stored, {})):
        (found,) = ferryman.audit(source, "dim", encoder=run, **options).targets
        assert found.mean_shift == pytest.approx(wanted.mean_shift, rel=1e-4)
        assert found.causes == wanted.causes and "dark" in str(found.causes)
    stretched = ferryman.embed("dim", encoder=run, **AUTO)
    with pytest.raises(FerrymanError, match=r"dim were read with .*890.*2650"):
        ferryman.probe(stored, stretched)
    with pytest.raises(FerrymanError, match="apply to images"):
        ferryman.probe(stored, bands=1)


def test_a_monitor_reads_each_batch_as_its_reference(run, tmp_path):
    watch = ferryman.monitor.start("source", encoder=run, out=tmp_path / "watch", **AUTO).out
    assert "dark" in ferryman.monitor.add(watch, "dim").causes


def test_a_run_stores_them_resumes_with_them_and_passes_them_on(tmp_path):
    options = TINY | {"steps": 2, "recipe": SMALL_HEAD, "resume": True}
    run = ferryman.pretrain("source", out=tmp_path / "run", **options, **AUTO).out
    plain = ferryman.pretrain("source-png", out=tmp_path / "plain", **options).out
    assert_same_weights(run, plain)
    for again in ({}, AUTO):
        assert not ferryman.pretrain("source", out=run, **options, **again).warnings
    wanted = ferryman.embed("dim-png", encoder=plain).embeddings
    for encoder in (run, ferryman.load_encoder(run), ferryman.load_network(run)):
        assert (ferryman.embed("dim", encoder=encoder).embeddings == wanted).all()
    further = ferryman.pretrain("dim", out=tmp_path / "further", init=run, steps=0, device="cpu")
    refined = ferryman.refine("dim", out=tmp_path / "refined", encoder=run, method="whitening")
    for each in (further, refined):
        assert STORED.items() <= vars(ferryman.inspect("source", encoder=each)).items()


def test_the_cache_tells_them_apart(run, monkeypatch):
    monkeypatch.setenv("FERRYMAN_MEMORY_MB", "0")
    first, other, again = (
        ferryman.embed("source", encoder=run, bands=bands, range="0,3000").embeddings
        for bands in (5, 3, 5)
    )
    assert (first == again).all() and (first != other).any()


def test_the_contact_sheet_shows_what_the_network_gets(run, tmp_path):
    sheets = []
    for data, options in (("dim", STORED), ("dim-png", {})):
        out = ferryman.inspect(data, encoder=run, out=tmp_path / "sheet.png", **options).out
        sheets.append(np.asarray(Image.open(out))[38:198:10, 8:168:10])
    assert (sheets[0] == sheets[1]).all()
    assert any((sheets[0] == image).all() for image in ferryman.load_images("dim-png/ant"))
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    with pytest.raises(FerrymanError, match="--overwrite"):
        ferryman.inspect("dim-png", out=tmp_path / "photo.png")
