"""Each image passes through each network once, and the cache never changes a result."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import tifffile
import torch
from torch import nn

import ferryman
from ferryman import FerrymanError
from ferryman.embedding.cache_file import Batch, CacheFile, cache_path
from tests.helpers import COMMAND, class_files, encoded, interrupted_at, pictures, write_files


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "photos", class_files(*pictures(36, seed=7)))


def embeddings(data, encoder, **options):
    return ferryman.embed(data, encoder=encoder, **options).embeddings


def assert_as_without_it(data, encoder, **options):
    fresh = embeddings(data, encoder, cache=False, **options)
    np.testing.assert_allclose(embeddings(data, encoder, **options), fresh, atol=1e-5)


def rows_kept():
    return sum(entry.n or 0 for entry in ferryman.cache().entries if entry.kind != "pixels")


def test_all_verbs_share_one_pass(run, folder, tmp_path, seen):
    ferryman.select(folder, encoder=run, budget=6, out=tmp_path / "labels.csv")
    model = ferryman.fit(folder, encoder=run, out=tmp_path / "model").out
    ferryman.predict(folder, model=model, out=tmp_path / "p.csv")
    ferryman.probe(folder, folder, encoder=run, probes="knn")
    ferryman.embed(folder, encoder=run, out=tmp_path / "e.npz")
    ferryman.audit(tmp_path / "e.npz", folder, model=model)
    assert sum(seen) == 36


def test_an_image_is_known_by_its_content(run, folder, tmp_path, seen):
    embeddings(folder, run)
    moved = shutil.move(folder, tmp_path / "moved")
    (moved / "ant/000.png").rename(moved / "cat/renamed.png")
    new = pictures(10, seed=8)[0]
    write_files(moved, {f"bee/new-{row}.png": encoded(image) for row, image in enumerate(new)})
    embeddings(moved, run)
    assert sum(seen) == 36 + 10
    assert_as_without_it(moved, run)


def test_a_change_that_keeps_size_and_date_is_seen(run, tmp_path):
    first, second = (encoded(image, "BMP") for image in pictures(2)[0])
    file = write_files(tmp_path / "a", {"x.bmp": first}) / "x.bmp"
    before, dated = embeddings(file.parent, run), file.stat()
    file.write_bytes(second)
    os.utime(file, ns=(dated.st_atime_ns, dated.st_mtime_ns))
    assert not np.allclose(embeddings(file.parent, run), before)


@pytest.mark.parametrize(
    "options", [{"layer": "head"}, {"image_size": 24}, {"range": "0,100"}, {"bands": "3,2,1"}]
)
def test_whatever_changes_an_embedding_changes_its_key(run, folder, options):
    embeddings(folder, run)
    assert_as_without_it(folder, run, **options)


def test_a_users_network_is_known_by_its_weights_and_by_its_code(folder):
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.power = nn.Conv2d(3, 5, 3), 1

        def forward(self, images):
            return self.layer(images).pow(self.power).mean(dim=(2, 3))

    own = Own()
    embeddings(folder, own, image_size=16)
    own.power = 2
    assert_as_without_it(folder, own, image_size=16)
    with torch.no_grad():
        own.layer.bias += 1
    assert_as_without_it(folder, own, image_size=16)


def test_a_second_pass_warns_as_the_first_did(run, tmp_path, seen):
    for row, bands in enumerate(np.random.default_rng(0).integers(0, 4096, (6, 5, 16, 16))):
        values = (bands + 9_000 * (row == 0)).astype(np.uint16)
        tifffile.imwrite(tmp_path / f"{row}.tif", values, planarconfig="separate")
    (tmp_path / "broken.png").write_bytes(b"no image")
    first, second = (
        ferryman.embed(tmp_path, encoder=run, skip_unreadable=True, range="0,4095") for _ in "12"
    )
    assert first.warnings == second.warnings and "most values outside" in str(first.warnings)
    assert "broken.png" in str(first.warnings) and sum(seen) == 6


def test_it_is_listed_cleared_and_switched_off(run, folder, monkeypatch, seen):
    embeddings(folder, run, cache=False)
    with monkeypatch.context() as patch:
        patch.setenv("FERRYMAN_CACHE_MB", "0")
        embeddings(folder, run)
        patch.setenv("FERRYMAN_CACHE_MB", "lots")
        with pytest.raises(FerrymanError, match="FERRYMAN_CACHE_MB"):
            embeddings(folder, run)
    assert not ferryman.cache().entries and not cache_path().exists()
    embeddings(folder, run)
    (entry,) = ferryman.cache("list").entries
    assert (entry.kind, entry.n, entry.image_size, entry.bytes) == ("embeddings", 36, 16, 36 * 1032)
    assert ferryman.cache("clear").entries == [entry] and not ferryman.cache().entries
    embeddings(folder, run)
    assert sum(seen) == 4 * 36


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("FERRYMAN_CACHE_MB", "1")
    for key in (b"a", b"b", b"c"):
        CacheFile().touch([b"a"])
        CacheFile().put(Batch("embeddings", "n", 8), [(key, "", bytes(330_000))])
    assert set(CacheFile().get([b"a", b"b", b"c"])) == {b"a", b"c"}
    assert cache_path().stat().st_size <= 2**20


def test_a_set_larger_than_the_cache_keeps_its_start(run, monkeypatch, seen):
    monkeypatch.setenv("FERRYMAN_CACHE_MB", "1")
    pixels = pictures(1500)[0]
    assert "FERRYMAN_CACHE_MB" in ferryman.embed(pixels, encoder=run).warnings[0]
    kept = rows_kept()
    embeddings(pixels, run)
    assert 300 < kept < 1024 and sum(seen) == 2 * 1500 - kept
    assert cache_path().stat().st_size <= 2**20
    assert_as_without_it(pixels, run)


def test_an_interrupted_pass_keeps_what_it_had(run, seen):
    pixels = pictures(2500)[0]
    with interrupted_at(2048):
        embeddings(pixels, run)
    embeddings(pixels, run)
    assert sum(seen) == 2500


def test_it_survives_a_kill_in_the_middle_of_a_write(run, folder, seen):
    embeddings(folder, run)
    killed = """
