import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.atomic import atomic_folder, atomic_path
from ferryman.core.embedding_files import load_embeddings, save_embeddings
from ferryman.core.embeddings import from_arrays


@pytest.mark.parametrize("name", ["a.npz", "a.parquet"])
def test_embeddings_come_back_whole(tmp_path, name):
    rng = np.random.default_rng(0)
    arrays = {
        "embeddings": rng.random((3, 4)),
        "views": rng.random((3, 2, 4)),
        "logits": rng.random((3, 2)),
    }
    more = {
        "labels": [1, -1, 0],
        "class_names": ["z", "é"],
        "ids": ["007", "b", "c"],
        "part": [2, 0, 1],
    }
    before = from_arrays(arrays | more | {"meta": {"fingerprint": "f"}}, "mine")
    save_embeddings(before, tmp_path / name)
    after = load_embeddings(tmp_path / name)
    for key in arrays | more:
        np.testing.assert_array_equal(getattr(after, key), getattr(before, key))
    assert after.meta == {"fingerprint": "f", "format": 1}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": np.array([[1, 1], [np.nan, 1]])}, "NaN.*row 1"),
        ({"embeddings": np.ones((0, 3))}, "non-empty"),
        ({"embeddings": np.ones((2, 3)), "labels": [1]}, "one entry for each"),
        ({"embeddings": np.ones((1, 3)), "labels": np.array([{}])}, "pickled"),
        ({"embeddings": np.ones((1, 3)), "format": 2}, "format 2.*Upgrade"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(FerrymanError, match=f"bad.npz.*{message}"):
        ferryman.inspect(tmp_path / "bad.npz")


def test_a_failed_write_leaves_the_old_content(tmp_path):
    (tmp_path / "box").mkdir()
    (tmp_path / "box/file").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_path(tmp_path / "box/file") as partial:
        partial.write_text("new")
        raise ZeroDivisionError
    with pytest.raises(ZeroDivisionError), atomic_folder(tmp_path / "box", ["file"]) as folder:
        (folder / "file").write_text("new")
        raise ZeroDivisionError
    assert [path.name for path in tmp_path.rglob("*")] == ["box", "file"]
    assert (tmp_path / "box/file").read_text() == "old"
