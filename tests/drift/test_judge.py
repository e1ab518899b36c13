"""A second network checks the predictions after a shift, and costs nothing without one."""

import shutil
from unittest import mock

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError, monitor
from ferryman.core.embeddings import Embeddings
from ferryman.core.samples import Samples
from ferryman.drift.judge import Judge, JudgedAssessment, fit_on_joined
from ferryman.drift.reference import Reference
from tests.helpers import classes, pictures
from tests.networks import STATED

K, NAMES = 5, list("abcde")


def assessed(points, seen_by_judge):
    """The assessment without a judge and with one, whose features of the target are given."""
    source, labels = classes(500, K, 6)
    reference = Reference(Embeddings(source, Samples.of(labels, NAMES)), uses_logits=False)
    alone = reference.assess(Embeddings(points, Samples.of(np.full(len(points), -1), [])))
    other = classes(500, K, 9, width=32, seed=7)[0]
    judge = Judge("other", None, lambda: fit_on_joined(reference.source, other.__getitem__, 0))
    return alone, JudgedAssessment(reference.estimator, alone.target, None, judge, seen_by_judge)


def test_a_judge_notices_classes_that_have_moved_towards_each_other():
    points, labels = classes(400, K, 6, seed=1)
    means = np.stack([points[labels == label].mean(axis=0) for label in range(K)])
    moves = 0.55 * (np.roll(means, 1, axis=0) - means)
    moves += 0.3 * np.random.default_rng(0).normal(size=means.shape)
    other = classes(400, K, 9, width=32, seed=8)[0]
    alone, judged = assessed((points + moves[labels]).astype(np.float32), other.__getitem__)
    truth = np.mean(alone.predicted == labels)
    errors = [abs(each.estimate.accuracy - truth) for each in (alone, judged)]
    assert (alone.judge, judged.judge) == (None, "other") and errors[1] < min(0.1, errors[0] / 2)
    assert 0 < judged.estimate.low <= truth <= judged.estimate.high


def test_an_unchanged_target_is_not_shown_to_the_judge():
    alone, judged = assessed(classes(400, K, 6, seed=1)[0], features := mock.Mock())
    assert judged.estimate == alone.estimate and judged.judge is None and not features.called


@pytest.fixture
def sets():
    source, (pixels, _) = pictures(90), pictures(60, seed=1)
    noise = np.random.default_rng(0).normal(0, 70, pixels.shape)
    return source, pixels, (pixels[..., ::-1] * 0.5 + pixels * 0.5 + noise).clip(0, 255).astype("B")


def test_the_audit_and_a_moved_monitor_get_the_same_second_opinion(sets, run, small, tmp_path):
    source, clean, shifted = sets
    options = {"encoder": run, "judge": ferryman.load_network(small, **STATED)}
    result = ferryman.audit(source, clean, shifted, **options)
    assert [bool(each.judge) for each in result.targets] == [False, True]
    assert str(result).count("second opinion") == 1
    monitor.start(source, out=tmp_path / "made", **options)
    added = monitor.add(shutil.move(tmp_path / "made", tmp_path / "moved"), shifted)
    assert added.estimate.accuracy == pytest.approx(result.targets[1].estimate.accuracy, abs=1e-3)
    alone = ferryman.audit(source, shifted, encoder=run, judge="none").targets[0]
    assert alone.judge is None and abs(alone.estimate.accuracy - added.estimate.accuracy) > 2e-3


def enlarged(pixels):
    return pixels.repeat(2, axis=1).repeat(2, axis=2)


def test_the_default_judge_is_another_network_than_the_audited_one(
    sets, run, tmp_path, monkeypatch
):
    (pixels, labels), _, shifted = sets
    same, other = (str(shutil.copytree(run, tmp_path / name)) for name in ("same", "other"))
    own = ferryman.embed(pixels[:2], encoder=run).data.meta["encoder"].lower()
    defaults = {same: (own, 16), other: ("another", 16)}
    monkeypatch.setattr("ferryman.workflows.judge_choice._DEFAULTS", defaults)
    found = ferryman.audit((enlarged(pixels), labels), enlarged(shifted), encoder=run).targets[0]
    assert found.judge.endswith("other")
    assert ferryman.audit((pixels, labels), shifted, encoder=run).targets[0].judge is None


def test_a_default_judge_that_cannot_be_loaded_is_only_a_warning(sets, run, monkeypatch):
    (pixels, labels), _, shifted = sets
    monkeypatch.setattr(
        "ferryman.workflows.judge_choice._DEFAULTS", {"timm:absent": ("absent", 16)}
    )
    given = (enlarged(pixels), labels), enlarged(shifted)
    result = ferryman.audit(*given, encoder=run)
    assert "no second opinion" in " ".join(result.warnings) and result.targets[0].judge is None
    alone = ferryman.audit(*given, encoder=run, judge="none")
    assert result.targets[0].estimate == alone.targets[0].estimate


def test_a_stated_judge_that_cannot_work_is_an_error_before_any_shift(sets, run):
    with pytest.raises(FerrymanError, match="absent"):
        ferryman.audit(*sets[:2], encoder=run, judge="timm:absent")
    with pytest.raises(FerrymanError, match="needs the images"):
        ferryman.audit(classes(90, 3, 5), classes(60, 3, 5, seed=1)[0], judge=run)


def test_classes_that_fall_onto_one_are_not_trusted_for_agreeing():
    points, labels = classes(400, K, 6, seed=1)
    means = np.stack([points[labels == label].mean(axis=0) for label in range(K)])
    noise = np.random.default_rng(0).normal(size=(2, 400, max(32, points.shape[1])))
    collapsed = 0.15 * means[0] + noise[0, :, : points.shape[1]] + noise[0, 0, : points.shape[1]]
    alone, judged = assessed(collapsed.astype("f"), noise[1, :, :32].astype("f").__getitem__)
    truth = np.mean(alone.predicted == labels)
    assert alone.unrelated and 0 < alone.estimate.low <= truth
    assert judged.unrelated and abs(judged.estimate.accuracy - truth) < 0.1
