import numpy as np
import pytest

from ferryman.classifiers.adaptation.priors import priors_from_counts
from ferryman.classifiers.selection import greedy_design
from ferryman.core.embeddings import from_arrays
from ferryman.labelling.active.clusters import Clusters
from ferryman.labelling.active.coverage import Coverage
from ferryman.labelling.active.learner import ActiveLearner, Answers, reserve_of
from ferryman.labelling.active.pool import Pool
from ferryman.labelling.active.queries import Queue
from ferryman.labelling.active.stopping import StoppingRule, expected_gain
from ferryman.labelling.active.zero_shot import ZeroShot, suggested
from tests.helpers import classes


def session(points, truth, count, seed=0):
    learner, labels = ActiveLearner(from_arrays({"embeddings": points}, ""), seed), {}
    queue, current = Queue(len(points), learner.reserve), learner.update(Answers({}))
    while len(labels) < count:
        row = queue.upcoming(2, current.useful, lambda row: row not in labels, len(labels))[0]
        labels[row] = str(truth[row])
        if len(labels) % 10 == 0 or len(labels) == count:
            current = learner.update(Answers(labels))
    return learner, current


def accuracy(learner, classifier, points, truth):
    answers = classifier.predict(learner.pool.transform(points))[0]
    return np.mean(answers == truth.astype(str))


def test_the_interval_holds_and_chosen_labels_beat_random_ones():
    held, gains, test = [], [], classes(3000, 8, 3.5, seed=99)
    for seed in range(12):
        points, truth = classes(600, 8, 3.5, seed=seed)
        learner, current = session(points, truth, 90, seed)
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
    spoilt = learner.update(Answers(current.training | wrong))
    np.testing.assert_array_equal(
        spoilt.classifier.function.weights, current.classifier.function.weights
    )
    assert spoilt.assessment.curve[-1].accuracy < 0.2 < 0.8 < current.assessment.curve[-1].accuracy


def test_the_held_out_images_follow_from_the_ids_alone():
    ids = [f"{i}.png" for i in range(100)]
    reserve = reserve_of(ids, 0)
    assert [ids[row] for row in reserve] == [ids[::-1][row] for row in reserve_of(ids[::-1], 0)]
    a, b, c, d, e, f = reserve[:6]
    other = next(row for row in range(100) if row not in reserve)
    labels = {other: "ant", a: "ant", c: "new", d: "new", f: "ant"}
    training, held = Answers(labels, {b}).split(reserve)
    assert ([each.row for each in training], held) == ([other, c, f], {a: "ant", d: "new"})
    assert Answers(labels, {b, e}).split(reserve)[1] == {a: "ant", d: "new", f: "ant"}
    assert Answers(labels, drawn={f}).split(reserve)[1] == {a: "ant", f: "ant"}


def test_confirmed_predictions_are_no_evidence_that_learning_is_over():
    points, truth = classes(900, 8, 3, seed=1)
    learner, current = session(points, truth, 50)
    predicted, confidence = current.classifier.predict(learner.pool.points)
    taken = {*current.training, *learner.reserve}
    rows = [r for r in np.argsort(-confidence).tolist() if r not in taken and predicted[r] == "0"]
    labels = current.training | dict.fromkeys(rows[:48], "0")
    after = learner.update(Answers(labels, batches=dict.fromkeys(rows[:48], 1)))
    before, now = (expected_gain(learner.scorer, each.examples) for each in (current, after))
    assert now > 0.7 * before and not after.advice.stop


def test_it_says_stop_only_after_measuring_and_does_not_waver():
    rule, names = StoppingRule(), {"a", "b"}
    told = [rule.advise(gain, names, 0, 9).stop for gain in (None, 0.015, 0.005, 0.015, 0.03)]
    assert told == [False, False, True, True, False]
    assert "3 more random" in (advice := rule.advise(0.001, names, 3, 9)).reason and not advice.stop
    assert not rule.advise(0.015, names | {"c"}, 0, 9).stop and rule.advise(None, names, 0, 0).stop
    assert session(*classes(600, 3, 8), 120)[1].advice.stop


@pytest.mark.parametrize("missed", range(5))
def test_a_missed_class_is_offered_despite_wrong_labels_and_gets_no_suggestion(missed):
    points, truth = classes(600, 5, 5)
    pool, names = Pool(points, 0), np.where(np.arange(600) % 11, truth, (truth + 1) % 5)
    given = {row: str(names[row]) for row in range(360) if names[row] != missed}
    coverage, free = Coverage(pool, dict.fromkeys(given, 1.0)), ~np.isin(range(600), [*given])
    first = coverage.least_covered(free)[0]
    assert np.mean(truth[first] == missed) > 0.8 and coverage.is_sparse(first).mean() > 0.8
    groups = Clusters(pool).alike(pool.fit(given), coverage, free)
    assert {name for rows, name in groups if np.mean(truth[rows] == missed) > 0.8} == {None}
    assert np.mean([bool(name) for rows, name in groups if missed not in truth[rows]]) > 0.8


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
@pytest.mark.slow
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


def test_a_dominant_class_that_looks_like_the_others_is_not_split_among_them():
    shares = [0.7, 0.1, 0.1, 0.1]
    test, found = classes(3000, 4, 1.5, seed=99, shares=shares), []
    for seed in range(3):
        learner, current = session(*classes(600, 4, 1.5, seed=seed, shares=shares), 60, seed)
        found.append(accuracy(learner, current.classifier, *test))
    assert np.mean(found) > 0.66


def test_uneven_counts_are_believed_only_beyond_chance():
    np.testing.assert_allclose(priors_from_counts(np.array([8, 3, 5, 4])), 0.25)
    np.testing.assert_allclose(priors_from_counts(np.array([9e4, 1e4])), [0.9, 0.1], atol=1e-4)
