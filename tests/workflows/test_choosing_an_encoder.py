import json

import numpy as np
import pytest
import timm
import torch
from sklearn.model_selection import cross_val_predict

import ferryman
from ferryman import FerrymanError
from ferryman.probes import NearestMeanClassifier
from ferryman.stats.folds import stratified_folds
from tests.helpers import SMALL_HEAD, TINY, blobs, ferryman_command, pictures


@pytest.mark.slow
def test_several_encoders_are_named_in_one_table(run, photos, hard_photos, tmp_path):
    other = ferryman.pretrain(photos, out=tmp_path / "other", steps=0, **TINY).out
    both = ferryman.probe(photos, hard_photos, encoder=[run, other], shots=2, draws=3)
    for found, each in zip(both.encoders, (run, other), strict=True):
        assert (
            found.results
            == ferryman.probe(photos, hard_photos, encoder=each, shots=2, draws=3).results
        )
        assert found.name == str(each) and str(each) in str(both) and found.images_per_second > 0
    done = ferryman_command("probe", hard_photos, "--encoder", run, "--encoder", other, "--json")
    assert [each["name"] for each in json.loads(done.stdout)["encoders"]] == [str(run), str(other)]
    with pytest.raises(FerrymanError, match="To compare encoders, pass images"):
        ferryman.probe(blobs(), encoder=[run, other])


def test_without_a_test_set_the_labels_are_cross_validated():
    points, labels = blobs(noise=4)
    folds = stratified_folds(labels, 5, np.random.default_rng(0))
    theirs = (cross_val_predict(NearestMeanClassifier(), points, labels, cv=folds) == labels).mean()
    ours = ferryman.probe((points, labels), probes="nearest-mean").results["nearest-mean"]
    assert ours.low < ours.accuracy == theirs < ours.high
    nonsense = np.random.default_rng(0).normal(size=(60, 200)), np.arange(60) % 3
    for options in ({}, {"shots": 5}):
        assert (
            ferryman.probe(nonsense, probes="linear", **options).results["linear"].accuracy < 0.55
        )
    for options in ({"shots": 20}, {"ways": 2}):
        with pytest.raises(FerrymanError, match=r"too few labels|no images to test on"):
            ferryman.probe(nonsense, **options)


def test_images_without_an_encoder_get_the_default_which_is_announced(
    run, photos, other_photos, tmp_path, monkeypatch
):
    for name in ("BEST_DEFAULT", "PLAIN_DEFAULT"):
        monkeypatch.setattr(f"ferryman.embedding.embedder.{name}", str(run))
    for result in (
        ferryman.embed(photos),
        ferryman.probe(photos),
        ferryman.audit(photos, other_photos),
        ferryman.sweep(photos, other_photos, corruptions="contrast"),
        ferryman.refine(photos, out=tmp_path / "run"),
        model := ferryman.fit(photos, out=tmp_path / "model"),
    ):
        assert f"No --encoder was given, so {run} is used." in result.warnings[0]
    assert ferryman.predict(other_photos, model=model, out=tmp_path / "p.csv").n == 30
    with pytest.raises(FerrymanError, match="the encoder that made the embeddings"):
        ferryman.probe(photos, ferryman.embed(other_photos))


def test_training_a_published_encoder_is_gentle_and_watched(run, tmp_path, monkeypatch):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=0)
    timm.models._hub.save_for_hf(model, tmp_path / "m", safe_serialization=True)

    def trained(**more):
        options = {"init": f"timm:{tmp_path / 'm'}", "recipe": SMALL_HEAD, "image_size": 16} | more
        result = ferryman.pretrain(
            pictures(), out=tmp_path / "run", steps=2, batch_size=8, overwrite=True, **options
        )
        stored = json.loads((result.out / "encoder.json").read_text())
        return stored["recipe"]["optimiser"]["lr"], " ".join(result.warnings)

    rate, said = trained()
    assert rate < 1e-4 and "ferryman refine" in said
    assert torch.equal(
        ferryman.load_encoder(tmp_path / "run").backbone.bn1.running_var, model.bn1.running_var
    )
    assert (
        trained(lr=0.01)[0] == trained(recipe=SMALL_HEAD | {"optimiser": {"lr": 0.01}})[0] == 0.01
    )
    assert trained(init=run)[0] > 1e-3
    accuracies = iter([0.8, 0.79, 0.6])
    monkeypatch.setattr(
        "ferryman.training.pretraining.knn_validator", lambda *_: lambda _: next(accuracies)
    )
    assert "fallen from 80.0% at the start to 60.0% at step 2" in trained(validate=pictures())[1]
