"""Arrays on disk, and work on them in blocks, give what plain arrays give."""

import numpy as np
import pytest

import ferryman
from ferryman.core import scratch
from ferryman.core.embedding_files import load_embeddings, save_embeddings
from ferryman.core.embeddings import from_arrays
from ferryman.models import classification
from ferryman.stats import neighbours, vectors
from tests.helpers import blobs


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(scratch, "LARGE_ARRAY", 1_000)
    monkeypatch.setattr(vectors, "_BLOCK_NUMBERS", 2_000)
    monkeypatch.setattr(neighbours, "_LARGEST_BANK", 70)


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "own.npz", "own.npy"])
def test_a_large_file_is_read_into_a_mapped_array(tmp_path, all_large, name):
    points, path = blobs()[0], tmp_path / name
    if name.startswith("a."):
        save_embeddings(from_arrays({"embeddings": points}, "points"), path)
    elif name == "own.npz":
        np.savez_compressed(path, embeddings=points.astype(float))
    else:
        np.save(path, points)
    found = load_embeddings(path)
    for values in (found.embeddings, found.take(np.arange(300)).embeddings):
        np.testing.assert_array_equal(values, points)
        assert isinstance(values.base, np.memmap)
    assert not [*scratch.cache_folder().iterdir()]


def test_neighbours_in_a_large_bank_are_the_nearest(all_large):
    bank, queries = blobs()[0], blobs(20, seed=1)[0]
    every = np.linalg.norm(queries[:, None] - bank, axis=2)
    distances, rows = neighbours.nearest(queries, bank, 50)
    np.testing.assert_allclose(distances, np.sort(every)[:, :50], rtol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(every, rows, axis=1), distances, rtol=1e-4)


def test_the_verbs_answer_alike_in_blocks(request, tmp_path):
    def answers():
        source, target = blobs(), blobs(3_500, seed=1, shift=0.2)[0]
        audited = ferryman.audit(source, target).targets[0]
        model = ferryman.fit(source, unlabelled=target, out=tmp_path / "model")
        said = ferryman.predict(target, model=model).predictions.confidence
        return [audited.estimate.accuracy, *audited.novelty, *said]

    plain = answers()
    request.getfixturevalue("all_large")
    np.testing.assert_allclose(answers(), plain, atol=1e-2)


def test_a_huge_number_of_labels_is_thinned_but_keeps_a_rare_class(tmp_path, monkeypatch):
    monkeypatch.setattr(classification, "_MOST_LABELS", 100)
    monkeypatch.setattr(classification, "_FEWEST_KEPT", 20)
    labels = np.repeat([0, 1, 2], [600, 385, 15])
    points = blobs(1_000)[0] + 3 * np.eye(3, 24, dtype=np.float32)[labels]
    thinned = ferryman.fit((points, labels), out=tmp_path / "model")
    assert thinned.n_labelled == 60 + 39 + 15 and "114 of the 1,000" in thinned.warnings[0]
    assert ferryman.fit((points, labels), probe="linear", out=tmp_path / "all").n_labelled == 1_000
