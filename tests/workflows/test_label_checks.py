"""What `fit`, `predict`, `inspect`, `probe` and `audit` tell about labels and duplicates."""

import numpy as np
import pytest

import ferryman
from ferryman.classifiers.label_noise import one_typo_apart, score_labels
from tests.helpers import classes, encoded, pictures, write_files
from tests.networks import predictions

NAMES = np.array(["giraffe", "horse", "house", "dog", "person"], object)


@pytest.mark.parametrize("each", [10, 50])
def test_flipped_labels_come_first_with_their_true_class(each, tmp_path):
    points, truth = classes(5 * each, 5, 7)
    wrong, labels = np.arange(0, len(truth), 11), truth.copy()
    labels[wrong] = (truth[wrong] + 1 + wrong % 3) % 5
    result = ferryman.fit((points, NAMES[labels]), out=tmp_path)
    first = result.to_dict()["suspects"][: len(wrong)]
    assert {(s["id"], s["suggested"]) for s in first} == {(str(r), NAMES[truth[r]]) for r in wrong}
    scores = [s.score for s in result.suspects]
    assert scores == sorted(scores, reverse=True) and "probably wrong" in str(result)


def test_clean_labels_and_like_names_raise_nothing(tmp_path):
    points, truth = classes(100, 5, 9)
    result = ferryman.fit((points, NAMES[truth]), out=tmp_path)
    assert not result.suspects and not result.warnings


def test_doubts_ignore_the_classes_numbers_and_the_embeddings_axes():
    points, labels = classes(80, 4, 3)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0]
    first, second = score_labels(points, labels), score_labels(3 * points @ turn, 7 - labels)
    np.testing.assert_allclose(first.scores, second.scores, atol=0.01)


@pytest.mark.parametrize("count", [1, 2, 10])
def test_a_typo_that_became_a_class_is_named(count, tmp_path):
    points, truth = classes(100, 5, 9)
    names = NAMES[truth]
    names[: 5 * count : 5] = "girafe"
    told = [w for w in ferryman.fit((points, names), out=tmp_path).warnings if "typo" in w]
    assert len(told) == 1 and f"'girafe' ({count})" in told[0] and "'giraffe'" in told[0]


def test_what_counts_as_one_typo():
    for pair in ("giraffe girafe", "zebra zerba", "forest forrest", "Lake lane", "dog dogs"):
        assert one_typo_apart(pair.split()) == [(0, 1)], pair
    for pair in ("cat car", "class1 class2", "grade_a grade_b", "stop tops", "Sea sea"):
        assert one_typo_apart(pair.split()) == [], pair


def test_predict_scores_only_the_labels_that_the_model_never_saw(tmp_path):
    (points, truth), out = classes(300, 5, 3), tmp_path / "p.csv"
    model = ferryman.fit((points[:100], NAMES[truth[:100]]), out=tmp_path / "model")
    result = ferryman.predict((points, [*NAMES[truth[:250]], *[None] * 50]), model=model, out=out)
    rows = [*predictions(out).values()]
    assert [row["true_label"] for row in rows] == [*NAMES[truth[:250]], *[""] * 50]
    right = np.mean([row["label"] == row["true_label"] for row in rows[100:250]])
    assert (result.accuracy, result.n_scored) == (
        right,
        150,
    ) and "fitted on 100" in result.warnings[0]
    assert result.interval["low"] < right < result.interval["high"]
    for data in (points, (points, truth)):
        assert ferryman.predict(data, model=model, out=out).accuracy is None
        assert "true_label" not in out.read_text()


def test_inspect_finds_a_copy_that_was_saved_again(run, tmp_path):
    pixels = pictures(40)[0]
    files = {f"{i:02}.png": encoded(image) for i, image in enumerate(pixels)}
    write_files(
        tmp_path, files | {"copy.jpg": encoded(pixels[7], "JPEG", quality=98, subsampling=0)}
    )
    assert ferryman.inspect(tmp_path).near_duplicates is None
    found = ferryman.inspect(tmp_path, encoder=run)
    assert found.near_duplicates == [["07.png", "copy.jpg"]] and not found.duplicates


@pytest.mark.parametrize("verb", [ferryman.probe, ferryman.audit])
def test_near_duplicates_across_the_sides_are_warned_of(verb):
    first, second = classes(200, 4, 4), classes(200, 4, 4, seed=1)
    assert not any("duplicates" in each for each in verb(first, second).warnings)
    second[0][:40] = first[0][:40] + 0.1 * second[0][:40]
    assert any(each.startswith("40 of the 200") for each in verb(first, second).warnings)


def test_near_duplicates_are_found_in_a_set_too_large_to_search_whole():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(32_000, 32))
    points[-200:] = points[:200] + rng.normal(0, 0.02, (200, 32))
    found = {tuple(map(int, group)) for group in ferryman.inspect(points).near_duplicates}
    assert found <= {(row, 31_800 + row) for row in range(200)} and len(found) >= 190
