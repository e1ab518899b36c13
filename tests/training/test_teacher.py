import json
import os
import signal
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import ferryman
from ferryman import FerrymanError
from ferryman.embedding.encoder_network import EncoderRunner
from ferryman.training.step import Trainer
from ferryman.training.teacher import as_targets
from tests.helpers import (
    TINY,
    assert_same_weights,
    ferryman_command,
    interrupted_at,
    metrics_of,
    pictures,
)


def distil(out, teacher, images=None, **options):
    images = pictures()[0] if images is None else images
    return ferryman.pretrain(images, out=out, teacher=teacher, **TINY | {"steps": 6} | options)


@pytest.fixture
def seen(monkeypatch):
    """The size of each batch that a stored encoder embeds."""
    real, sizes = EncoderRunner.__call__, []

    def run(self, images):
        sizes.append(len(images))
        return real(self, images)

    monkeypatch.setattr(EncoderRunner, "__call__", run)
    return sizes


class Redness(nn.Module):
    """Knows one thing that random weights do not single out."""

    def forward(self, images):
        red = images[:, 0].mean(dim=(1, 2))
        return torch.stack([red, -red], dim=1)


def test_a_student_learns_what_its_teacher_knows(tmp_path):
    rng = np.random.default_rng(0)
    labels, colours = np.arange(96) % 2, rng.uniform(20, 235, (96, 1, 1, 3))
    colours[:, 0, 0, 0] = 90 + 70 * labels
    images = (colours + rng.normal(0, 5, (96, 16, 16, 3))).clip(0, 255).astype(np.uint8)
    teacher = ferryman.load_network(Redness(), image_size=16, mean=[0.5] * 3, std=[0.5] * 3)
    gaps = []
    for steps in (0, 40):
        options = {"steps": steps, "batch_size": 32, "recipe": {"teacher": {"views": 1}}}
        run = distil(tmp_path / str(steps), teacher, images, **options)
        points = ferryman.embed(images, encoder=run).embeddings
        between = np.linalg.norm(points[::2].mean(axis=0) - points[1::2].mean(axis=0))
        gaps.append(between**2 / 4 / points.var(axis=0).sum())
    assert gaps[0] < 0.4 and gaps[1] > 0.75


@pytest.mark.parametrize("method", [None, "dm"])
def test_the_teacher_sees_each_view_once_even_if_the_run_is_resumed(run, tmp_path, seen, method):
    distil(tmp_path / "whole", run, method=method)
    real, taken = Trainer.step, []

    def step(*arguments):
        if len(taken) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        taken.append(1)
        return real(*arguments)

    seen.clear()
    with mock.patch.object(Trainer, "step", step), pytest.raises(KeyboardInterrupt):
        distil(tmp_path / "broken", run, method=method)
    result = ferryman.pretrain(pictures()[0], out=tmp_path / "broken", resume=True, device="cpu")
    assert sum(seen) == 3 * 24 and result.teacher == str(run)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    logged = metrics_of(tmp_path / "whole")[-1]
    assert "teacher_divergence" in logged and ("match" in logged) == (method == "dm")


def test_an_interrupted_pass_of_the_teacher_goes_on(run, tmp_path, seen):
    images, options = pictures(40)[0], {"recipe": {"teacher": {"image_size": 128, "views": 1}}}
    with interrupted_at(32):
        distil(tmp_path / "run", run, images, **options)
    assert "Resumed an interrupted" in str(
        distil(tmp_path / "run", run, images, **options).warnings
    )
    assert sum(seen) == 40 and not list((tmp_path / "run").glob(".ferryman-views"))


@pytest.mark.slow
def test_the_teacher_stays_on_record_through_later_runs(run, photos, tmp_path):
    options = ("--teacher", run, "--steps", 2, "--device", "cpu")
    summary = ferryman_command("pretrain", photos, "--out", tmp_path / "a", *options).stdout
    assert f"the method distillation and the teacher {run}" in summary
    ferryman.pretrain(photos, out=tmp_path / "b", init=tmp_path / "a", steps=1, device="cpu")
    record = json.loads((tmp_path / "b/encoder.json").read_text())["init_origin"]["teacher"]
    teacher = ferryman.load_encoder(run)
    assert (record["name"], record["fingerprint"]) == (str(run), teacher.fingerprint())
    assert record["origin"] == teacher.origin


def test_a_teacher_with_its_own_transform_sees_the_plain_images(tmp_path):
    def transform(image):
        return torch.tensor(np.array(image)).permute(2, 0, 1) / 255

    result = distil(tmp_path / "run", ferryman.load_network(Redness(), transform=transform))
    assert ferryman.load_encoder(result).origin["teacher"]["views"] == 1


def test_a_student_gets_its_teachers_views_by_default(tmp_path):
    teacher = distil(tmp_path / "teacher", None, steps=1, views="overhead")
    for given, expected in ((None, "overhead"), ("upright", "upright")):
        student = distil(tmp_path / expected, teacher, steps=1, views=given)
        assert ferryman.load_encoder(student).origin["views"] == expected


def test_targets_keep_the_teachers_angles():
    points = np.random.default_rng(0).normal(size=(30, 5)) + 4
    centred = points - points.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    targets = as_targets(points, 8).astype(float)
    np.testing.assert_allclose(targets @ targets.T, centred @ centred.T, atol=3e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": None, "method": "distillation"}, "Pass --teacher"),
        ({"method": "supervised"}, "cannot have a --teacher"),
        ({"teacher": "nowhere"}, "nowhere does not exist"),
        ({"recipe": {"teacher": {"views": 0}}}, "teacher.views"),
        ({"images": np.zeros((9, 16, 16, 3), np.uint8)}, "same embedding for all images"),
    ],
)
def test_refusals(run, tmp_path, options, message):
    with pytest.raises(FerrymanError, match=message):
        distil(tmp_path / "run", **{"teacher": run} | options)


def test_resuming_needs_the_same_teacher_and_its_embeddings(run, tmp_path):
    student = distil(tmp_path / "run", run).out
    with pytest.raises(FerrymanError, match="--teacher was"):
        distil(student, tmp_path / "other", resume=True)
    with pytest.raises(FerrymanError, match="input"):
        distil(student, student, overwrite=True)
    (student / "teacher-targets.npy").write_bytes(b"")
    with pytest.raises(FerrymanError, match=r"teacher-targets\.npy.*cannot be read"):
        distil(student, run, resume=True)
