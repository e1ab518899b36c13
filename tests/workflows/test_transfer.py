"""probe, select, fit, predict and export."""

import csv
import shutil

import numpy as np
import pytest
import torch

import ferryman
from ferryman import FerrymanError
from ferryman.embedding.inference import Inference
from ferryman.stats.calibration import calibration_error
from tests.helpers import blobs, encoded, pictures, write_files

SKEWED = [0.55, 0.25, 0.14, 0.06]


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def few_labels(data, shots=5):
    points, labels = data
    kept = np.concatenate([np.flatnonzero(labels == c)[:shots] for c in np.unique(labels)])
    return points, np.where(np.isin(np.arange(len(labels)), kept), labels, -1)


@pytest.fixture
def judge(tmp_path):
    def accuracy_and_error(target, test, **options):
        result = ferryman.fit(target, out=tmp_path / "model", **options)
        ferryman.predict(test[0], model=result, out=tmp_path / "p.csv")
        rows = rows_of(tmp_path / "p.csv")
        correct = np.array([int(row["label"]) for row in rows]) == test[1]
        return (
            correct.mean(),
            calibration_error(np.array([float(r["confidence"]) for r in rows]), correct),
            result,
        )

    return accuracy_and_error


def test_probes_embed_once_and_match_classes_by_name(
    run, photos, other_photos, tmp_path, monkeypatch
):
    shutil.copytree(other_photos, tmp_path / "test", ignore=shutil.ignore_patterns("ant"))
    calls, real = [], Inference.outputs
    monkeypatch.setattr(Inference, "outputs", lambda *a, **k: calls.append(1) or real(*a, **k))
    result = ferryman.probe(
        photos, tmp_path / "test", encoder=run, probes="augmented-mean,knn,linear"
    )
    assert (
        len(calls) == 2
        and result.results["linear"].accuracy > 0.9
        and "'ant'" in result.warnings[0]
    )


def test_draws_are_seeded_and_more_shots_or_fewer_ways_help():
    def score(**task):
        return ferryman.probe(
            blobs(noise=3), blobs(seed=1, noise=3), probes="nearest-mean", **task
        ).results["nearest-mean"]

    one = score(shots=1)
    assert one == score(shots=1) != score(shots=1, seed=1) and one.low < one.accuracy < one.high
    assert one.accuracy < score(shots=5).accuracy < score(shots=5, ways=2).accuracy


def test_drawn_images_are_left_out_of_their_own_test():
    noise = np.random.default_rng(0).normal(size=(8, 200)), np.arange(8) % 2
    result = ferryman.probe(noise, noise, probes="nearest-mean", shots=3, draws=200)
    assert result.results["nearest-mean"].accuracy < 0.7
    assert "All images of test are in train too" in result.warnings[0]


def test_test_images_that_were_trained_on_do_not_count():
    points, labels = np.random.default_rng(0).normal(size=(60, 200)), np.arange(60) % 2
    train, fresh = (points[:30], labels[:30]), (points[30:], labels[30:])
    mixed, clean = (ferryman.probe(train, x, probes="linear") for x in ((points, labels), fresh))
    assert mixed.results == clean.results and "shares 30 of its 60" in mixed.warnings[0]


def test_an_export_that_answers_otherwise_is_not_written(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ferryman.models.export.files.Program", lambda *_: lambda x: torch.tensor(1e3)
    )
    with pytest.raises(FerrymanError, match="nothing was written"):
        ferryman.export(run, out=tmp_path / "e.pt2")
    assert not any(tmp_path.iterdir())


def test_probe_names_bad_input():
    warnings = " ".join(
        ferryman.probe(blobs(12), blobs(seed=1, classes=5), probes="mean", shots=5).warnings
    )
    assert "lacks the test classes '4'" in warnings and "fewer than 5 images" in warnings
    with pytest.raises(FerrymanError, match="single class '0'"):
        ferryman.probe(blobs(classes=1), blobs())


@pytest.mark.parametrize("shares", [None, SKEWED])
def test_the_source_and_unlabelled_images_help(judge, shares):
    source, (target, test) = (
        blobs(noise=2),
        (blobs(800, seed=s, shift=1.5, noise=2, shares=shares) for s in (1, 2)),
    )
    adapted, error, _ = judge(few_labels(target), test, source=source)
    assert adapted > judge(few_labels(target), test, probe="linear")[0] + 0.03 and error < 0.1
    blind, _, result = judge(target[0], test, source=source)
    assert blind > judge(target[0], test, source=source, probe="nearest-mean")[0] + 0.08
    assert "unverified" in result.warnings[0]


def test_a_misleading_source_is_dropped(judge):
    points, labels = blobs(noise=1.5)
    target, test = few_labels(blobs(seed=1, noise=1.5)), blobs(800, seed=2, noise=1.5)
    accuracy, _, result = judge(target, test, source=(points, (labels + 1) % 4))
    assert accuracy >= judge(target, test)[0] - 0.01 and result.method != "adapted"


