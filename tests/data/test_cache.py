import numpy as np
import pytest

import ferryman
from ferryman.data import pixels
from ferryman.data.resizing import WholeImage
from tests.helpers import TINY, assert_same_weights, class_files, encoded, pictures, write_files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRYMAN_CACHE", str(tmp_path / "cache"))
    return write_files(tmp_path / "set", class_files(*pictures()))


def cached(folder):
    return pixels.load_pixels(ferryman.load_images(folder), WholeImage(16), on_disk=True).array


def test_training_and_embedding_from_the_cache_equal_those_from_memory(
    folder, tmp_path, monkeypatch
):
    embedded = []
    for name, megabytes in (("memory", "100"), ("disk", "0")):
        monkeypatch.setenv("FERRYMAN_MEMORY_MB", megabytes)
        run = ferryman.pretrain(folder, out=tmp_path / name, steps=4, **TINY)
        embedded.append(ferryman.embed(folder, encoder=run).embeddings)
    assert_same_weights(tmp_path / "memory", tmp_path / "disk")
    assert (embedded[0] == embedded[1]).all()
    assert [entry.n for entry in ferryman.cache("list").entries] == [24, 24]
    (tmp_path / "cache/mine.txt").write_text("kept")
    assert len(ferryman.cache("clear").entries) == 2 and not ferryman.cache("list").entries
    assert (tmp_path / "cache/mine.txt").exists()


def test_it_is_built_once_and_notices_a_changed_file(folder, monkeypatch):
    first = np.array(cached(folder))
    with monkeypatch.context() as patch:
        patch.delattr(pixels, "_build")
        assert (cached(folder) == first).all()
    write_files(folder, {"ant/000.png": encoded(255 - first[0])})
    assert (cached(folder)[0] == 255 - first[0]).all() and len(ferryman.cache().entries) == 1


def test_what_a_kill_leaves_is_built_again(folder, tmp_path):
    first = np.array(cached(folder))
    (entry,) = (tmp_path / "cache").glob("pixels-*")
    (entry / "index.json").unlink()
    (entry / "pixels.uint8").write_bytes(b"half")
    assert ferryman.cache().entries[0].source is None
    assert (cached(folder) == first).all()


def test_shrinking_is_antialiased():
    stripes = np.zeros((400, 400, 3), np.uint8)
    stripes[::2] = 255
    assert np.abs(WholeImage(16)(stripes)[0] - 127.5).max() < 8
