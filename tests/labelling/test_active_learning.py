import numpy as np
import pytest

from ferryman.classifiers.selection import greedy_design
from ferryman.core.embeddings import from_arrays
from ferryman.labelling.active.learner import ActiveLearner, reserve_of, split
from ferryman.labelling.active.queries import Queue
from ferryman.labelling.active.zero_shot import ZeroShot, suggested
from tests.helpers import classes


def session(points, truth, count, seed=0):
    learner, labels = ActiveLearner(from_arrays({"embeddings": points}, ""), seed), {}
    queue, current = Queue(len(points), learner.reserve), learner.update({})
    while len(labels) < count:
        row = queue.upcoming(2, current.useful, lambda row: row not in labels, len(labels))[0]
        labels[row] = str(truth[row])
        if len(labels) % 10 == 0 or len(labels) == count:
            current = learner.update(labels)
    return learner, current


def accuracy(learner, classifier, points, truth):
    answers = classifier.predict(learner.pool.transform(points))[0]
    return np.mean(answers == truth.astype(str))


def test_the_interval_holds_and_chosen_labels_beat_random_ones():
    held, gains, test = [], [], classes(3000, 8, 3.5, seed=99)
    for seed in range(12):
        points, truth = classes(600, 8, 3.5, seed=seed)
        learner, current = session(points, truth, 70, seed)
        now, true = current.assessment.curve[-1], accuracy(learner, current.classifier, *test)
        held.append(now.low <= true <= now.high)
        assert not current.held.keys() & current.training.keys() and now.labels == len(
            current.training
        )
        rows = np.random.default_rng(seed).permutation(600)[: now.labels]
        rival = learner.pool.fit({row: str(truth[row]) for row in rows})
        gains.append(true - accuracy(learner, rival, *test))
    assert sum(held) >= 10 and np.mean(gains) > 0


def test_a_held_out_label_changes_the_figure_but_not_the_classifier():
    learner, current = session(*classes(400, 4, 6), 60)
    wrong = {row: str((int(name) + 1) % 4) for row, name in current.held.items()}
    spoilt = learner.update(current.training | wrong)
    np.testing.assert_array_equal(
        spoilt.classifier.function.weights, current.classifier.function.weights
    )
    assert spoilt.assessment.curve[-1].accuracy < 0.2 < 0.8 < current.assessment.curve[-1].accuracy
    assert "good time" in learner.update({i: str(i % 4) for i in range(400)}).assessment.forecast()


def test_the_held_out_images_follow_from_the_ids_alone():
    ids = [f"{i}.png" for i in range(100)]
    reserve = reserve_of(ids, 0)
    assert [ids[row] for row in reserve] == [ids[::-1][row] for row in reserve_of(ids[::-1], 0)]
    a, b, c, d, e, f = reserve[:6]
    other = next(row for row in range(100) if row not in reserve)
    labels = {other: "ant", a: "ant", c: "new", d: "new", f: "ant"}
    assert split(labels, {b}, reserve) == ({other: "ant", c: "new", f: "ant"}, {a: "ant", d: "new"})
    assert split(labels, {b, e}, reserve)[1] == {a: "ant", d: "new", f: "ant"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("points", [classes(2, 2, 5)[0], classes(7, 2, 5)[0], np.ones((40, 8))])
def test_every_image_of_a_tiny_or_flat_heap_is_asked_about_once(points):
    _, current = session(points, np.arange(len(points)) % 2, len(points))
    assert len(current.training | current.held) == len(points) and not current.useful


def test_each_pick_lowers_the_variance_as_far_as_any_could():
    rng = np.random.default_rng(0)
    candidates, known = rng.normal(size=(30, 5)), rng.normal(size=(3, 5))
    moments, chosen = candidates.T @ candidates, []

    def variance(rows):
        seen = np.concatenate([known, candidates[rows]])
        return np.trace(moments @ np.linalg.inv(seen.T @ seen + 0.5 * np.eye(5)))

    for _ in range(6):
        chosen.append(min(set(range(30)) - {*chosen}, key=lambda row: variance([*chosen, row])))
    assert greedy_design(candidates, known, moments, 6, 0.5) == chosen


def test_names_suggest_before_any_label_and_labels_overrule_them():
    points, truth = classes(200, 2, 8)
    zero_shot = ZeroShot(
        lambda name: 0.02 * (truth != int(name))
    )  # Each name fits the other class.
    zero_shot.read(["0", "1"])
    names, probabilities = zero_shot.probabilities([0], ["0", "1"])
    by_name, (learner, current) = (
        dict(zip(names, probabilities[0], strict=True)),
        session(points, truth, 30),
    )
    first, later = (
        suggested(learner.pool.points[0], each, 30, by_name) for each in (None, current.classifier)
    )
    assert first["1"] > 0.8 and later["0"] > 0.8 and sum(later.values()) == pytest.approx(1)
    assert truth[zero_shot.examples(["0"], ["0", "1"], np.ones(200, bool))] == [1]


@pytest.mark.hub
def test_siglip_knows_a_flower_from_a_temple_by_name():
    pytest.importorskip("transformers")
    from sklearn.datasets import load_sample_image

    from ferryman.core.settings import Settings
    from ferryman.data.memory import from_memory
    from ferryman.embedding.embedder import Embedder
    from ferryman.encoders.weights import hub_is_reachable

    if not hub_is_reachable():
        pytest.skip("needs the model hub")
    embedder = Embedder("hf:google/siglip-base-patch16-224", Settings())
    photos = np.stack([load_sample_image(name) for name in ("flower.jpg", "china.jpg")])
    (found,), prompts = embedder.embed_all(from_memory(photos, "")), embedder.prompts()
    cosines = [prompts.cosines(found.embeddings, name) for name in ("flower", "ChineseTemple")]
    assert np.argmax(cosines, axis=0).tolist() == [0, 1]
