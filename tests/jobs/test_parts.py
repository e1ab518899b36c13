"""Long jobs run in parts, give the answers of one pass, and resume."""

import os
import pickle
import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.embedding_files import load_embeddings
from ferryman.data import parts as cutting
from ferryman.data.origin import images_of
from ferryman.workflows.jobs.running import Job
from tests.helpers import encoded, parts, pictures

pytestmark = pytest.mark.usefixtures("small_parts")


def watching(stop_at=None):
    """A patch, and the numbers of the parts that are computed under it."""
    real, numbers = Job.file_of, []

    def file_of(self, name, part):
        if int(name[5:10]) == stop_at:
            raise KeyboardInterrupt
        numbers.append(int(name[5:10]))
        return real(self, name, part)

    return mock.patch.object(Job, "file_of", file_of), numbers


def assert_same(found, expected):
    assert (found.ids, found.class_names) == (expected.ids, expected.class_names)
    assert (found.labels == expected.labels).all()
    assert found.meta["fingerprint"] == expected.meta["fingerprint"]
    np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=1e-5)


@pytest.mark.parametrize("name", ["parts/", "parts", "all.npz", "all.parquet"])
def test_parts_give_the_embeddings_of_one_pass(photos, run, tmp_path, monkeypatch, name):
    images = shutil.copytree(photos, tmp_path / "photos")
    shutil.copy(images / "cat/002.png", os.fsdecode(bytes(images) + b"/cat/caf\xe9.png"))
    ids = ferryman.load_images(images).ids
    rows = (f"{each},{each[:3]},s{row % 4}\n" for row, each in enumerate(ids[:-1]))
    (labels := tmp_path / "labels.csv").write_text("id,label,site\n" + "".join(rows))
    expected = ferryman.embed(images, encoder=run, labels=labels).data
    monkeypatch.setattr(cutting, "PART_SIZE", 3)
    patch, computed = watching()
    with patch:
        result = ferryman.embed(images, encoder=run, labels=labels, out=f"{tmp_path}/{name}")
    assert len(computed) == 13 and (result.n, result.dim) == expected.embeddings.shape
    assert_same(found := result.data, expected)
    assert [*found.samples.columns["site"]] == [*expected.samples.columns["site"]]
    assert {each.name for each in tmp_path.iterdir()} == {"photos", "labels.csv", name.rstrip("/")}
    assert images_of(found).ids == ids


def test_the_verbs_and_other_programs_read_a_folder_of_parts(photos, run, classifier, tmp_path):
    folder = ferryman.embed(photos, encoder=run, out=tmp_path / "parts").out
    assert pq.read_table(folder)["ids"].to_pylist() == ferryman.load_images(photos).ids
    assert ferryman.fit(folder, out=tmp_path / "model").n_labelled == 36
    said = ferryman.predict(folder, model=classifier, out=f"{tmp_path}/said/")
    assert ferryman.load_model(classifier).predict(folder).labels == said.predictions.labels
    labelled = ferryman.load_images(photos, labels=said.out)
    assert [labelled.class_names[each] for each in labelled.labels] == said.predictions.labels
    with pytest.raises(FerrymanError, match="holds predictions, but embeddings are needed"):
        ferryman.inspect(said.out)


@pytest.mark.parametrize("name", ["parts/", "all.npz"])
def test_a_stopped_job_does_only_what_is_missing_or_changed(
    photos, run, tmp_path, monkeypatch, name
):
    images, out = shutil.copytree(photos, tmp_path / "photos"), f"{tmp_path}/{name}"
    monkeypatch.setattr(cutting, "PART_SIZE", 3)
    with watching(stop_at=9)[0], pytest.raises(KeyboardInterrupt):
        ferryman.embed(images, encoder=run, out=out)
    with pytest.raises(FerrymanError, match=r"lacks 3 of its 12 parts|does not exist"):
        ferryman.inspect(out)
    shutil.copy(images / "cat/002.png", images / "ant/009.png")
    patch, computed = watching()
    with patch:
        found = ferryman.embed(images, encoder=run, out=out)
    assert computed == [1, 9, 10, 11]
    assert_same(found.data, ferryman.embed(images, encoder=run).data)


