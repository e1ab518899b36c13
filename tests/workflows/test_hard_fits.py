"""`fit` with many classes, lopsided targets, rare classes and near duplicates."""

import tracemalloc

import numpy as np
import pytest

import ferryman
from ferryman.models.stored import read_model
from ferryman.probes import LinearProbe, NearestMeanClassifier
from tests.helpers import classes


@pytest.fixture
def fit(tmp_path):
    def fitted(*data, **options):
        result = ferryman.fit(*data, out=tmp_path / "model", **options)
        logits, names = read_model(result).classifier.logits, np.array(result.classes, int)
        return result, lambda points: names[logits(points).argmax(axis=1)]

    return fitted


@pytest.mark.parametrize("move", [0, 0.3, 0.8])
@pytest.mark.parametrize("shares", [None, [0.82] + [0.02] * 9, [1] + [0] * 9, [0.5, 0.5] + [0] * 8])
def test_adapting_is_no_worse_than_not_adapting(fit, shares, move):
    source, (points, labels) = classes(1000, 10, 4.5), classes(600, 10, 4.5, seed=1, shares=shares)
    points += move * np.random.default_rng(2).normal(size=64).astype(np.float32)
    rivals = (probe.fit(*source) for probe in (NearestMeanClassifier(), LinearProbe(0.01)))
    best = max(probe.score(points, labels) for probe in rivals)
    assert (fit(points, source=source)[1](points) == labels).mean() > best - 0.02


@pytest.mark.parametrize("given", ["source", "labels", "one label a class and a source"])
def test_hundreds_of_classes(fit, given):
    source, (points, labels) = classes(2400, 400, 9), classes(1600, 400, 9, seed=1)
    few = points, np.where(np.arange(1600) < 400, labels, -1)
    _, predict = {
        "source": lambda: fit(points, source=source),
        "labels": lambda: fit(source, unlabelled=points),
    }.get(given, lambda: fit(few, source=source))()
    assert (predict(points) == labels).mean() > NearestMeanClassifier().fit(*source).score(
        points, labels
    ) - 0.02


@pytest.mark.slow
def test_no_step_holds_many_scores_for_every_image_and_class(fit, tmp_path):
    source, (points, _) = (
        classes(4000, 2000, 9, width=16),
        classes(40_000, 2000, 9, width=16, seed=1),
    )
    tracemalloc.start()
    model, _ = fit(points, source=source)
    ferryman.predict(points, model=model, out=tmp_path / "p.csv")
    ferryman.audit(source, points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 2000 * 8


@pytest.mark.parametrize(("k", "gap"), [(2, 2.8), (8, 4.5)])
def test_a_class_of_one_percent_is_found_by_default(fit, k, gap):
    shares = [*[0.99 / (k - 1)] * (k - 1), 0.01]
    (result, predict), test = (
        fit(classes(3000, k, gap, shares=shares)),
        classes(4000, k, gap, seed=1),
    )
    right = predict(test[0]) == test[1]
    assert right[test[1] == k - 1].mean() > 0.7 and right[test[1] < k - 1].mean() > 0.88
    natural = np.average(right, weights=np.array(shares)[test[1]])
    assert result.cross_validation[result.method] == pytest.approx(natural, abs=0.025)


@pytest.mark.parametrize("probe", ["linear", "knn"])
def test_a_rare_class_gets_a_warning_and_balancing_finds_it(fit, probe):
    data, test = classes(3000, 2, 2.8, shares=[0.985, 0.015]), classes(1000, 2, 2.8, seed=1)
    result, predict = fit(data, probe=probe)
    recall = (predict(test[0]) == 1)[test[1] == 1].mean()
    assert result.recall["1"] == pytest.approx(recall, abs=0.2) and recall < 0.6
    assert "recall of '1'" in result.warnings[0] and "--balanced" in result.warnings[0]
    result, predict = fit(data, probe=probe, balanced=True)
    assert (predict(test[0]) == 1)[test[1] == 1].mean() > recall + (0.05 if probe == "knn" else 0.2)
    assert result.cross_validation[result.method] == pytest.approx(
        np.mean([*result.recall.values()])
    )
    assert "mean recall" in str(result)


@pytest.mark.parametrize("jitter", [0, 0.05, 0.15])
def test_near_duplicates_share_a_fold(fit, jitter):
    (clips, labels), test = classes(60, 6, 3.5), classes(1000, 6, 3.5, seed=1)
    frames = clips.repeat(20, 0) + np.random.default_rng(0).normal(0, jitter, (1200, 64))
    result, predict = fit((frames, labels.repeat(20)))
    truth = (predict(test[0]) == test[1]).mean()
    assert result.interval["low"] < truth < result.interval["high"] < 0.95
    assert "only 60 distinct ones" in result.warnings[0]
    assert ferryman.probe((frames, labels.repeat(20)), probes="knn").results["knn"].accuracy < 0.8


def test_a_model_records_its_images_in_a_few_numbers_each(fit):
    result, _ = fit(classes(100, 4, 4, width=512))
    assert read_model(result).record.sketches.shape == (100, 16)