def test_the_labels_of_unlabelled_images_are_never_read(judge):
    target, (points, labels) = blobs(20, noise=2), blobs(seed=1, noise=2)
    assert (
        judge(target, blobs(seed=2), unlabelled=points)[:2]
        == judge(target, blobs(seed=2), unlabelled=(points, labels[::-1]))[:2]
    )


def test_novel_images_are_flagged(tmp_path):
    ferryman.fit(few_labels(blobs(noise=0.5)), out=tmp_path / "model")
    points, labels = blobs(500, classes=5, seed=1, noise=0.5)
    ferryman.predict(points, model=tmp_path / "model", out=tmp_path / "p.csv")
    novel = np.array([row["novel"] == "true" for row in rows_of(tmp_path / "p.csv")])
    assert novel[labels == 4].mean() > 0.9 and novel[labels < 4].mean() < 0.08


def test_select_covers_rare_classes():
    points, labels = blobs(noise=0.5, shares=SKEWED)
    ids = ferryman.select(points, budget=8).ids
    assert len(set(ids)) == 8 and set(labels[list(map(int, ids))]) == {0, 1, 2, 3}
    assert len(set(ferryman.select(np.ones((9, 3)), budget=5).ids)) == 5


def test_select_copies_its_pictures_out(run, photos, tmp_path):
    (chosen,) = ferryman.select(photos, encoder=run, budget=1, pictures=tmp_path).ids
    copies = ferryman.load_images(tmp_path)
    assert copies.ids == [chosen.replace("/", "%2F") + ".png"]
    assert (copies[0] == ferryman.load_images(photos / chosen)[0]).all()


def test_from_select_to_a_moved_model_with_hostile_names(run, tmp_path):
    pixels, labels = pictures(30)
    folder = write_files(
        tmp_path / "set", {f"={i:02}.png": encoded(image) for i, image in enumerate(pixels)}
    )
    ferryman.select(folder, encoder=run, budget=9, out=tmp_path / "todo.csv")
    names = ["@ant", "-bee", "cat"]
    filled = "".join(
        f"{row['id']},{names[labels[int(row['id'][2:4])]]}\n"
        for row in rows_of(tmp_path / "todo.csv")
    )
    (tmp_path / "todo.csv").write_text("id,label\n" + filled)
    with pytest.raises(FerrymanError, match="would be lost"):
        ferryman.select(folder, encoder=run, budget=9, out=tmp_path / "todo.csv")
    shutil.copytree(run, tmp_path / "run")
    ferryman.fit(
        folder, labels=tmp_path / "todo.csv", encoder=tmp_path / "run", out=tmp_path / "model"
    )
    shutil.rmtree(tmp_path / "run")
    ferryman.predict(
        folder, model=(tmp_path / "model").rename(tmp_path / "moved"), out=tmp_path / "p.csv"
    )
    rows = rows_of(tmp_path / "p.csv")
    assert rows[0]["id"] == "'=00.png"
    assert (
        np.mean(
            [
                row["label"] == ["'@ant", "'-bee", "cat"][c]
                for row, c in zip(rows, labels, strict=True)
            ]
        )
        > 0.9
    )


def test_fit_and_predict_refuse_bad_input(run, photos, tmp_path):
    for target, message in ((blobs(classes=1), "single class"), (blobs()[0], "no labels")):
        with pytest.raises(FerrymanError, match=message):
            ferryman.fit(target, out=tmp_path / "model")
    with pytest.raises(FerrymanError, match="not a model"):
        ferryman.fit(blobs(), out=run)
    ferryman.fit(photos, encoder=run, out=tmp_path / "model")
    with pytest.raises(FerrymanError, match="different encoders"):
        ferryman.predict(
            ferryman.embed(photos, encoder=run, image_size=24),
            model=tmp_path / "model",
            out=tmp_path / "p.csv",
        )
    assert not (tmp_path / "p.csv").exists()


@pytest.mark.parametrize("kind", ["encoder", None, "knn"])
def test_onnxruntime_agrees_at_any_batch_size(run, photos, tmp_path, kind):
    runtime = pytest.importorskip("onnxruntime")
    folder = (
        run
        if kind == "encoder"
        else ferryman.fit(photos, encoder=run, probe=kind, out=tmp_path / "model").out
    )
    assert not ferryman.export(folder, out=tmp_path / "a.onnx").warnings
    session, (pixels, _) = runtime.InferenceSession(tmp_path / "a.onnx"), pictures(7, seed=3)
    images = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    for n in (1, 7):
        outputs = session.run(None, {"images": images[:n].numpy()})
        np.testing.assert_allclose(
            outputs[-1], ferryman.load_encoder(run)(images[:n]).detach(), atol=1e-4
        )
    if kind != "encoder":
        ferryman.predict(pixels, model=folder, out=tmp_path / "p.csv")
        rows = rows_of(tmp_path / "p.csv")
        np.testing.assert_allclose(
            outputs[0].max(axis=1), [float(r["confidence"]) for r in rows], atol=1e-4
        )
        assert outputs[1].tolist() == [row["novel"] == "true" for row in rows]