def test_a_folder_keeps_other_work(photos, run, tmp_path):
    out = ferryman.embed(photos, encoder=run, out=tmp_path / "parts").out
    with pytest.raises(FerrymanError, match="another network or other options"):
        ferryman.embed(photos, encoder=run, out=out, image_size=24)
    assert load_embeddings(out).meta["image_size"] == 16
    ferryman.embed(photos, encoder=run, out=out, image_size=24, overwrite=True)
    assert load_embeddings(out).meta["image_size"] == 24 and len(pq.read_table(out)) == 36
    with pytest.raises(FerrymanError, match="holds other files than parts: 'parts'"):
        ferryman.embed(photos, encoder=run, out=f"{tmp_path}/", overwrite=True)


def test_another_model_does_not_reuse_predictions(photos, other_photos, run, classifier, tmp_path):
    ferryman.predict(photos, model=classifier, out=(out := f"{tmp_path}/said/"))
    moved = shutil.copytree(classifier, tmp_path / "moved")
    assert "Kept 5 of the 5 parts" in ferryman.predict(photos, model=moved, out=out).warnings[0]
    other = ferryman.fit(other_photos, encoder=run, out=tmp_path / "other")
    with pytest.raises(FerrymanError, match="another network or other options"):
        ferryman.predict(photos, model=other, out=out)


def test_unreadable_images_stop_a_job_or_are_named_on_every_attempt(photos, run, tmp_path):
    images, out = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "parts"
    for file in sorted(images.glob("*/*"))[7:16]:
        file.write_bytes(b"broken")
    with pytest.raises(FerrymanError, match="--skip-unreadable"):
        ferryman.embed(images, encoder=run, out=out)
    for _ in range(2):
        found = ferryman.embed(images, encoder=run, out=out, skip_unreadable=True)
        assert found.n == len(found.data) == len(pq.read_table(out)) == 27
        assert sum("They are skipped" in each for each in found.warnings) == 2


@pytest.mark.parametrize("task", ["classes", "tags", "defects"])
def test_parts_give_the_predictions_of_one_pass(request, other_photos, tmp_path, monkeypatch, task):
    if task == "tags":
        model, images, labels = request.getfixturevalue("tagger")
    elif task == "defects":
        model, labels = request.getfixturevalue("detector"), ["good"] * 15 + ["red"] * 15
        images = np.concatenate([parts(15, 1)[0], parts(15, 2, defect="red")[0]])
    else:
        model, images, labels = request.getfixturevalue("classifier"), other_photos, None
    whole = ferryman.predict(images, model=model, labels=labels, out=tmp_path / "whole.csv")
    monkeypatch.setattr(cutting, "PART_SIZE", 2)
    for name in ("parts/", "parts.csv"):
        patch, computed = watching()
        with patch:
            found = ferryman.predict(images, model=model, labels=labels, out=f"{tmp_path}/{name}")
        assert len(computed) == whole.n / 2 and whole.n_scored
        for key in ("classes", "accuracy", "n_scored", "n_novel", "recall"):
            assert getattr(found, key) == getattr(whole, key)
        for key in ("ids", "labels", "tags", "boxes"):
            assert getattr(found.predictions, key) == getattr(whole.predictions, key)
    tables = [(tmp_path / name).read_text().splitlines() for name in ("whole.csv", "parts.csv")]
    assert [row.split(",")[:2] for row in tables[0]] == [row.split(",")[:2] for row in tables[1]]
    assert tables[0][0] == tables[1][0]


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "parquet"])
def test_a_part_is_sent_without_pixels_or_the_rest_of_its_set(tmp_path, kind):
    files = {f"{row:03}.png": encoded(each) for row, each in enumerate(pictures(400, size=24)[0])}
    (place := tmp_path / "images").mkdir()
    for name, content in files.items():
        (place / name).write_bytes(content)
    if kind == "parquet":
        pq.write_table(pa.table({"image": [*files.values()]}), place := tmp_path / "a.parquet")
    elif kind != "folder":
        place = shutil.make_archive(tmp_path / "a", kind, place)
    images = ferryman.load_images(place)
    sent = pickle.dumps([*cutting.parts_of(images)][2])
    assert len(sent) < 3_000
    np.testing.assert_array_equal([*pickle.loads(sent)], [images[row] for row in range(16, 24)])
    shutil.rmtree(tmp_path)
    with pytest.raises(FerrymanError, match="does not exist on the machine"):
        pickle.loads(sent)
