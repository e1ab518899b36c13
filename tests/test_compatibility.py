"""What a release stored still opens, and what it offered can still be called."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ferryman
from ferryman.models.stored import read_model
from tests.helpers import ROOT, assert_same_weights, metrics_of, pictures
from tests.interface import interface
from tests.networks import predictions
from tests.scenes import landscape, tagged_pictures

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(params=sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return tmp_path / "stored"


def test_the_encoder_gives_the_stored_embeddings(stored):
    now = ferryman.embed("images.npz", encoder="run", device="cpu")
    for name in ("embeddings.npz", "embeddings.parquet"):
        assert ferryman.probe(name, now, probes="augmented-mean").n_train == now.n
    np.testing.assert_allclose(now.embeddings, np.load("embeddings.npz")["embeddings"], atol=1e-4)


def test_the_interrupted_run_resumes(stored):
    result = ferryman.pretrain("images.npz", out="run", resume=True, device="cpu")
    assert not result.warnings and [row["step"] for row in metrics_of("run")] == [1, 2, 3, 4]


def test_it_resumes_under_its_own_recipe_though_the_packaged_one_has_changed(stored):
    shutil.copytree("run", "twin")
    ferryman.pretrain("images.npz", out="twin", resume=True, device="cpu")
    result = ferryman.pretrain("images.npz", out="run", recipe="dm", resume=True, device="cpu")
    assert "keeps its own" in result.warnings[0]
    assert_same_weights(stored / "run", stored / "twin")


def test_the_model_predicts_as_it_did(stored):
    ferryman.predict("images.npz", model="model", out="now.csv")
    now, then = (
        np.loadtxt(name, str, delimiter=",")[1:] for name in ("now.csv", "predictions.csv")
    )
    assert (now[:, :2] == then[:, :2]).all()
    np.testing.assert_allclose(now[:, 2].astype(float), then[:, 2].astype(float), atol=1e-3)


def test_an_audit_keeps_its_keys_and_its_measurements(stored):
    then = json.loads((stored / "audit/audit.json").read_text())
    now = ferryman.audit("embeddings.npz", "shifted.npz").to_dict()
    for path in (lambda a: a, lambda a: a["targets"][0], lambda a: a["targets"][0]["classes"][0]):
        assert path(then).keys() <= path(now).keys()
    for key in ("accuracy", "mean_shift", "epsilon_1", "target_error_bound"):
        assert now["targets"][0][key] == pytest.approx(then["targets"][0][key], abs=1e-5)


@pytest.mark.parametrize("name", ["runs-1/module", "runs-1/refined", "runs-2/student"])
def test_other_kinds_of_run_give_their_stored_embeddings(name):
    if name.endswith("refined"):
        pytest.importorskip("transformers")
    now = ferryman.embed(FIXTURES / "format-1/images.npz", encoder=FIXTURES / name, device="cpu")
    np.testing.assert_allclose(now.embeddings, np.load(FIXTURES / f"{name}.npy"), atol=1e-3)


def test_a_stored_record_and_stored_sheets_keep_their_meaning(monkeypatch):
    monkeypatch.chdir(FIXTURES / "labels-1")
    training, audit = (
        ferryman.audit("source.npz", "target.npz", model="model", target_labels=f"{name}.csv")
        for name in ("training", "audit")
    )
    assert training.source.cross_validated and training.targets[0].n_labelled == 0
    ids, labels, weights = np.loadtxt("audit.csv", delimiter=",", skiprows=1).T
    points = np.load("target.npz")["embeddings"][ids.astype(int)]
    right = read_model("model").classifier.logits(points).argmax(axis=1) == labels
    assert audit.targets[0].accuracy == pytest.approx(np.average(right, weights=weights))


def test_a_stored_monitor_keeps_its_history_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "monitor-1", tmp_path / "stored"))
    then = json.loads(Path("shown.json").read_text())["batches"]
    shown = ferryman.monitor.show("watch")
    for old, new in zip(then, shown.to_dict()["batches"], strict=True):
        assert old == {key: new[key] for key in old}
    assert "data:image/jpeg" in shown.out.read_text()
    assert not ferryman.monitor.add("watch", "dark.npz").new
    labelled = ferryman.monitor.add("watch", name="first", labels="first.csv")
    assert (labelled.estimate.method, labelled.estimate.accuracy) == ("labels", pytest.approx(0.9))
    assert "dark" in ferryman.monitor.add("watch", np.load("dark.npz")["images"] // 2).causes


def test_stored_bands_and_range_still_say_how_to_read_images(stored):
    then = FIXTURES / "bands-1/embeddings.npz"
    (found,) = ferryman.audit(then, "images.npz", encoder="run", device="cpu").targets
    assert found.mean_shift < 1e-3
    assert (ferryman.inspect(then).bands, ferryman.inspect(then).range) == ([3, 1], [20, 180])


@pytest.mark.parametrize("name", ["bands-2", "bands-3"], ids=["first bands", "all bands"])
def test_stored_work_reads_five_deep_bands_as_it_did(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path / "stored"))
    for encoder in ("refined", "model"):
        now = ferryman.embed("images.npz", encoder=encoder, device="cpu").embeddings
        np.testing.assert_allclose(now, np.load("embeddings.npz")["embeddings"], atol=1e-3)
    (found,) = ferryman.audit("embeddings.npz", "images.npz", encoder="refined").targets
    assert found.mean_shift < 1e-3
    ferryman.predict("images.npz", model="model", out="now.csv")
    now, then = (np.loadtxt(f"{n}.csv", str, delimiter=",")[1:] for n in ("now", "predictions"))
    assert (now[:, :2] == then[:, :2]).all()
    np.testing.assert_allclose(now[:, 2].astype(float), then[:, 2].astype(float), atol=1e-3)


def test_a_stored_monitor_keeps_its_stall_and_knows_its_images(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "bands-3", tmp_path / "stored"))
    then, shown = json.loads(Path("shown.json").read_text()), ferryman.monitor.show("watch")
    assert shown.alert and then["stall"].items() <= shown.to_dict()["stall"].items()
    assert not ferryman.monitor.add("watch", ferryman.embed("batch.npz", encoder="model")).new


def test_a_stored_threshold_confusion_and_variation_between_groups_still_apply(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "groups-1", tmp_path / "stored"))
    then = json.loads(Path("answers.json").read_text())
    now = ferryman.predict("new.npz", model="model", by="slide")
    assert now.predictions.review.tolist() == then["review"]
    assert now.by_group[0].classes["a"].share == pytest.approx(then["share"], abs=1e-3)
    added = ferryman.monitor.add("watch", "new.npz")
    assert not added.alert and "other" not in added.causes


def released(section):
    record = json.loads((ROOT / "tests/interface.json").read_text())
    return [
        pytest.param(key.split()[1], value, id=key.split()[1])
        for key, value in record.items()
        if key.startswith(section)
    ]


@pytest.mark.parametrize(("name", "then"), released("parameters"))
def test_parameters_keep_their_order_kind_and_default(name, then):
    now = interface()["parameters"][name]
    known = [each[0] for each in then]
    kept = [each for each in now if each[0] in known]
    assert [each[:2] for each in kept] == [each[:2] for each in then]
    assert all(old[2] in (new[2], "required") for old, new in zip(then, kept, strict=True))
    assert all(
        each[1] == "KEYWORD_ONLY" and each[2] != "required" for each in now if each not in kept
    )


@pytest.mark.parametrize(("name", "then"), released("results"))
def test_results_keep_their_fields(name, then):
    assert set(then) <= set(interface()["results"][name])


@pytest.mark.parametrize(("name", "then"), released("commands"))
def test_flags_keep_their_meaning_type_and_default(name, then):
    now = interface()["commands"][name]
    for flag, (kind, meaning, default) in then.items():
        assert now[flag][0] in (kind, f"list[{kind}]"), flag  # A flag may come to be repeated.
        assert now[flag][1] == meaning and default in (now[flag][2], "required"), flag
    assert all(now[flag][-1] != "required" for flag in now.keys() - then.keys())


def test_a_stored_detector_and_its_monitor_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "defects-1", tmp_path / "stored"))
    ferryman.predict("batch.npz", model="watch/model", out="now.csv", maps="maps")
    now, then = (predictions(Path(name)).values() for name in ("now.csv", "predictions.csv"))
    for new, old in zip(now, then, strict=True):
        assert (new["label"], new["boxes"]) == (old["label"], old["boxes"])
        assert float(new["score"]) == pytest.approx(float(old["score"]), rel=1e-3)
    (stored,) = ferryman.monitor.show("watch").batches
    assert stored.alert and stored.causes == ["defects"]
    darker = ferryman.monitor.add("watch", np.load("batch.npz")["images"] // 3)
    assert darker.alert and "dark" in darker.causes


def test_a_stored_map_model_and_its_monitor_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "maps-1", tmp_path / "stored"))
    now = ferryman.load_model("watch/model").predict(landscape(5)[0]).maps[0]
    assert (now == np.load("answers.npz")["map"]).mean() > 0.999
    assert not ferryman.monitor.show("watch").batches[0].alert
    assert ferryman.monitor.add("watch", landscape(6)[0][None] // 40).alert


def test_a_stored_tag_model_and_its_monitor_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "tags-1", tmp_path / "stored"))
    now = ferryman.load_model("watch/model").predict(tagged_pictures(20, 1)[0]).probabilities
    np.testing.assert_allclose(now, np.load("answers.npz")["probabilities"], atol=1e-3)
    assert not ferryman.monitor.show("watch").batches[0].alert
    assert ferryman.monitor.add("watch", tagged_pictures(20, 2)[0] // 40).alert


def test_a_model_that_refined_its_encoder_and_its_monitor_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "refined-1", tmp_path / "stored"))
    then = np.load("embeddings.npz")["embeddings"]
    now = ferryman.embed(pictures(30, seed=1)[0], encoder="watch/model").embeddings
    np.testing.assert_allclose(now, then, atol=1e-3)
    answers = ferryman.load_model("watch/model").predict("embeddings.npz")
    np.testing.assert_allclose(answers.probabilities, np.load("answers.npy"), atol=1e-3)
    assert not ferryman.monitor.add("watch", "embeddings.npz").alert
    assert ferryman.monitor.add("watch", pictures(30, seed=2)[0] // 40).alert


def test_folders_of_parts_and_a_model_with_a_graph_open(tmp_path):
    from ferryman.embedding.stored_graph import embedded_by_graph

    folder, images = FIXTURES / "parts-1", ferryman.load_images(FIXTURES / "format-1/images.npz")
    stored, model = ferryman.embed(images, encoder=folder / "model"), read_model(folder / "model")
    said = ferryman.predict(folder / "embeddings", model=folder / "model").predictions
    then = ferryman.load_images(images, labels=folder / "predictions")
    assert (said.ids, said.labels) == (images.ids, [then.class_names[each] for each in then.labels])
    by_graph = embedded_by_graph(folder / "model", images, model.meta, False)
    np.testing.assert_allclose(by_graph.embeddings, stored.embeddings, atol=1e-4)