import os
from ferryman.embedding.cache_file import Batch, CacheFile
CacheFile._make_room = lambda self: os.kill(os.getpid(), 9)
CacheFile().put(Batch("embeddings", "n", 8), [(bytes([k]), "", bytes(2**20)) for k in range(20)])
"""
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -9
    assert cache_path().stat().st_size > 2**20
    assert not ferryman.embed(folder, encoder=run).warnings and sum(seen) == rows_kept() == 36


def test_two_commands_share_it(run, tmp_path, seen):
    pixels = pictures(3000)[0]
    np.save(tmp_path / "a.npy", pixels[:2000])
    np.save(tmp_path / "b.npy", pixels[1000:])
    lines = (
        [*COMMAND, "embed", f"{side}.npy", "--encoder", run, "--out", f"{side}.npz", "--quiet"]
        for side in "ab"
    )
    started = [subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE) for line in lines]
    assert [(each.communicate()[1], each.returncode) for each in started] == [(b"", 0)] * 2
    found = embeddings(pixels, run)
    assert not seen
    np.testing.assert_allclose(found, embeddings(pixels, run, cache=False), atol=1e-5)


def test_a_damaged_row_is_made_again(run, folder, seen):
    expected = embeddings(folder, run)
    with closing(sqlite3.connect(cache_path())) as connection, connection:
        connection.execute("UPDATE rows SET content = zeroblob(length(content)) WHERE rowid < 4")
    for _ in range(2):
        np.testing.assert_allclose(embeddings(folder, run), expected, atol=1e-5)
    assert sum(seen) == 36 + 3


def test_a_cache_that_cannot_be_used_fails_no_command(run, folder, monkeypatch):
    expected = embeddings(folder, run)
    cache_path().write_bytes(b"something else" * 9000)
    result = ferryman.embed(folder, encoder=run)
    assert "will be rebuilt" in result.warnings[0] and (result.embeddings == expected).all()
    assert not ferryman.embed(folder, encoder=run).warnings and rows_kept() == 36
    monkeypatch.setenv("FERRYMAN_CACHE", str(folder / "ant/000.png/cache"))
    result = ferryman.embed(folder, encoder=run)
    assert "--no-cache" in result.warnings[0] and (result.embeddings == expected).all()
