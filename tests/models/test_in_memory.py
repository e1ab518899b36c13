"""`load_model`, `Model.predict`, and the predictions that `predict` returns."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import ferryman
from tests.helpers import classes, pictures
from tests.networks import predictions


@pytest.fixture(scope="module")
def hard_photos(hard_photos, tmp_path_factory):
    """As PNG, since a large JPEG file is decoded at a reduced size and an array cannot be."""
    copies = tmp_path_factory.mktemp("png")
    for file in hard_photos.glob("*/*"):
        (copies / file.parent.name).mkdir(exist_ok=True)
        Image.open(file).save(copies / file.parent.name / f"{file.stem}.png")
    return copies


@pytest.fixture(scope="module")
def folder(tmp_path_factory, hard_photos, run):
    return ferryman.fit(hard_photos, encoder=run, out=tmp_path_factory.mktemp("model")).out


@pytest.fixture(scope="module")
def model(folder):
    return ferryman.load_model(folder)


@pytest.fixture(scope="module")
def files(hard_photos):
    return sorted(hard_photos.glob("*/*"))


@pytest.fixture(scope="module")
def expected(folder, hard_photos, files):
    found = ferryman.predict(hard_photos, model=folder).predictions
    assert [hard_photos / each for each in found.ids] == files and len(set(found.labels)) == 3
    return found


def assert_same(found, expected, rows=slice(None)):
    assert found.labels == expected.labels[rows] and found.classes == expected.classes
    np.testing.assert_allclose(found.probabilities, expected.probabilities[rows], atol=1e-3)
    np.testing.assert_array_equal(found.confidence, found.probabilities.max(axis=1))
    np.testing.assert_array_equal(found.novel, expected.novel[rows])


FORMS = {
    "path": lambda file: file,
    "text": str,
    "Pillow": Image.open,
    "array": lambda file: np.array(Image.open(file)),
    "tensor": lambda file: torch.tensor(np.array(Image.open(file))).permute(2, 0, 1),
    "floats": lambda file: torch.tensor(np.array(Image.open(file))).permute(2, 0, 1) / 255,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_image_gets_the_commands_answer(form, model, files, expected):
    assert_same(model.predict([form(file) for file in files]), expected)
    assert_same(model.predict(form(files[0])), expected, slice(1))


def test_folders_and_embeddings_get_it_too(model, folder, hard_photos, files, expected, tmp_path):
    embedded = ferryman.embed(hard_photos, encoder=folder, out=tmp_path / "e.npz")
    for named in (hard_photos, ferryman.load_images(hard_photos), embedded, embedded.out):
        assert_same(found := model.predict(named), expected)
        assert found.ids == expected.ids
    assert_same(model.predict(torch.tensor(embedded.embeddings)), expected)
    assert_same(model.predict(embedded.embeddings[0]), expected, slice(1))
    assert model.predict(files[:2]).ids == [str(file) for file in files[:2]]
    assert model.estimator.predict(embedded.embeddings).tolist() == expected.labels


def test_the_file_holds_the_returned_predictions(folder, hard_photos, expected, tmp_path):
    result = ferryman.predict(hard_photos, model=folder, out=tmp_path / "p.csv")
    assert_same(result.predictions, expected)
    rows = [*predictions(result.out).values()]
    assert [row["label"] for row in rows] == expected.labels
    confidence = [float(row["confidence"]) for row in rows]
    np.testing.assert_allclose(confidence, expected.confidence, atol=1e-5)
    assert "predictions" not in result.to_dict()


def test_without_out_nothing_is_written_and_few_images_are_listed(
    folder, hard_photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = ferryman.predict(hard_photos, model=folder, limit=3)
    assert result.out is None and not os.listdir(tmp_path)  # noqa: PTH208
    assert all(each in str(result) for each in result.predictions.ids)


def test_very_many_probabilities_are_dropped_only_if_a_file_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("ferryman.models.predicting.MOST_PROBABILITIES_KEPT", 100)
    points, labels = classes(60, 3, 6)
    fitted = ferryman.fit((points, labels), out=tmp_path / "model")
    kept = ferryman.predict(points, model=fitted).predictions
    dropped = ferryman.predict(points, model=fitted, out=tmp_path / "p.csv").predictions
    assert kept.probabilities.shape == (60, 3) and dropped.probabilities is None
    assert dropped.labels == kept.labels


def test_a_model_outlives_its_folder(folder, hard_photos, files, expected, tmp_path):
    loaded = ferryman.load_model(shutil.copytree(folder, tmp_path / "model"))
    ferryman.fit(classes(20, 2, 6), out=tmp_path / "model")
    for each in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_same(each.predict(files), expected)
        assert_same(ferryman.predict(hard_photos, model=each).predictions, expected)


def test_threads_get_the_answers_that_they_would_alone(model, files, expected):
    with ThreadPoolExecutor(8) as threads:
        for row, found in enumerate(threads.map(model.predict, files)):
            assert_same(found, expected, slice(row, row + 1))


def test_a_call_on_a_frame_opens_no_file_and_prints_nothing(folder):
    script = f"""
import sys, numpy as np, ferryman
model, events = ferryman.load_model({str(folder)!r}), []
frame = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
watched = ("open", "os.", "shutil.", "tempfile.", "sqlite3.", "subprocess.")
sys.addaudithook(lambda name, args: name.startswith(watched) and events.append((name, args)))
assert len(model.predict(frame)) == 1
assert not events, events
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_what_cannot_be_classified_is_explained(model, run, tmp_path):
    bare = ferryman.load_model(ferryman.fit(classes(20, 2, 6), out=tmp_path / "bare"))
    assert len(bare.predict(classes(5, 2, 6)[0])) == 5
    for call, message in (
        (lambda: bare.predict(pictures(2)[0]), "has no encoder"),
        (lambda: model.predict(np.zeros((4, 7))), "taken as embeddings"),
        (lambda: model.predict(np.full(model.width, np.nan)), "NaN"),
        (lambda: model.predict(tmp_path / "absent.png"), "absent.png"),
        (lambda: model.predict([]), "No images"),
        (lambda: ferryman.load_model(run), "no model.json"),
        (lambda: ferryman.load_model(tmp_path / "absent"), "does not exist"),
    ):
        with pytest.raises(ferryman.FerrymanError, match=message):
            call()


def test_the_verbs_take_a_model_in_memory_with_its_bands(run, tmp_path):
    pixels, labels = pictures(30)
    deep = pixels.astype(np.uint16) * 8
    fitted = ferryman.fit(
        (deep, labels), encoder=run, out=tmp_path / "m", bands="3,1,2", range="0,3000"
    )
    loaded, expected = ferryman.load_model(fitted), ferryman.predict(deep, model=fitted).predictions
    shutil.rmtree(fitted.out)
    assert_same(loaded.predict(deep), expected)
    assert_same(ferryman.predict(deep, model=loaded).predictions, expected)
    assert ferryman.audit((deep, labels), deep[:20], model=loaded).classifier == "model"
    assert ferryman.export(loaded, out=tmp_path / "m.pt2").outputs[0] == "probabilities"
    ferryman.monitor.start((deep, labels), model=loaded, out=tmp_path / "watch")
    assert ferryman.monitor.add(tmp_path / "watch", deep[::-1] + 1).n == 30
