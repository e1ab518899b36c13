"""The default network and recipe, in a form that is quick enough for every run of the tests."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import ferryman
from tests.helpers import assert_same_weights, metrics_of, weights_of
from tests.steps import assert_same_update, logged_without_times

KILLED_WHILE_SAVING = """
import os, pathlib, signal, sys, ferryman

write = pathlib.Path.write_bytes

def write_or_die(path, content):
    if path.name != "checkpoint-00000006.safetensors":
        return write(path, content)
    write(path, content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.write_bytes = write_or_die
ferryman.pretrain(
    sys.argv[1], out=sys.argv[2], steps=8, batch_size=8, checkpoint_every=3, device="cpu"
)
"""


def digits_in_random_colours():
    """Colour is most of the variance, and says nothing about the class."""
    digits, rng = load_digits(), np.random.default_rng(0)
    ink = ndimage.zoom(digits.images / 16, (1, 2, 2), order=1)[..., None]
    paper, pen = rng.random((2, len(ink), 1, 1, 3))
    return (140 * paper + 115 * pen * ink).astype(np.uint8), digits.target


def test_dm_learns_shape_and_ignores_colour(tmp_path):
    (images, labels), accuracies = digits_in_random_colours(), []
    for steps in (0, 100):
        options = {"steps": steps, "batch_size": 64, "views": "upright", "device": "cpu"}
        run = ferryman.pretrain(images, out=tmp_path / str(steps), **options)
        points = ferryman.embed(images, encoder=run).embeddings
        probe = KNeighborsClassifier(1, metric="cosine").fit(points[:100], labels[:100])
        accuracies.append(probe.score(points[100:], labels[100:]))
    assert (run.arch, run.method) == ("smallnet", "dm")
    assert accuracies[1] > accuracies[0] + 0.35, accuracies


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_run_that_is_killed_during_a_save_resumes_to_the_same_weights(photos, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    ferryman.pretrain(photos, out=whole, steps=8, batch_size=8, device="cpu")
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, photos, killed], timeout=300)
    assert child.returncode == -signal.SIGKILL and metrics_of(killed)[-1]["step"] == 6
    before = metrics_of(killed)[:3]
    resumed = ferryman.pretrain(photos, out=killed, resume=True, device="cpu")
    assert not resumed.warnings and metrics_of(killed)[:3] == before  # It did not start afresh.
    assert_same_weights(whole, killed)
    assert logged_without_times(killed) == logged_without_times(whole)
    assert not list(killed.glob(".*"))


def test_two_devices_agree_with_one(photos, tmp_path):
    start, one, two = (
        ferryman.pretrain(
            photos, out=tmp_path / name, steps=steps, devices=devices, batch_size=32, device="cpu"
        )
        for name, steps, devices in (("start", 0, 1), ("one", 1, 1), ("two", 1, 2))
    )
    assert two.loss == pytest.approx(one.loss, rel=1e-4)
    # Muon first moves a vector by the signs of its gradient, which rounding can flip near zero.
    steady = [k for k, each in weights_of(start).items() if each.ndim > 1 or "running" in k]
    assert_same_update(start, one, two, steady)
