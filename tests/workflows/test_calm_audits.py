"""A report shows only what is beyond noise, and its commands run."""

import html
import re
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

import ferryman
from ferryman.cli.app import app
from ferryman.core.embeddings import from_arrays
from ferryman.core.warnings import collected, collecting
from ferryman.data.duplicates import NearDuplicate, warn_of_overlap

MEANS = 0.6 * np.random.default_rng(0).normal(size=(10, 32))


def drawn(n, seed, means=MEANS):
    rng, labels = np.random.default_rng(seed), np.arange(n) % 10
    return np.float32(3 + means[labels] + rng.normal(size=(n, 32))), labels


def test_clean_batches_show_no_damage_and_their_classes_add_up():
    clean = [drawn(100, seed) for seed in range(1, 7)]
    result = ferryman.audit(drawn(1000, 0), *clean, *(points for points, _ in clean))
    assert not any(row.damaged for each in result.targets for row in each.classes)
    for each in result.targets[6:]:
        rows = each.classes
        total = sum(row.estimated_share * row.estimated_accuracy for row in rows)
        assert total == pytest.approx(each.estimate.accuracy, abs=1e-3)
        assert max(row.source_accuracy - row.estimated_accuracy for row in rows) < 0.1


def test_a_class_that_really_fails_is_the_only_one_damaged():
    moved = MEANS.copy()
    moved[3] = MEANS[4]
    (found,) = ferryman.audit(drawn(1000, 0), drawn(300, 1, moved)).targets
    assert [row.name for row in found.classes if row.damaged] == ["3"]


def test_only_pixels_tell_a_copy_from_another_featureless_image():
    rng = np.random.default_rng(0)
    before, after = np.uint8(rng.normal(90, 3, (2, 40, 32, 32, 3)))
    after[0] = np.roll(before[0, :, ::-1], 3, axis=0) + 9
    points = rng.normal(size=(40, 16))
    first = from_arrays({"embeddings": points}, "old")
    alike = np.concatenate([points[:8] + 1e-3, rng.normal(size=(32, 16))])
    second, images = (
        from_arrays({"embeddings": alike}, "new"),
        map(ferryman.load_images, (before, after)),
    )
    with collecting():
        assert warn_of_overlap(first, second, (*images,)) == [NearDuplicate("0", "0")]
        assert len(warn_of_overlap(first, second)) > 1
        assert [each.partition(" near")[0] for each in collected()] == [
            "1 of the 40 images of new are",
            "8 of the 40 images of new seem to be",
        ]


def test_the_commands_on_the_page_run_as_they_are_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points, labels = drawn(200, 1, MEANS + 2 * MEANS[0])
    np.savez("day 1.npz", embeddings=points)
    np.savez("old.npz", **dict(zip(("embeddings", "labels"), drawn(500, 0), strict=True)))
    ferryman.audit("old.npz", "day 1.npz", seed=3, out="audit")
    page = (tmp_path / "audit/report.html").read_text()
    lines = [html.unescape(each) for each in re.findall("<pre><code>(.*?)</code>", page)]
    assert [line.split()[1] for line in lines] == ["select", "audit", "select", "fit"]
    for line in lines:
        words = shlex.split(line)[1:]
        assert CliRunner().invoke(app, words).exit_code == 0
        if words[0] == "select":
            file = tmp_path / words[words.index("--out") + 1]
            filled = re.sub(
                r"(?m)^(\d+),", lambda m: f"{m[0]}{labels[int(m[1])]}", file.read_text()
            )
            file.write_text(filled)
    assert (tmp_path / "adapted-1/model.json").exists()
